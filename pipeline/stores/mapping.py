"""Maps transforms over the tiles that their caches lack, and decodes each tile once for all."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import cv2
import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError, printable
from histocaps.pipeline.files import fingerprint, read_json
from histocaps.pipeline.process import dedicate_to_tiles
from histocaps.pipeline.sources.containers import TileError
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.stores.cache import Index, RowCache
from histocaps.pipeline.stores.check import check_tensors, draw_tile
from histocaps.pipeline.stores.format import shard_tiles
from histocaps.pipeline.stores.recipe import StoreRecipe, Tensors, joined
from histocaps.pipeline.transforms.resize import resample
from histocaps.pipeline.workers import run_jobs, stopping

LIBRARIES = ("numpy", "scipy", "numba", "pillow")
MOST_NETWORK_TILES = 64  # In one job, which is what an interruption can lose.


class Transform(NamedTuple):
    """A started recipe, and the cache of its rows."""

    recipe: StoreRecipe
    cache: RowCache
    made_by: str

    @classmethod
    def of(cls, name: str, recipe: StoreRecipe) -> "Transform":
        dedicate_to_tiles()
        made_by, recipe = fingerprint(stamp(__name__, recipe)), recipe.started()
        libraries = [cv2.__version__, *map(version, LIBRARIES)]
        key = fingerprint(made_by, recipe.attributes(), read_json(paths.PIXELS), libraries)
        return cls(recipe, RowCache((paths.ROWS / name / key).absolute()), made_by)


class Mapped(NamedTuple):
    places: Index  # In the first transform's cache.
    failures: dict[str, str]  # Why each unreadable tile failed, by its name.

    def refuse_failures(self) -> Index:
        """For tiles that the `raw` stage has read already."""
        for tile, why in self.failures.items():
            raise InputError(f"{printable(tile)} was accepted, but now fails: {why}.")
        return self.places


class _Batcher:
    """Gathers one transform's rows, and finishes them a batch at a time."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.keys: list[str] = []
        self.waiting: list[Tensors] = []
        self.done: list[Tensors] = []

    def _finish(self) -> None:
        self.done.append(self.transform.recipe.finish(joined(self.waiting, np.stack)))
        self.waiting = []

    def add(self, key: str, pixels: Any) -> None:
        self.keys.append(key)
        self.waiting.append(self.transform.recipe.row(pixels))
        if len(self.waiting) == self.transform.recipe.batch_size:
            self._finish()

    def write(self) -> Index:
        if self.waiting:
            self._finish()
        rows = joined(self.done, np.concatenate)
        return self.transform.cache.add(self.keys, rows) if rows else {}


@dataclass(frozen=True)
class _Job:
    """Everything that a worker needs besides its tiles."""

    transforms: Sequence[Transform]
    size: tuple[int, int]

    def run(self, work: list[tuple[Tile, list[bool]]]) -> tuple[int, Mapped]:
        """`work` says for each tile which of the transforms lack it."""
        for recipe, cache, made_by in self.transforms:
            if made_by != fingerprint(stamp(__name__, recipe)):
                raise InputError(
                    "a Dask worker has other pipeline code. Restart it from this code."
                )
            if not cache.folder.is_dir():
                raise InputError(f"a Dask worker cannot see {cache.folder}. Use shared storage.")
        dedicate_to_tiles()
        batchers, failures = list(map(_Batcher, self.transforms)), {}
        for tile, lacking in work:
            if stopping.is_set():
                raise CancelledError
            try:
                pixels = resample(tile.read(), self.size)
            except TileError as error:
                failures[tile.name] = str(error)
                continue
            for batcher, is_lacking in zip(batchers, lacking, strict=True):
                if is_lacking:
                    batcher.add(tile.key, pixels)
        first, *_ = [batcher.write() for batcher in batchers]
        return len(work), Mapped(first, failures)


def map_tiles(
    name: str, tiles: Sequence[Tile], transform: Transform, besides: Sequence[Transform] = ()
) -> Mapped:
    """Bring every readable tile into the cache of `transform`.

    A tile that has to be decoded for that also goes through those `besides`, if they lack it.
    """
    index, recipe = transform.cache.index(), transform.recipe
    if not (new := [tile for tile in tiles if tile.key not in index]):
        return Mapped(index, {})
    if kept := len(tiles) - len(new):
        say(f"{name}: {kept} of {len(tiles)} tiles were transformed before.")
    transforms, indexes = [transform, *besides], [each.cache.index() for each in besides]
    for each in transforms:
        each.cache.folder.mkdir(parents=True, exist_ok=True)
        check_tensors(each.recipe, draw_tile())  # Loads the kernels, for forked workers to share.
    work = [(tile, [True, *(tile.key not in each for each in indexes)]) for tile in new]
    height, width = read_json(paths.PIXELS)["size"]
    job, step, failures = _Job(transforms, (height, width)), shard_tiles(len(new)), {}
    step = min(step, MOST_NETWORK_TILES) if recipe.runs_network else step
    with progress(name, len(tiles), kept) as bar:

        def finished(result: tuple[int, Mapped]) -> None:
            count, mapped = result
            index.update(mapped.places)
            failures.update(mapped.failures)
            bar.update(count)

        run_jobs(
            [partial(job.run, work[first : first + step]) for first in range(0, len(work), step)],
            finished,
            in_this_process=recipe.runs_network,
            bytes_each=height * width * sum(each.recipe.bytes_per_pixel for each in transforms),
        )
    return Mapped(index, failures)
