"""The store format, and a reader that checks every byte before it gives any."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import checksum

FORMAT_VERSION = 1
CHUNK_TILES = 16
FEWEST_SHARDS = 64  # Where there are tiles enough.
MAX_SHARD_TILES = 512
FLAT_KEYS: Any = {"name": "default", "separator": "."}  # DVC is slow on nested files.


def shard_tiles(count: int) -> int:
    """Tiles per shard: few files for DVC, yet enough to share out. It depends on `count` alone."""
    return min(CHUNK_TILES * math.ceil(count / (FEWEST_SHARDS * CHUNK_TILES)), MAX_SHARD_TILES)


def address(tensor: str) -> tuple[str, str]:
    """The store and array of a tensor: `raw` is raw's `image`, and `raw@192` its `image_192`."""
    store, _, size = tensor.partition("@")
    return store, f"image_{size}" if size else "image"


def by_store(tensors: Mapping[str, NDArray[Any]]) -> dict[str, dict[str, NDArray[Any]]]:
    """The same values, by store and then by array."""
    stores: dict[str, dict[str, NDArray[Any]]] = {}
    for tensor, values in tensors.items():
        store, array = address(tensor)
        stores.setdefault(store, {})[array] = values
    return stores


def _shard_file(array: str, shard: int, dimensions: int) -> str:
    return f"{array}/c.{shard}" + ".0" * (dimensions - 1)


def create(
    path: Path,
    tiles: Sequence[str],
    examples: Mapping[str, NDArray[Any]],
    dimensions: Sequence[str],
) -> None:
    """Lay out a store with an array for each example batch."""
    group = zarr.create_group(path)
    for array, example in examples.items():
        size = array.removeprefix("image")  # Xarray allows one length for each dimension's name.
        group.create_array(
            array,
            shape=(len(tiles), *example.shape[1:]),
            dtype=example.dtype,
            chunks=(CHUNK_TILES, *example.shape[1:]),
            shards=(shard_tiles(len(tiles)), *example.shape[1:]),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            chunk_key_encoding=FLAT_KEYS,
            dimension_names=[
                "tile",
                *(each + size if each in ("y", "x") else each for each in dimensions),
            ],
        )
    names = group.create_array(
        "tile",
        shape=(len(tiles),),
        chunks=(len(tiles),),
        dtype=str,
        chunk_key_encoding=FLAT_KEYS,
        dimension_names=("tile",),
    )
    names[:] = np.array(tiles, dtype=object)


def write_shard(path: Path, shard: int, blocks: Mapping[str, NDArray[Any]]) -> dict[str, str]:
    """Write one whole shard of each array, and return the files' checksums.

    Shared writes to a shard would lose tiles.
    """
    checksums = {}
    for array, rows in blocks.items():
        # All-black rows are written too, so that a missing file always means damage.
        image = zarr.open_array(path / array, mode="r+").with_config({"write_empty_chunks": True})
        assert image.shards
        start, file = shard * image.shards[0], _shard_file(array, shard, rows.ndim)
        image[start : start + len(rows)] = rows
        checksums[file] = checksum((path / file).read_bytes())
    return checksums


def seal(path: Path, attributes: Mapping[str, Any], shards: Sequence[Mapping[str, str]]) -> None:
    """Record the attributes and each file's checksum."""
    by_array = zip(*(each.items() for each in shards), strict=True)
    checksums = {file: value for files in by_array for file, value in files}
    arrays = [file.partition("/")[0] for file in shards[0]]
    for name in (*(f"{array}/zarr.json" for array in arrays), "tile/zarr.json", "tile/c.0"):
        checksums[name] = checksum((path / name).read_bytes())
    zarr.open_group(path, mode="r+").attrs.update(
        {"format_version": FORMAT_VERSION, **attributes, "checksums": checksums}
    )
    with warnings.catch_warnings(action="ignore"):  # Not in the v3 text, but xarray asks for it.
        zarr.consolidate_metadata(path)


def write_vacant(path: Path) -> None:
    """A group with no arrays, for a store that no model needs. DVC insists on every output."""
    zarr.create_group(path, overwrite=True, attributes={"format_version": FORMAT_VERSION})


def is_built(path: Path) -> bool:
    return (path / "tile").exists() or (path / "image").exists()


def check_version(path: Path, found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{path} was not written by histocaps, or is damaged.")
    if found > known:
        raise InputError(
            f"{path} has format version {found}, and this histocaps reads up to {known}. "
            "Upgrade histocaps."
        )


class Store:
    """One array of a finished store. Zarr reads a missing shard as zeros; this refuses it."""

    def __init__(self, path: Path, array: str = "image") -> None:
        self.path, self.array = path, array
        if not path.exists():
            raise InputError(f"{path} does not exist. Run `dvc repro`.")
        try:
            self.attributes: dict[str, Any] = json.loads((path / "zarr.json").read_bytes())[
                "attributes"
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a store, or its zarr.json is damaged.") from error
        check_version(path, self.attributes.get("format_version"), FORMAT_VERSION)
        if "checksums" not in self.attributes:
            raise InputError(f"{path} is empty, as no model used it in the last `dvc repro`.")
        self.arrays = sorted({name.partition("/")[0] for name in self.attributes["checksums"]})
        self.arrays.remove("tile")
        if array not in self.arrays:
            raise InputError(f"{path} has no array {array}. Run `dvc repro`.")
        # The store's other arrays are left out, so that adding one changes no fingerprint.
        self.attributes["checksums"] = {
            name: value
            for name, value in self.attributes["checksums"].items()
            if name.startswith((f"{array}/", "tile/"))
        }
        self.tiles: list[str] = self._array("tile", "tile/c.0")[:].tolist()
        image = self._array(array)
        self.shape: tuple[int, ...] = image.shape
        self.dimensions: tuple[str, ...] = image.metadata.dimension_names
        self.dtype: np.dtype[Any] = image.dtype
        self.shard_tiles: int = image.shards[0]

    def _read(self, name: str) -> bytes:
        file = self.path / name
        if not file.is_file():
            fault = "missing"
        elif checksum(content := file.read_bytes()) != self.attributes["checksums"].get(name):
            fault = "damaged"
        else:
            return content
        raise InputError(
            f"{file} is {fault}. Rebuild the store with `dvc repro --force`, or fetch it with "
            "`dvc pull --force`."
        )

    def _array(self, name: str, *files: str) -> Any:
        """The array over just these files' checked bytes, which cannot change under it."""
        buffer = default_buffer_prototype().buffer
        held = {key: buffer.from_bytes(self._read(key)) for key in (f"{name}/zarr.json", *files)}
        return zarr.open_array(MemoryStore(held), path=name, mode="r")

    def block(self, shard: int) -> NDArray[Any]:
        start = shard * self.shard_tiles
        image = self._array(self.array, _shard_file(self.array, shard, len(self.shape)))
        return np.asarray(image[start : start + self.shard_tiles])

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All rows in order, a shard at a time."""
        return map(self.block, range(math.ceil(len(self.tiles) / self.shard_tiles)))

    def take(self, rows: Sequence[int] | NDArray[np.integer]) -> NDArray[Any]:
        shards, offsets = np.divmod(np.asarray(rows, np.intp), self.shard_tiles)
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for shard in np.unique(shards).tolist():
            taken[shards == shard] = self.block(shard)[offsets[shards == shard]]
        return taken
