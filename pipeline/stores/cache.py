"""Keeps each transform's rows by the content of their tiles, so that no tile is transformed twice.

A cache is a folder of batch files. Each is written whole and named by its checksum, so a killed run
leaves only good ones, and any of them may be deleted between runs.
"""

import io
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from histocaps.pipeline.files import checksum, replacing
from histocaps.pipeline.stores.recipe import Tensors

Index = dict[str, tuple[str, int]]  # A content key's batch file, and its row there.

KEY = "content key"
KEPT_VERSIONS = 2  # Of one transform, so that an experiment does not evict its baseline.


def _check(content: Any) -> str:
    return f"{zlib.crc32(content):08x}"


@dataclass(frozen=True)
class RowCache:
    folder: Path  # Its name stands for all that the rows depend on, besides their tiles.

    def add(self, keys: Sequence[str], tensors: Tensors) -> Index:
        fields = [(name, each.dtype, each.shape[1:]) for name, each in tensors.items()]
        batch, buffer = np.empty(len(keys), [(KEY, "S32"), *fields]), io.BytesIO()
        for name, values in {KEY: keys, **tensors}.items():
            batch[name] = values
        np.save(buffer, batch)
        file = f"{checksum(batch[KEY].tobytes())}-{_check(buffer.getbuffer())}.npy"
        with replacing(self.folder / file) as partial:
            partial.write_bytes(buffer.getbuffer())
        return {key: (file, row) for row, key in enumerate(keys)}

    def _open(self, file: str) -> Any:
        return np.load(self.folder / file, mmap_mode="r")

    def index(self) -> Index:
        """Of the files that are whole. Others are deleted."""
        found: Index = {}
        for path in sorted(self.folder.glob("[0-9a-f]*.npy")):
            if path.stat().st_size and path.stem.endswith(_check(np.memmap(path, mode="r"))):
                keys = self._open(path.name)[KEY].astype(str).tolist()
                found |= {key: (path.name, row) for row, key in enumerate(keys)}
            else:
                path.unlink()
        return found

    def take(self, places: Sequence[tuple[str, int]]) -> Tensors:
        """The rows at these places of the index, in their order."""
        wanted = defaultdict(list)
        for position, (file, row) in enumerate(places):
            wanted[file].append((position, row))
        taken = np.empty(len(places), self._open(places[0][0]).dtype)
        for file, pairs in wanted.items():
            positions, rows = np.transpose(pairs)
            taken[positions] = self._open(file)[rows]
        return {name: np.ascontiguousarray(taken[name]) for name in taken.dtype.names[1:]}

    def trim(self, index: Index, live: Collection[str]) -> None:
        """Bound the cache to twice the `live` rows, and to the latest versions of the transform."""
        in_use = defaultdict(list)
        for key in set(live):
            in_use[index[key][0]].append(key)
        sizes = {
            path.name: len(self._open(path.name)) for path in self.folder.glob("[0-9a-f]*.npy")
        }
        if sum(sizes.values()) > 2 * len(set(live)):
            for file, size in sizes.items():
                if len(keys := sorted(in_use[file])) < size:
                    if keys:
                        self.add(keys, self.take([index[key] for key in keys]))
                    (self.folder / file).unlink()
        for partial in self.folder.glob(".*"):  # Of a killed run.
            partial.unlink()
        self.folder.mkdir(parents=True, exist_ok=True)
        os.utime(self.folder)
        others = sorted(set(self.folder.parent.iterdir()) - {self.folder}, key=os.path.getmtime)
        for old in others[::-1][KEPT_VERSIONS - 1 :]:
            shutil.rmtree(old)
