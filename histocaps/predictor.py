"""Takes new tiles through a model's own transforms, and classifies them, a block at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histocaps.classifier import Prediction
from histocaps.pipeline.copies import signatures
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.params import PLAUSIBLE
from histocaps.pipeline.settings import RefusalError
from histocaps.pipeline.slides.scale import LEAST_DETAIL, scale_fault
from histocaps.pipeline.sources.containers import (
    Folder,
    Source,
    TileError,
    list_tiles,
    open_source,
    read,
)
from histocaps.pipeline.sources.images import decode, to_rgb
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.stores.recipe import Tensors, joined
from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.resize import crop, resample
from histocaps.pipeline.workers import worker_count
from histocaps.train.familiarity import colour_statistics, is_unfamiliar
from histocaps.train.saved import SavedModel

BLOCK = 128
MOST_SHRINK = 4  # An image that is wider than so many training tiles is a region, and no tile.
MOST_STRETCH = 1.25


def source_tile(source: Source, member: str, name: str, bits: int | None) -> Tile:
    return Tile(name, lambda: decode(read(source, member), bits))


def in_memory(pixels: Any, bits: int | None) -> Bytes:
    if isinstance(pixels, Image.Image):
        return to_rgb(pixels, bits)
    array = np.asarray(pixels)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise TileError(f"expected uint8 (y, x, 3) RGB, received {array.dtype} {array.shape}")
    return array


def as_many(inputs: Any) -> Iterable[Any]:
    is_one = isinstance(inputs, str | os.PathLike | Image.Image)
    return [inputs] if is_one or (isinstance(inputs, np.ndarray) and inputs.ndim < 4) else inputs


def find_tiles(inputs: Any, bits: int | None) -> Iterator[Tile]:
    """The tiles of a path, an image, an array, or an iterable of them.

    Tiles of a single folder or zip are named relative to it, as in the stores. Otherwise a name
    starts with the path as given. An image or array is named by its position.
    """
    inputs = as_many(inputs)
    alone = isinstance(inputs, Sequence) and len(inputs) == 1
    for position, each in enumerate(inputs):
        if not isinstance(each, str | os.PathLike):
            # The caller may close an image before a thread comes to it.
            held = each.copy() if isinstance(each, Image.Image) else np.asarray(each)
            yield Tile(str(position), partial(in_memory, held, bits))
            continue
        path = Path(each).expanduser()
        if path.is_file() and path.suffix.lower() != ".zip":
            yield source_tile(Folder(path.parent), path.name, Path(each).as_posix(), bits)
            continue
        source, prefix = open_source(path), "" if alone else f"{Path(each).as_posix()}/"
        for entry in list_tiles(source)[0]:
            yield source_tile(source, entry.name, prefix + entry.name, bits)


class Predictor:
    """What `Classifier` and the commands share. Its options are those of `Classifier`."""

    def __init__(
        self,
        folder: Path,
        *,
        any_size: bool = False,
        skip: bool = False,
        bits: int | None = None,
        tile_um: float | None = None,
        slide_mpp: float | None = None,
    ) -> None:
        if tile_um is not None and not 1 <= tile_um <= 100_000:
            raise RefusalError("--tile-um", tile_um, "a number from 1 to 100000")
        if slide_mpp is not None and scale_fault(slide_mpp):
            raise RefusalError(
                "--slide-mpp", slide_mpp, "a number from {} to {}".format(*PLAUSIBLE)
            )
        self.saved = SavedModel(folder.expanduser())
        self.any_size, self.skip = any_size, skip
        self.classes = self.saved.card["classes"]
        self.height, self.width = self.saved.card["working_size"]
        self.bits = bits or self.saved.card["pixels"]["bits"]
        self.transforms = self.saved.transforms
        self.skipped: dict[str, str] = {}
        self.slide_mpp, self.was_given_scale = slide_mpp, bool(tile_um or slide_mpp)
        scale = self.saved.card["scale"]
        height, width = scale["tile_um"] or scale["native_size"]
        across = tile_um or (scale["tile_um"] and width)
        # A tile's (width, height) on the slide.
        self.microns: tuple[float, float] | None = (
            (across, across * height / width) if across else None
        )

    def require_microns(self) -> tuple[float, float]:
        if not self.microns:
            side = self.saved.card["scale"]["native_size"][1]
            raise InputError(
                "this model does not know how large its tiles are on a slide. Give their width in "
                f"microns with --tile-um (in Python, tile_um=): {side / 2:g} if its "
                f"{side} px tiles "
                "had 0.5 microns per pixel. A model that is fitted with data.mpp knows it."
            )
        return self.microns

    def at_working_size(self, tile: Tile) -> Bytes:
        pixels = tile.read()
        native = self.saved.card["scale"]["native_size"]
        if (
            not self.any_size
            and min(pixels.shape[:2] / np.maximum(native, (self.height, self.width))) > MOST_SHRINK
        ):
            raise TileError(
                f"{pixels.shape[1]} x {pixels.shape[0]} px is far larger than the "
                "training tiles, of "
                f"{native[1]} x {native[0]} px; --slide-mpp with its scale cuts it into tiles"
            )
        if self.saved.card["pixels"]["fit"] == "crop":
            pixels = crop(pixels, (self.height, self.width))
        scales = pixels.shape[0] / self.height, pixels.shape[1] / self.width
        sizes = f"{pixels.shape[1]} x {pixels.shape[0]} px", f"{self.width} x {self.height} px"
        if not self.any_size and min(scales) < LEAST_DETAIL:
            raise TileError("{} has too little detail for a model that works at {}".format(*sizes))
        if not self.any_size and max(scales) > MOST_STRETCH * min(scales):
            raise TileError("{} would be distorted by a model that works at {}".format(*sizes))
        return resample(pixels, (self.height, self.width))

    def _transform(self, tile: Tile) -> list[Tensors] | TileError:
        try:
            pixels = self.at_working_size(tile)
        except TileError as error:
            return TileError(str(error))  # Without the traceback, which holds the pixels.
        return [transform.row(pixels) for transform in self.transforms]

    def _finish(self, rows: list[list[Tensors]]) -> Tensors:
        batches = (joined(each, np.stack) for each in zip(*rows, strict=True))
        return {
            name: tensor
            for transform, batch in zip(self.transforms, batches, strict=True)
            for name, tensor in transform.finish(batch).items()
        }

    def tensors(
        self, tiles: Iterable[Tile], of_slide: bool = False
    ) -> Iterator[tuple[list[Tile], Tensors]]:
        """Blocks of tiles with their tensors. A fault in a tile `of_slide` is that of the slide."""
        remaining, self.skipped = iter(tiles), self.skipped if of_slide else {}
        with ThreadPoolExecutor(worker_count()) as pool:
            while block := list(islice(remaining, BLOCK)):
                kept, rows = [], []
                for tile, result in zip(block, pool.map(self._transform, block), strict=True):
                    if isinstance(result, TileError):
                        if of_slide:
                            raise result
                        self.skipped[tile.name] = str(result)
                    else:
                        kept.append(tile)
                        rows.append(result)
                if self.skipped and not (self.skip or of_slide):
                    self._refuse(remaining)
                if kept:
                    yield kept, self._finish(rows)

    def _refuse(self, remaining: Iterator[Tile]) -> None:
        """Name every tile that cannot be used, at the cost of decoding the rest."""
        for tile in remaining:
            try:
                self.at_working_size(tile)
            except TileError as error:
                self.skipped[tile.name] = str(error)
        reasons = listing((f"{name}: {why}" for name, why in self.skipped.items()), 100)
        raise InputError(
            f"{len(self.skipped)} tiles cannot be classified:{reasons}\n"
            "--on-error skip leaves them out, and --any-size accepts any size and shape "
            "(in Python: skip=True, any_size=True)."
        )

    def inputs(self, tensors: Tensors) -> list[NDArray[Any]]:
        return [tensors[name] for name in self.saved.recipe.tensors]

    def features(self, tiles: list[Tile], tensors: Tensors) -> NDArray[np.float32]:
        return self.saved.model.features(self.inputs(tensors))

    def classify(self, tiles: list[Tile], tensors: Tensors) -> list[Prediction]:
        card, inputs = self.saved.card, self.inputs(tensors)
        flags = is_unfamiliar(colour_statistics(signatures(tensors["raw"])), card["familiarity"])
        return [
            Prediction(
                tile=tile.name,
                predicted=self.classes[row.argmax()],
                confidence=float(row.max()),
                unfamiliar=bool(flag),
                probabilities=dict(zip(self.classes, row.tolist(), strict=True)),
            )
            for tile, row, flag in zip(tiles, self.saved.probabilities(inputs), flags, strict=True)
        ]
