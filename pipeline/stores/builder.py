"""Maps a transform over tiles into stores, one job per shard, resuming where it stopped."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypedDict

import cv2

from histocaps.pipeline import paths
from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError, printable
from histocaps.pipeline.files import (
    checksum,
    fingerprint,
    publish,
    read_json,
    staging_folder,
    write_json,
)
from histocaps.pipeline.process import dedicate_to_tiles
from histocaps.pipeline.sources.containers import TileError
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.stores.check import check_tensors, draw_tile
from histocaps.pipeline.stores.format import by_store, create, seal, shard_tiles, write_shard
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.resize import resample
from histocaps.pipeline.workers import run_jobs, stopping


class Receipt(TypedDict):
    """Proof that a shard is finished, written after it."""

    shard: int
    checksums: dict[str, dict[str, str]]  # By store, and then by file. None if a tile failed.
    failures: dict[str, str]


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs besides its tiles."""

    recipe: StoreRecipe
    size: tuple[int, int]
    folder: Path
    made_by: str

    def fill_shard(self, shard: int, tiles: list[Tile]) -> Receipt:
        if self.made_by != fingerprint(stamp(__name__, self.recipe)):
            raise InputError("a Dask worker has other pipeline code. Restart it from this code.")
        if not self.folder.is_dir():
            raise InputError(f"a Dask worker cannot see {self.folder}. Use shared storage.")
        dedicate_to_tiles()
        failures = {}

        def readable() -> Iterator[Bytes]:
            for tile in tiles:
                if stopping.is_set():
                    raise CancelledError
                try:
                    yield resample(tile.read(), self.size)
                except TileError as error:
                    failures[tile.name] = str(error)

        rows = self.recipe.rows(readable())
        checksums = {
            store: write_shard(self.folder / store, shard, blocks)
            for store, blocks in by_store({} if failures else rows).items()
        }
        receipt = Receipt(shard=shard, checksums=checksums, failures=failures)
        write_json(self.folder / f"{shard}.json", receipt)
        return receipt

    def finished_shard(self, shard: int) -> Receipt | None:
        """An earlier run's receipt, if the shard's files still match it."""
        try:
            receipt: Receipt = read_json(self.folder / f"{shard}.json")
            for store, files in receipt["checksums"].items():
                for file, expected in files.items():
                    if checksum((self.folder / store / file).read_bytes()) != expected:
                        return None
        except (FileNotFoundError, InputError):
            return None
        return receipt


@contextmanager
def building(
    name: str, recipe: StoreRecipe, tiles: list[Tile], target: Path
) -> Iterator[dict[str, str]]:
    """Fill the recipe's stores, and yield the reason why each unreadable tile failed.

    If none did, the stores are published in the folder `target` when the block ends.
    """
    height, width = read_json(paths.PIXELS)["size"]
    recipe = recipe.started()
    attributes = {
        **recipe.attributes(),
        "parameters": recipe.model_dump(),
        "working_size": [height, width],
        "content": fingerprint([(tile.name, tile.key) for tile in tiles]),
    }
    made_by = fingerprint(stamp(__name__, recipe))
    libraries = [cv2.__version__, *map(version, ("numpy", "scipy", "numba", "pillow", "zarr"))]
    dedicate_to_tiles()
    # This also loads the kernels, so that forked workers share them.
    examples = by_store(check_tensors(recipe, draw_tile()))
    with staging_folder(
        name, fingerprint(attributes, read_json(paths.PIXELS), made_by, libraries)
    ) as folder:
        for store, arrays in examples.items():
            dimensions = recipe.stores[store].dimensions
            create(folder / store, [tile.name for tile in tiles], arrays, dimensions)
        job = Job(recipe, (height, width), folder.absolute(), made_by)
        receipts = _fill_shards(name, job, tiles)
        failures = {tile: why for each in receipts for tile, why in each["failures"].items()}
        yield failures
        if not failures:
            for store in examples:
                seal(folder / store, attributes, [each["checksums"][store] for each in receipts])
                publish(folder / store, paths.store_path(store, target))


def _fill_shards(name: str, job: Job, tiles: list[Tile]) -> list[Receipt]:
    step = shard_tiles(len(tiles))
    shards = [tiles[start : start + step] for start in range(0, len(tiles), step)]
    receipts = {
        shard: receipt for shard in range(len(shards)) if (receipt := job.finished_shard(shard))
    }
    if receipts:
        say(f"Resuming {name}: {len(receipts)} of {len(shards)} shards are finished.")
    with progress(name, len(tiles), sum(len(shards[shard]) for shard in receipts)) as bar:

        def finished(receipt: Receipt) -> None:
            receipts[receipt["shard"]] = receipt
            bar.update(len(shards[receipt["shard"]]))

        todo = [each for each in enumerate(shards) if each[0] not in receipts]
        jobs = [partial(job.fill_shard, *each) for each in todo]
        run_jobs(jobs, finished, in_this_process=job.recipe.runs_network)
    return [receipts[shard] for shard in range(len(shards))]


def build(name: str, recipe: StoreRecipe, tiles: list[Tile], target: Path) -> None:
    """Build stores of tiles that the `raw` stage has read already."""
    with building(name, recipe, tiles, target) as failures:
        for tile, why in failures.items():
            raise InputError(f"{printable(tile)} was accepted, but now fails: {why}.")
