"""Maps a transform over tiles into stores, a shard a job, resuming where it stopped."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray

from pipeline import paths, stores
from pipeline.console import progress, say
from pipeline.errors import InputError, printable
from pipeline.files import (
    checksum,
    code_fingerprint,
    fingerprint,
    publish,
    read_json,
    side_folder,
    write_json,
)
from pipeline.inputs.images import decode
from pipeline.inputs.reread import read_unchanged
from pipeline.inputs.source import Source, TileError
from pipeline.tables import read_rows
from pipeline.transforms.resize import resample
from pipeline.workers import run_jobs, stopping

Tile = tuple[str, str]  # Name and checksum.
Transform = Callable[[NDArray[np.uint8], Mapping[str, Any]], dict[str, NDArray[Any]]]


class Receipt(TypedDict):
    """Proof that a shard is finished, written after it."""

    shard: int
    checksums: dict[str, str]
    failures: dict[str, str]


def _examples(transform: Transform, parameters: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    return transform(np.zeros((16, 16, 3), np.uint8), parameters)


@dataclass(frozen=True)
class Job:
    """Everything that a worker needs besides its tiles."""

    transform: Transform
    parameters: Mapping[str, Any]
    source: Source
    size: tuple[int, int]
    folder: Path
    code: str

    def fill_shard(self, shard: int, tiles: list[Tile]) -> Receipt:
        if self.code != code_fingerprint("pipeline"):
            raise InputError("a Dask worker has other pipeline code. Restart it from this code.")
        if not self.folder.is_dir():
            raise InputError(f"a Dask worker cannot see {self.folder}. Use shared storage.")
        blocks = {
            tensor: np.zeros((len(tiles), *example.shape), example.dtype)
            for tensor, example in _examples(self.transform, self.parameters).items()
        }
        failures = {}
        for row, (name, expected) in enumerate(tiles):
            if stopping.is_set():
                raise CancelledError
            try:
                tile = resample(decode(read_unchanged(self.source, name, expected)), self.size)
            except TileError as error:
                failures[name] = str(error)
                continue
            for tensor, values in self.transform(tile, self.parameters).items():
                blocks[tensor][row] = values
        checksums = {}
        for tensor, block in blocks.items():
            store, array = stores.address(tensor)
            checksums[tensor] = stores.write_shard(self.folder / store, array, shard, block)
        receipt = Receipt(shard=shard, checksums=checksums, failures=failures)
        write_json(self.folder / f"{shard}.json", receipt)
        return receipt

    def finished_shard(self, shard: int) -> Receipt | None:
        """An earlier run's receipt, if the shard's files still match it."""
        try:
            receipt: Receipt = read_json(self.folder / f"{shard}.json")
            for tensor, expected in receipt["checksums"].items():
                store, array = stores.address(tensor)
                file = self.folder / store / stores.shard_file(array, shard)
                if checksum(file.read_bytes()) != expected:
                    return None
        except (FileNotFoundError, InputError):
            return None
        return receipt


@contextmanager
def building(
    stage: str,
    transform: Transform,
    parameters: Mapping[str, Any],
    source: Source,
    tiles: list[Tile],
) -> Iterator[dict[str, str]]:
    """Fill the stores that `transform` names, and yield the tiles that failed to decode.

    The stores are published when the block ends, if there were none.
    """
    height, width = read_json(paths.WORKING_SIZE)
    attributes = {
        "parameters": dict(parameters),
        "working_size": [height, width],
        "content": fingerprint(tiles),
    }
    code = code_fingerprint("pipeline")
    libraries = [cv2.__version__, *map(version, ("numpy", "scipy", "numba", "pillow", "zarr"))]
    examples = _examples(transform, parameters)
    layout: dict[str, dict[str, str]] = defaultdict(dict)  # Each store's arrays, and their tensors.
    for tensor in examples:
        store, array = stores.address(tensor)
        layout[store][array] = tensor
    with side_folder(stage, fingerprint(attributes, layout, code, libraries)) as folder:
        job = Job(transform, parameters, source, (height, width), folder.absolute(), code)
        for store, arrays in layout.items():
            rows = {array: examples[tensor] for array, tensor in arrays.items()}
            stores.create(folder / store, [name for name, _ in tiles], rows)
        receipts = _fill_shards(stage, job, tiles)
        failures = {name: why for each in receipts for name, why in each["failures"].items()}
        yield failures
        if not failures:
            for store, arrays in layout.items():
                checksums = {
                    array: [each["checksums"][tensor] for each in receipts]
                    for array, tensor in arrays.items()
                }
                stores.seal(folder / store, attributes, checksums)
                publish(folder / store, paths.store_path(store))


def _fill_shards(stage: str, job: Job, tiles: list[Tile]) -> list[Receipt]:
    step = stores.shard_tiles(len(tiles))
    shards = [tiles[start : start + step] for start in range(0, len(tiles), step)]
    receipts = {
        shard: receipt for shard in range(len(shards)) if (receipt := job.finished_shard(shard))
    }
    if receipts:
        say(f"Resuming {stage}: {len(receipts)} of {len(shards)} shards are finished.")
    with progress(stage, len(tiles), sum(len(shards[shard]) for shard in receipts)) as bar:

        def finished(receipt: Receipt) -> None:
            receipts[receipt["shard"]] = receipt
            bar.update(len(shards[receipt["shard"]]))

        todo = [each for each in enumerate(shards) if each[0] not in receipts]
        run_jobs([partial(job.fill_shard, *each) for each in todo], finished)
    return [receipts[shard] for shard in range(len(shards))]


def build(stage: str, transform: Transform, parameters: Mapping[str, Any], source: Source) -> None:
    """Build stores of the tiles that the `raw` stage accepted."""
    with building(stage, transform, parameters, source, read_rows(paths.TILES)) as failures:
        for name, why in failures.items():
            raise InputError(f"{printable(name)} was accepted, but now fails: {why}.")
