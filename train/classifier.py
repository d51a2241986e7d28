"""The Python API: classify files or arrays with a model folder and nothing else."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.copies import signatures
from pipeline.errors import InputError, listing
from pipeline.inputs.images import decode
from pipeline.inputs.source import Folder, Source, TileError, list_tiles, open_source, read
from pipeline.params import BackboneRecipe
from pipeline.stages import raw
from pipeline.transforms.resize import resample
from pipeline.workers import worker_count
from train.familiarity import describe, is_unfamiliar
from train.saved import SavedModel

Pixels = NDArray[np.uint8]
Tensors = dict[str, NDArray[Any]]

STAGE_OF = {"enhanced": "enhance", "fft": "features", "dwt": "features"}
BLOCK = 128
SMALLEST = 0.75  # Of the working size. Enlarging does not bring detail back.
MOST_STRETCH = 1.25


class Tile(NamedTuple):
    name: str
    load: Callable[[], Pixels]


@dataclass(frozen=True)
class Prediction:
    tile: str
    predicted: str
    confidence: float
    unfamiliar: bool
    probabilities: dict[str, float]


def source_tile(source: Source, member: str, name: str) -> Tile:
    return Tile(name, lambda: decode(read(source, member)))


def _check_array(pixels: NDArray[Any]) -> Pixels:
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise TileError(f"expected uint8 (y, x, 3) RGB, received {pixels.dtype} {pixels.shape}")
    return pixels


def find_tiles(inputs: Any) -> Iterator[Tile]:
    """The tiles of a path, an array, or an iterable of them.

    Tiles of a single folder or zip are named relative to it, as in the stores. Otherwise a name
    starts with the path as given. An array is named by its position.
    """
    if isinstance(inputs, str | os.PathLike) or (
        isinstance(inputs, np.ndarray) and inputs.ndim < 4
    ):
        inputs = [inputs]
    alone = isinstance(inputs, Sequence) and len(inputs) == 1
    for position, each in enumerate(inputs):
        if not isinstance(each, str | os.PathLike):
            yield Tile(str(position), partial(_check_array, np.asarray(each)))
            continue
        path = Path(each).expanduser()
        if path.is_file() and path.suffix.lower() != ".zip":
            yield source_tile(Folder(path.parent), path.name, Path(each).as_posix())
            continue
        source, prefix = open_source(path), "" if alone else f"{Path(each).as_posix()}/"
        for entry in list_tiles(source)[0]:
            yield source_tile(source, entry.name, prefix + entry.name)


class Classifier:
    """A saved model, ready for new tiles.

    `any_size` accepts tiles much smaller than the model's working size, or of another shape.
    `skip` leaves out the tiles that cannot be used, and records why in `skipped`.
    """

    def __init__(self, folder: str | Path, *, any_size: bool = False, skip: bool = False) -> None:
        self.model = SavedModel(Path(folder).expanduser())
        self.any_size, self.skip = any_size, skip
        self.classes: list[str] = self.model.card["classes"]
        self.height, self.width = self.model.card["working_size"]
        self.skipped: dict[str, str] = {}
        recipe, settings = self.model.recipe, self.model.card["preprocessing"]
        self.stages = {
            STAGE_OF[store]: settings[store] for store in recipe.stores if store != "raw"
        }
        self.sizes = [recipe.size] if isinstance(recipe, BackboneRecipe) else []

    def predict(self, inputs: Any) -> list[Prediction]:
        """Classify files, folders, zips or uint8 RGB arrays: one, or an iterable of them."""
        blocks = self.tensors(find_tiles(inputs))
        return [each for tiles, tensors in blocks for each in self.classify(tiles, tensors)]

    def at_working_size(self, tile: Tile) -> Pixels:
        pixels = tile.load()
        scales = pixels.shape[0] / self.height, pixels.shape[1] / self.width
        sizes = f"{pixels.shape[1]} x {pixels.shape[0]} px", f"{self.width} x {self.height} px"
        if not self.any_size and min(scales) < SMALLEST:
            raise TileError("{} has too little detail for a model that works at {}".format(*sizes))
        if not self.any_size and max(scales) > MOST_STRETCH * min(scales):
            raise TileError("{} would be distorted by a model that works at {}".format(*sizes))
        return resample(pixels, (self.height, self.width))

    def _transform(self, tile: Tile) -> Tensors | TileError:
        try:
            pixels = self.at_working_size(tile)
        except TileError as error:
            return TileError(str(error))  # Without the traceback, which holds the pixels.
        tensors = raw.tensors(pixels, raw.PARAMETERS, self.sizes)  # `unfamiliar` needs it too.
        for stage, parameters in self.stages.items():
            tensors |= import_module(f"pipeline.stages.{stage}").tensors(pixels, parameters)
        return tensors

    def tensors(self, tiles: Iterable[Tile]) -> Iterator[tuple[list[Tile], Tensors]]:
        """Blocks of tiles with their tensors, through the pipeline's own transforms."""
        remaining, self.skipped = iter(tiles), {}
        with ThreadPoolExecutor(worker_count()) as pool:
            while block := list(islice(remaining, BLOCK)):
                kept, rows = [], []
                for tile, result in zip(block, pool.map(self._transform, block), strict=True):
                    if isinstance(result, TileError):
                        self.skipped[tile.name] = str(result)
                    else:
                        kept.append(tile)
                        rows.append(result)
                if self.skipped and not self.skip:
                    self._refuse(remaining)
                if kept:
                    yield kept, {store: np.stack([row[store] for row in rows]) for store in rows[0]}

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
        return [tensors[name] for name in self.model.recipe.tensors]

    def classify(self, tiles: list[Tile], tensors: Tensors) -> list[Prediction]:
        card, inputs = self.model.card, self.inputs(tensors)
        flags = is_unfamiliar(describe(signatures(tensors["raw"])), card["familiarity"])
        return [
            Prediction(
                tile=tile.name,
                predicted=self.classes[row.argmax()],
                confidence=float(row.max()),
                unfamiliar=bool(flag),
                probabilities=dict(zip(self.classes, row.tolist(), strict=True)),
            )
            for tile, row, flag in zip(tiles, self.model.probabilities(inputs), flags, strict=True)
        ]
