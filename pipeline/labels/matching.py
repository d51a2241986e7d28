"""Finds what a cell of a table stands for: one tile, or all those of a slide or folder."""

import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from histocaps.pipeline.labels.words import folders_of, same_identifier, stem_of
from histocaps.pipeline.sources.containers import is_tile

LONGEST_RUN = 12  # Parts of a name that a slide's name may span.


def _parts(name: str) -> list[str]:
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in name.split("/") if part not in ("", ".")]


class TileFinder:
    """Finds the tiles that a name could mean: with or without folders, extension or case."""

    def __init__(self, tiles: list[str]) -> None:
        self.tiles, self.exact = tiles, set(tiles)

    @cached_property
    def _index(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The tiles by their whole paths, and by every ending of those."""
        whole, endings = defaultdict(list), defaultdict(list)
        for tile in self.tiles:
            for name in (tile, tile.rpartition(".")[0]):
                parts = _parts(name.casefold())
                whole["/".join(parts)].append(tile)
                for start in range(len(parts)):
                    endings["/".join(parts[start:])].append(tile)
        return whole, endings

    def find(self, name: str) -> list[str]:
        if name in self.exact:
            return [name]
        (whole, endings), parts = self._index, _parts(name.casefold())
        if found := whole.get("/".join(parts)) or endings.get("/".join(parts)):
            return found
        for start in range(1, len(parts)):  # A longer path than the source's, such as C:\...
            if found := whole.get("/".join(parts[start:])):
                return found
        return []


def _key(name: str) -> tuple[str, ...]:
    return tuple(map(same_identifier, re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name))))


def slide_key(cell: str) -> tuple[str, ...]:
    """A slide's or folder's name, whatever its path, extension, punctuation and leading zeros."""
    name = "".join(_parts(cell)[-1:])
    return _key(same_identifier(name.rpartition(".")[0] if is_tile(name) else name))


def tiles_by_slide(tiles: list[str], cells: list[str]) -> dict[tuple[str, ...], list[str]]:
    """The tiles of each `slide_key` among the cells.

    A tile's slide is one of its folders, or else the start of its name, or else a run of parts
    further on. A bare number further on is more likely the tile's own.
    """
    keys = set(map(slide_key, cells)) - {()}
    lengths = sorted({len(key) for key in keys if len(key) <= LONGEST_RUN}, reverse=True)
    by_folder = {
        folders: next((key for name in folders[::-1] if (key := slide_key(name)) in keys), None)
        for folders in set(map(folders_of, tiles))
    }
    in_folders = sum(by_folder[folders_of(tile)] is not None for tile in tiles) > len(tiles) / 2
    found = defaultdict(list)
    for tile in tiles:
        slide = by_folder[folders_of(tile)]
        if slide is None and not in_folders:
            parts = _key(stem_of(tile))
            runs = (
                (start, parts[start : start + length])
                for start in range(len(parts))
                for length in lengths
            )
            slide = next(
                (
                    run
                    for start, run in runs
                    if run in keys and not (start and "".join(run).isdecimal())
                ),
                None,
            )
        if slide:
            found[slide].append(tile)
    return found
