"""Reads a user's table as rows of text, and finds its header."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.sources.containers import is_tile
from histocaps.pipeline.tables import unescape

HEADER_WITHIN = 50  # Rows. Titles and notes may stand above the header.
MISSING = re.compile(r"#N/A|N/A|#NV|#[A-Z/0]+[!?]|nan|NaN|<NA>")  # But `NA` can be a class.

Rows = list[tuple[int, list[str]]]  # Each with its line number.


class Sheet(NamedTuple):
    lines: list[int]
    columns: dict[str, list[str]]  # By heading. With no header, they are A, B, C and so on.


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = unescape(unicodedata.normalize("NFC", "" if cell is None else str(cell)).strip())
    return "" if MISSING.fullmatch(text) else text


def _rows(numbered: Iterable[tuple[int, Iterable[object]]]) -> Rows:
    return [(line, cells) for line, row in numbered if any(cells := list(map(_text, row)))]


def _readings(content: bytes) -> Iterator[Rows]:
    """Each sheet of a workbook, or a text under each separator that it could have."""
    if content.startswith(b"PK"):
        from openpyxl import load_workbook

        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles, which are not read.
                book = load_workbook(io.BytesIO(content), data_only=True)
        except Exception as error:  # openpyxl passes on those of zipfile and of its XML parser.
            raise InputError("it is no .xlsx workbook. Save it as one, or as CSV.") from error
        yield from (_rows(enumerate(each.values, 1)) for each in book.worksheets)
        return
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError("it is no text. Save it as .xlsx or CSV.")
    start = "".join(text.splitlines()[:HEADER_WITHIN])
    for separator in (each for each in ",;\t|" if each in start):
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        try:
            yield _rows((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise InputError(
                f"line {reader.line_num} cannot be read. Is a quote left open?"
            ) from error


def _sheet(header: list[str], rows: Rows) -> Sheet:
    rows = [(line, cells) for line, cells in rows if cells != header]
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"line {line} has more cells than the header. Quote its values.")
    columns: dict[str, list[str]] = {}
    for index, heading in enumerate(header):
        values = [cells[index] if index < len(cells) else "" for _, cells in rows]
        if not heading or columns.get(heading, values) != values:
            heading = f"{heading} {_letters(index)}".strip()
        if any(values) or header[index]:
            columns[heading] = values
    return Sheet([line for line, _ in rows], columns)


def _letters(index: int) -> str:
    return ("" if index < 26 else _letters(index // 26 - 1)) + ascii_uppercase[index % 26]


def _shape(cell: str) -> str:
    return "file" if is_tile(cell) else re.sub(r"\d+", "0", cell)


def _by_content(rows: Rows, is_known: Callable[[str], bool]) -> Sheet | None:
    """The data starts where a cell first names a tile or slide, or in like rows above that."""
    for first, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        known = [index for index, cell in enumerate(cells) if cell and is_known(cell)]
        if known and sum(map(bool, cells)) > 1:
            index = max(known, key=lambda index: len(cells[index]))
            while first and _shape("".join(rows[first - 1][1][index : index + 1])) == _shape(
                cells[index]
            ):
                first -= 1
            header = rows[first - 1][1] if first else []
            if not any(header[1:]) or len(header) < len(cells):  # A title, or nothing.
                header = [""] * len(cells)
            return _sheet(header, rows[first:])
    return None


def read_sheet(
    path: Path, is_header: Callable[[list[str]], bool], is_known: Callable[[str], bool]
) -> Sheet:
    """`is_known` says whether a cell names something in the source."""
    readings = []
    for rows in _readings(path.read_bytes()):
        for number, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
            if is_header(cells):
                return _sheet(cells, rows[number + 1 :])
        readings.append(rows)
    for rows in readings:
        if sheet := _by_content(rows, is_known):
            return sheet
    start = listing(", ".join(cells)[:100] for rows in readings[:1] for _, cells in rows[:3])
    raise InputError(f"no row names a tile, slide or folder of the source, with a label.{start}")
