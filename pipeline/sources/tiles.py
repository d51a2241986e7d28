"""A tile as the stages pass it around: a reference to pixels, wherever they lie."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError, printable
from histocaps.pipeline.files import checksum, read_json
from histocaps.pipeline.slides.tiles import Listed, read_listed
from histocaps.pipeline.sources.containers import Source, TileError, read
from histocaps.pipeline.sources.images import decode
from histocaps.pipeline.sources.locate import locate
from histocaps.pipeline.tables import read_rows
from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.resize import crop


class Tile(NamedTuple):
    name: str
    read: Callable[[], Bytes]  # Gives uint8 (y, x, 3) RGB, or raises `TileError`.
    key: str = ""  # Stands for the content, once the scan has seen it.


def _read_unchanged(source: Source, name: str, expected: str, rules: Mapping[str, Any]) -> Bytes:
    try:
        content = read(source, name)
    except TileError as error:
        raise InputError(
            f"{printable(name)} was scanned but is now unreadable: {error}."
        ) from error
    if checksum(content) != expected:
        raise InputError(f"{printable(name)} changed after the scan. Run `dvc repro` again.")
    pixels = decode(content, rules["bits"])
    return crop(pixels, rules["size"]) if rules["fit"] == "crop" else pixels


def slide_tiles(
    folder: Path,
    slides: Mapping[str, Listed],
    files: Iterable[tuple[str, str]],
    shape: tuple[int, int],
) -> list[Tile]:
    return [
        Tile(name, partial(read_listed, folder, name, slides[name.rpartition("/")[0]], shape), key)
        for name, key in files
    ]


def scanned_tiles(source: str, files: Iterable[tuple[str, str]]) -> list[Tile]:
    """Tiles of `data.source` by name and checksum. A file that has changed since is refused."""
    found, rules = locate(source), read_json(paths.PIXELS)
    if slides := read_json(paths.SLIDE_INDEX):
        return slide_tiles(found.path, slides, files, tuple(rules["size"]))
    return [
        Tile(name, partial(_read_unchanged, found, name, key, rules), key) for name, key in files
    ]


def accepted_tiles(source: str) -> list[Tile]:
    """The tiles that every store holds, in the stores' order."""
    return scanned_tiles(source, read_rows(paths.TILES))
