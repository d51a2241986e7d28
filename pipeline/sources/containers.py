"""Lists and reads the files of a folder or a zip. Nothing is ever written or unpacked."""

import os
import stat
import threading
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from histocaps.pipeline.errors import InputError, listing, printable

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp")
SLIDE_SUFFIXES: tuple[str, ...] = (".svs", ".ndpi", ".scn", ".mrxs", ".bif", ".vms", ".vmu")
SLIDE_SUFFIXES += (".svslide", ".dcm", ".czi", ".isyntax")
CLUTTER = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
MAX_FILE_BYTES = 256 * 2**20
MAX_PIXELS = 25_000_000
DIM_PEAK = 2**14  # A 16-bit file with no value this large probably holds fewer bits.
_SAVE_THEM = "Save each tile as a PNG file, in a folder for its class or with a label table"
PACKED = {
    (".h5", ".hdf5", ".h5.gz"): f"HDF5. {_SAVE_THEM}; h5py reads them",
    (".npz", ".npy"): f"NumPy arrays. {_SAVE_THEM}; numpy.load reads them",
    (".parquet", ".arrow"): f"a Parquet or Arrow table. {_SAVE_THEM}; pandas reads it",
    (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"): "a tar archive. Unpack it with `tar -xf`",
    (".7z", ".rar"): "an archive that is no zip. Unpack it",
}
ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)

# Threads that share a ZipFile get wrong bytes on early releases of Python 3.12 and 3.13.
_zip_lock = threading.Lock()


class TileError(InputError):
    """One file cannot be used. The message is the reason, without the file's name."""


class TooLargeError(TileError):
    """A file is past a stated limit."""

    @classmethod
    def of_pixels(cls, most: int, size: str = "") -> "TooLargeError":
        return cls(f"{size}over the limit of {most // 10**6} million pixels")


def check_pixels(width: int, height: int, most: int) -> None:
    if width * height > most:
        raise TooLargeError.of_pixels(most, f"{width} x {height} px, ")


def _refuse_packed(names: list[str]) -> None:
    for name in names:
        for suffixes, advice in PACKED.items():
            if name.lower().endswith(suffixes):
                raise InputError(
                    f"{printable(name)} is {advice}. Then point data.source at the folder."
                )


class Entry(NamedTuple):
    name: str  # Relative to the source, with "/".
    stamp: str  # Differs whenever the content may differ.
    changed: float  # When it last changed, in seconds since 1970.


def is_tile(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + SLIDE_SUFFIXES)


def _is_clutter(part: str) -> bool:
    return part.startswith(".") or part in CLUTTER


def _entry(name: str, status: os.stat_result) -> Entry:
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return Entry(name, stamp, status.st_ctime)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise TooLargeError(f"{size >> 20} MB, over the limit of {MAX_FILE_BYTES >> 20} MB a file")


@dataclass(frozen=True)
class Folder:
    path: Path

    def entries(self) -> Iterator[Entry]:
        return self._walk(str(self.path), "", (os.path.realpath(self.path),))

    def _walk(self, folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[Entry]:
        for item in os.scandir(folder):
            if _is_clutter(item.name):
                continue
            name = prefix + item.name
            if item.is_dir():
                real = os.path.realpath(item.path)
                if real not in above:  # A link to a folder above it would never end.
                    yield from self._walk(item.path, f"{name}/", (*above, real))
                continue
            try:
                yield _entry(name, item.stat())
            except FileNotFoundError:
                if "." not in item.name:  # Probably a whole class, which must not vanish.
                    raise InputError(f"{printable(item.path)} is a broken link.") from None
                yield Entry(name, "broken link", 0)

    def read(self, name: str) -> bytes:
        status = (self.path / name).stat()
        if not stat.S_ISREG(status.st_mode):
            raise TileError("not a regular file")
        _check_size(status.st_size)
        return (self.path / name).read_bytes()


@lru_cache(maxsize=4)
def _index(
    path: Path, stamp: str, process: int
) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """An open zip and its members by name, once for each `stamp` of the file.

    Each `process` opens its own, because a fork would share its parent's place in the file.
    """
    try:
        try:  # macOS writes UTF-8 names without saying so.
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(path)
    except ZIP_FAULTS as error:
        raise InputError(f"{path} is not a folder or a whole zip file ({error}).") from error
    members = {}
    for member in archive.infolist():
        name = member.filename.replace("\\", "/").removeprefix("./")
        parts = name.split("/")
        if name.startswith("/") or ".." in parts:
            raise InputError(f"{path} has a member outside itself: {printable(name)}")
        if name in members:
            raise InputError(f"{path} has two members named {printable(name)}")
        if parts[-1] and not any(map(_is_clutter, parts)):
            members[name] = member
    return archive, members


@dataclass(frozen=True)
class Zip:
    path: Path

    def entries(self) -> Iterator[Entry]:
        _, stamp, changed = _entry("", self.path.stat())
        return (Entry(name, stamp, changed) for name in _index(self.path, stamp, os.getpid())[1])

    def read(self, name: str) -> bytes:
        archive, members = _index(self.path, _entry("", self.path.stat()).stamp, os.getpid())
        if name not in members:
            raise TileError("no longer in the zip")
        _check_size(members[name].file_size)  # zipfile never reads past the declared size.
        if members[name].flag_bits & 1:
            raise TileError("protected by a password")
        with _zip_lock:
            return archive.read(members[name])


Source = Folder | Zip


def open_source(path: Path) -> Source:
    if not path.exists():
        raise InputError(f"{printable(str(path))} does not exist. Give a folder or a zip of tiles.")
    if path.is_dir():
        return Folder(path)
    _refuse_packed([str(path)])
    return Zip(path)


def list_tiles(source: Source) -> tuple[list[Entry], list[str]]:
    """The image files in name order, and the names of the other files."""
    entries = sorted(source.entries())
    tiles = [entry for entry in entries if is_tile(entry.name)]
    if not tiles:
        _refuse_packed([entry.name for entry in entries])
        if zips := [entry.name for entry in entries if entry.name.lower().endswith(".zip")]:
            raise InputError(
                f"{source.path} holds only zips. Name one, or unpack them:{listing(zips)}"
            )
        raise InputError(f"{source.path} holds no JPEG, PNG, TIFF, BMP or WebP file, and no slide.")
    odd = [name for name, *_ in tiles if not name.isprintable() and not _is_text(name)]
    if odd:
        raise InputError(
            f"rename these files, whose names are not one line of UTF-8:{listing(odd)}"
        )
    return tiles, [entry.name for entry in entries if not is_tile(entry.name)]


def _is_text(name: str) -> bool:
    return not any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in name)


def read(source: Source, name: str) -> bytes:
    if name.lower().endswith(SLIDE_SUFFIXES):
        raise TooLargeError("a whole slide, among tiles or in a zip")
    try:
        return source.read(name)
    except OSError as error:
        raise TileError(error.strerror or str(error)) from error
    except ZIP_FAULTS as error:
        raise TileError(f"damaged in the zip ({error})") from error
