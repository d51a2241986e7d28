"""The split and the stores together, checked against each other."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.errors import InputError
from pipeline.files import fingerprint, read_json
from pipeline.stores import Store, address
from pipeline.tables import read_table

SUBSETS = ("train", "val", "test")


class Dataset:
    """The labelled tiles, in store order."""

    def __init__(self, tensors: Sequence[str]) -> None:
        self.stores = {
            tensor: Store(paths.store_path(store), array)
            for tensor, (store, array) in zip(tensors, map(address, tensors), strict=True)
        }
        table = read_table(paths.SPLIT, "tile", "label", "group", "subset")
        self.summary: dict[str, Any] = read_json(paths.SPLIT_SUMMARY)
        self.tiles = table["tile"]
        self.classes = sorted(set(table["label"]))
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers[name] for name in table["label"]], np.int32)
        self.groups = np.unique(table["group"], return_inverse=True)[1]
        self.subsets = np.array(table["subset"])
        if not {"train", "test"} <= set(table["subset"]) <= set(SUBSETS):
            raise InputError(f"{paths.SPLIT} needs train and test rows, and may have val rows.")
        self.fingerprint = fingerprint(table, [each.attributes for each in self.stores.values()])

        unlabelled = set(self.summary["unlabelled"])
        for store in self.stores.values():
            self.labelled = np.array([tile not in unlabelled for tile in store.tiles])
            if (
                store.attributes["content"] != self.summary["content"]
                or [tile for tile in store.tiles if tile not in unlabelled] != self.tiles
            ):
                raise InputError(
                    f"{store.path} and {paths.SPLIT} disagree on their tiles. Run `dvc repro`."
                )
        if len({tuple(each.attributes["working_size"]) for each in self.stores.values()}) > 1:
            raise InputError("the stores were built at different working sizes. Run `dvc repro`.")

    def rows(self, *subsets: str) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self.subsets, subsets))

    def _labelled_blocks(self, store: Store) -> Iterator[NDArray[Any]]:
        for shard, block in enumerate(store.blocks()):
            if (keep := self.labelled[shard * store.shard_tiles :][: len(block)]).any():
                yield block[keep]

    def blocks(self) -> Iterator[tuple[NDArray[Any], ...]]:
        """The labelled tiles' tensors, one array a store, a shard at a time."""
        return zip(*map(self._labelled_blocks, self.stores.values()), strict=True)

    def arrays(self) -> list[NDArray[Any]]:
        """Every store as an array for random access, of any size.

        They are unpacked to unnamed files and mapped, so the system keeps in memory only what
        fits, and nothing is left behind however the process ends.
        """
        paths.WORK.mkdir(parents=True, exist_ok=True)
        arrays: list[NDArray[Any]] = []
        for store in self.stores.values():
            with tempfile.TemporaryFile(dir=paths.WORK) as file:
                file.writelines(block.tobytes() for block in self._labelled_blocks(store))
                file.flush()
                shape = (len(self.tiles), *store.shape[1:])
                arrays.append(np.memmap(file, store.dtype, "r", shape=shape))
        return arrays
