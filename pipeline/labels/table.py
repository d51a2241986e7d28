"""Reads a user's table of labels, and matches its rows to the source's tiles."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.params import Labelling
from histocaps.pipeline.sources.containers import is_tile
from histocaps.pipeline.tables import unescape

# The usual headings of each column, without case, spaces or punctuation. For the group the
# first one present is taken, so the widest unit comes first.
HEADINGS = {
    "tile": "tile filename file filepath path image imagename imagepath imageid tileid name id",
    "label": "label class diagnosis category classname",
    "group": "patient patientid subject subjectid case caseid group groupid slide slideid wsi",
}
HEADER_WITHIN = 50  # Rows. Titles and notes may stand above the header.


class Row(NamedTuple):
    line: int
    tile: str
    label: str
    group: str


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _find_column(role: str, named: str | None, header: list[str]) -> list[int]:
    """The columns that could have `role`."""
    wanted = [_plain(named)] if named else HEADINGS[role].split()
    plain = [_plain(heading) for heading in header]
    present = [name for name in wanted if name in plain]
    if role == "group" or role in present:
        present = present[:1]
    return [index for index, name in enumerate(plain) if name in present]


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [unicodedata.normalize("NFC", cell).strip() for cell in cells]


def read_labels(path: Path, settings: Labelling) -> tuple[list[Row], str | None]:
    """The table's rows, and the heading of its group column if it has one."""
    if not path.is_file():
        raise InputError(f"the label table {path} does not exist.")
    try:
        return _parse(path.read_text(encoding="utf-8-sig"), settings)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 CSV or TSV. Save it as 'CSV UTF-8'.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _parse(text: str, settings: Labelling) -> tuple[list[Row], str | None]:
    named = {role: getattr(settings, f"{role}_column") for role in HEADINGS}
    for delimiter in ",;\t|":
        records = _records(text, delimiter)
        for _, (_, header) in zip(range(HEADER_WITHIN), records, strict=False):
            found = {role: _find_column(role, name, header) for role, name in named.items()}
            if found["tile"] and found["label"]:
                columns = _choose_columns(found, named, header)
                group = header[columns[2]] if len(columns) == 3 else None
                return list(_rows(records, columns, header)), group
    raise InputError(
        f"found no header with a {named['tile'] or 'tile'} and a {named['label'] or 'label'} "
        "column. Name the columns in data.tile_column and data.label_column. The table starts:"
        + listing(line[:100] for line in text.splitlines()[:3])
    )


def _choose_columns(
    found: dict[str, list[int]], named: dict[str, str | None], header: list[str]
) -> list[int]:
    for role, indices in found.items():
        if len(indices) > 1:
            names = " or ".join(repr(header[index]) for index in indices)
            raise InputError(f"the {role} column could be {names}. Set data.{role}_column.")
        if named[role] and not indices:
            raise InputError(f"data.{role}_column is {named[role]!r}; the columns are {header}.")
    return [indices[0] for indices in found.values() if indices]


def _rows(
    records: Iterator[tuple[int, list[str]]], columns: list[int], header: list[str]
) -> Iterator[Row]:
    for line, cells in records:
        if any(cells[len(header) :]):
            raise InputError(f"line {line} has more cells than the header. Quote its values.")
        values = [unescape(cells[index]) if index < len(cells) else "" for index in columns]
        if any(values) and cells != header:
            yield Row(line, *values, *[""] * (3 - len(values)))


def _parts(name: str) -> list[str]:
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in name.split("/") if part not in ("", ".")]


class TileFinder:
    """Finds the tiles that a name could mean: with or without folders, extension or case."""

    def __init__(self, tiles: list[str]) -> None:
        self.exact = set(tiles)
        self.tiles = tiles
        self.endings: dict[str, list[str]] = defaultdict(list)
        self.whole: dict[str, list[str]] = defaultdict(list)

    def _index(self) -> None:
        for tile in self.tiles:
            for name in (tile, tile.rpartition(".")[0]):
                parts = _parts(name.casefold())
                self.whole["/".join(parts)].append(tile)
                for start in range(len(parts)):
                    self.endings["/".join(parts[start:])].append(tile)

    def find(self, name: str) -> list[str]:
        if name in self.exact:
            return [name]
        if not self.whole:
            self._index()
        parts = _parts(name.casefold())
        if found := self.whole.get("/".join(parts)) or self.endings.get("/".join(parts)):
            return found
        for start in range(1, len(parts)):  # A longer path than the source's, such as C:\...
            if found := self.whole.get("/".join(parts[start:])):
                return found
        return []


def match_rows(rows: list[Row], tiles: list[str]) -> tuple[dict[str, Row], list[str], list[str]]:
    """Each tile's row; the rows that name no tile; and the rows that only repeat another.

    A name that fits several tiles, or a tile with two different rows, is an error.
    """
    finder = TileFinder(tiles)
    matched: dict[str, Row] = {}
    missing, repeated, unclear = [], [], []
    for row in rows:
        found = finder.find(row.tile)
        where = f"line {row.line}: {row.tile}"
        if not found:
            kind = "is not in the source" if is_tile(row.tile) else "matches no image file"
            missing.append(f"{where or 'an empty name'} {kind}")
        elif len(found) > 1:
            unclear.append(f"{where} could be {' or '.join(found[:3])}; add its folder")
        elif (first := matched.setdefault(found[0], row))[2:] != row[2:]:
            unclear.append(f"{where} is also on line {first.line}, with another label or group")
        elif first is not row:
            repeated.append(f"{where} repeats line {first.line}")
    if unclear:
        raise InputError(f"the label table is ambiguous:{listing(unclear)}")
    return matched, missing, repeated
