"""The split and the stores together, checked against each other."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint, read_json
from histocaps.pipeline.stores.format import Store, address
from histocaps.pipeline.stores.recipe import declaration
from histocaps.pipeline.tables import read_table
from histocaps.train.recipe import Examples

SUBSETS = ("train", "val", "test")


def shifted_stores(tensors: Sequence[str]) -> list[Store]:
    """The same tensors for a sample of the test tiles, whose rows are named SHIFT/TILE."""
    return [
        Store(paths.store_path(store, paths.SHIFTED / declaration(store).stage()), array)
        for store, array in map(address, tensors)
    ]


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
        if not {"train"} <= set(table["subset"]) <= set(SUBSETS):
            raise InputError(f"{paths.SPLIT} needs train rows, and may have val and test rows.")
        self._restained = [
            Store(paths.store_path(store, paths.RESTAINED))
            for store, _ in map(address, tensors)
            if declaration(store).runs_network
        ]
        stores = (*self.stores.values(), *self._restained)
        self.fingerprint = fingerprint(table, [each.attributes for each in stores])

        unlabelled = {*self.summary["unlabelled"], *self.summary["withheld"]}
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

    def _restained_rows(self) -> tuple[NDArray[np.intp], NDArray[Any]] | None:
        for store in self._restained:
            row_of = {tile: row for row, tile in enumerate(self.tiles)}
            rows = np.array([row_of.get(name.partition("/")[2], -1) for name in store.tiles])
            return rows[rows >= 0], np.concatenate(list(store.blocks()))[rows >= 0]
        return None

    def examples(self) -> Examples:
        """The split, with every store as an array for random access, of any size.

        The arrays are unpacked to unnamed files and mapped, so the system keeps in memory only
        what fits, and nothing is left behind however the process ends.
        """
        paths.WORK.mkdir(parents=True, exist_ok=True)
        arrays: list[NDArray[Any]] = []
        for store in self.stores.values():
            with tempfile.TemporaryFile(dir=paths.WORK) as file:
                file.writelines(block.tobytes() for block in self._labelled_blocks(store))
                file.flush()
                shape = (len(self.tiles), *store.shape[1:])
                arrays.append(np.memmap(file, store.dtype, "r", shape=shape))
        attributes = [each.attributes for each in self.stores.values()]
        subsets = self.rows("train"), self.rows("val")
        return Examples(
            arrays, self.labels, self.groups, *subsets, attributes, self._restained_rows()
        )
