"""The CSV files that the stages write. Names stay text when a spreadsheet opens them."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import replacing

FORMULA = re.compile(r"'*[=+\-@\t\r\n]")


def escape(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    """The inverse of `escape`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(escape, header))
        writer.writerows(map(escape, row) for row in rows)


def read_table(path: Path, *needed: str) -> dict[str, list[str]]:
    """The columns of a file from `write_table`, which must include the `needed` ones."""
    if not path.exists():
        raise InputError(f"{path} is missing. Run `dvc repro`.")
    with path.open(encoding="utf-8", newline="") as file:
        try:
            reader = csv.reader(file)
            columns: dict[str, list[str]] = {unescape(name): [] for name in next(reader)}
            for row in reader:
                for column, cell in zip(columns.values(), row, strict=True):
                    column.append(unescape(cell))
            return {name: columns[name] for name in needed or columns}
        except (ValueError, KeyError, StopIteration, csv.Error) as error:
            raise InputError(f"{path} is damaged. Run `dvc repro` to restore it.") from error


def read_rows(path: Path, *needed: str) -> list[Any]:
    """The same columns, as one tuple a row."""
    return list(zip(*read_table(path, *needed).values(), strict=True))
