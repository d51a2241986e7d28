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


def shard_file(shard: int) -> str:
    return f"image/c.{shard}.0.0.0"


def create(path: Path, tiles: Sequence[str], example: NDArray[Any]) -> None:
    """Lay out a store for rows like `example`, keeping any shards already there."""
    for stale in ("zarr.json", "image/zarr.json", "tile/zarr.json"):
        (path / stale).unlink(missing_ok=True)
    group = zarr.open_group(path, mode="a")
    group.create_array(
        "image",
        shape=(len(tiles), *example.shape),
        dtype=example.dtype,
        chunks=(CHUNK_TILES, *example.shape),
        shards=(shard_tiles(len(tiles)), *example.shape),
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        chunk_key_encoding=FLAT_KEYS,
        dimension_names=("tile", "y", "x", "channel"),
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


def write_shard(path: Path, shard: int, rows: NDArray[Any]) -> str:
    """Write one whole shard and return its checksum. Shared writes to a shard lose tiles."""
    # All-black rows are written too, so that a missing file always means damage.
    image = zarr.open_array(path / "image", mode="r+").with_config({"write_empty_chunks": True})
    assert image.shards
    start = shard * image.shards[0]
    (path / shard_file(shard)).unlink(missing_ok=True)  # Zarr would merge into a torn one.
    image[start : start + len(rows)] = rows
    return checksum((path / shard_file(shard)).read_bytes())


def seal(path: Path, attributes: Mapping[str, Any], shards: Sequence[str]) -> None:
    """Record the attributes and each file's checksum, and drop what a killed writer left."""
    checksums = {shard_file(shard): value for shard, value in enumerate(shards)}
    for name in ("image/zarr.json", "tile/zarr.json", "tile/c.0"):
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
    """A finished store. Zarr reads a missing shard as zeros; this refuses it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            raise InputError(f"{path} does not exist. Run `dvc repro`.")
        try:
            self.attributes: dict[str, Any] = json.loads((path / "zarr.json").read_bytes())[
                "attributes"
            ]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a store, or its zarr.json is damaged.") from error
        check_version(path, self.attributes.get("format_version"), FORMAT_VERSION)
        self.tiles: list[str] = self._array("tile", "tile/c.0")[:].tolist()
        image = self._array("image")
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
        return np.asarray(self._array("image", shard_file(shard))[start : start + self.shard_tiles])

    def blocks(self) -> Iterator[NDArray[Any]]:
        """All rows in order, a shard at a time."""
        return map(self.block, range(-(-len(self.tiles) // self.shard_tiles)))

    def take(self, rows: Sequence[int] | NDArray[np.integer]) -> NDArray[Any]:
        shards, offsets = np.divmod(np.asarray(rows, np.intp), self.shard_tiles)
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for shard in np.unique(shards).tolist():
            taken[shards == shard] = self.block(shard)[offsets[shards == shard]]
        return taken
