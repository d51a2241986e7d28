"""The store format, and a reader that checks every byte before it gives any."""

import json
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

from pipeline.errors import InputError
from pipeline.files import checksum

FORMAT_VERSION = 1
CHUNK_TILES = 16
MAX_SHARD_TILES = 512
FLAT_KEYS: Any = {"name": "default", "separator": "."}  # DVC is slow on nested files.


def shard_tiles(count: int) -> int:
    """Tiles a shard: few files for DVC, yet enough to share out. It depends on `count` alone."""
    return CHUNK_TILES * min(-(-count // (64 * CHUNK_TILES)), MAX_SHARD_TILES // CHUNK_TILES)


def address(tensor: str) -> tuple[str, str]:
    """The store and array of a tensor: `raw` is raw's `image`, and `raw@192` its `image_192`."""
    store, _, size = tensor.partition("@")
    return store, f"image_{size}" if size else "image"


def shard_file(array: str, shard: int) -> str:
    return f"{array}/c.{shard}.0.0.0"


def create(path: Path, tiles: Sequence[str], examples: Mapping[str, NDArray[Any]]) -> None:
    """Lay out a store with an array for rows like each example, keeping any shards there."""
    for stale in (path / "zarr.json", *path.glob("*/zarr.json")):
        stale.unlink(missing_ok=True)
    group = zarr.open_group(path, mode="a")
    for array, example in examples.items():
        size = array.removeprefix("image")  # Xarray allows one length for each dimension's name.
        group.create_array(
            array,
            shape=(len(tiles), *example.shape),
            dtype=example.dtype,
            chunks=(CHUNK_TILES, *example.shape),
            shards=(shard_tiles(len(tiles)), *example.shape),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            chunk_key_encoding=FLAT_KEYS,
            dimension_names=("tile", f"y{size}", f"x{size}", "channel"),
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


def write_shard(path: Path, array: str, shard: int, rows: NDArray[Any]) -> str:
    """Write one whole shard and return its checksum. Shared writes to a shard lose tiles."""
    # All-black rows are written too, so that a missing file always means damage.
    image = zarr.open_array(path / array, mode="r+").with_config({"write_empty_chunks": True})
    assert image.shards
    start = shard * image.shards[0]
    (path / shard_file(array, shard)).unlink(missing_ok=True)  # Zarr would merge into a torn one.
    image[start : start + len(rows)] = rows
    return checksum((path / shard_file(array, shard)).read_bytes())


def seal(path: Path, attributes: Mapping[str, Any], shards: Mapping[str, Sequence[str]]) -> None:
    """Record the attributes and each file's checksum, and drop what a killed writer left."""
    checksums = {
        shard_file(array, shard): value
        for array, values in shards.items()
        for shard, value in enumerate(values)
    }
    for name in (*(f"{array}/zarr.json" for array in shards), "tile/zarr.json", "tile/c.0"):
        checksums[name] = checksum((path / name).read_bytes())
    for file in path.rglob("*"):
        if file.is_file() and file.relative_to(path).as_posix() not in (*checksums, "zarr.json"):
            file.unlink()
    zarr.open_group(path, mode="r+").attrs.update(
        {"format_version": FORMAT_VERSION, **attributes, "checksums": checksums}
    )
    with warnings.catch_warnings(action="ignore"):  # Not in the v3 text, but xarray asks for it.
        zarr.consolidate_metadata(path)


def check_version(path: Path, found: object, known: int) -> None:
    if not isinstance(found, int):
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
        image = self._array(self.array, shard_file(self.array, shard))
        return np.asarray(image[start : start + self.shard_tiles])

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All rows in order, a shard at a time."""
        return map(self.block, range(-(-len(self.tiles) // self.shard_tiles)))

    def take(self, rows: Sequence[int] | NDArray[np.integer]) -> NDArray[Any]:
        shards, offsets = np.divmod(np.asarray(rows, np.intp), self.shard_tiles)
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for shard in np.unique(shards).tolist():
            taken[shards == shard] = self.block(shard)[offsets[shards == shard]]
        return taken
