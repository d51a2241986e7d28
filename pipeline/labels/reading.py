"""Each tile's class, patient and source subset, from its folders or from a table."""

import re
from pathlib import Path
from typing import NamedTuple

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.labels.layout import Layout, folders_of, name_at
from histocaps.pipeline.labels.table import match_rows, read_labels
from histocaps.pipeline.params import Labelling


class Label(NamedTuple):
    tile: str
    label: str
    patient: str  # The user's own group, a patient or a slide; may be empty.
    subset: str  # The source's own train, val or test; may be empty.


def label_tiles(
    tiles: list[str], settings: Labelling, table: Path | None
) -> tuple[list[Label], list[str]]:
    """The labelled tiles, and a phrase for each place that their patients came from."""
    folders = {tile: folders_of(tile) for tile in tiles}
    layout = Layout(folders.values())
    patients: dict[str, str] = {}
    sources: list[str] = []
    problems: list[str] = []
    if table:
        rows, heading = read_labels(table, settings)
        matched, problems, repeated = match_rows(rows, tiles)
        if repeated:
            say(f"{table} lists {len(repeated)} tiles twice, alike:{listing(repeated)}")
        classes = {tile: row.label for tile, row in matched.items()}
        if heading and any(row.group for row in rows):
            patients = {tile: row.group for tile, row in matched.items()}
            sources = [f"the table's {heading} column"]
    else:
        by_folder = layout.classes(settings.label_level)
        classes = {tile: by_folder[path] for tile, path in folders.items()}

    if isinstance(level := settings.group_level, int):
        if sources:
            raise InputError(f"data.group_level is {level}, but {sources[0]} gives groups too.")
        patients = {tile: name_at(path, level) for tile, path in folders.items()}
        sources = [f"folder level {level}"]
    elif level == "auto" and settings.label_level and not table:
        beside = layout.patients(settings.label_level)
        if any(beside.values()):
            patients = {tile: beside[path] for tile, path in folders.items()}
            sources = ["the folders next to the class folders"]

    labels = []
    for tile, path in folders.items():
        if not classes.get(tile):
            problems.append(f"{tile} has no label" if table else f"{tile} is in no class folder")
        elif sources and not patients[tile]:
            problems.append(f"{tile} has no group in {sources[0]}")
        else:
            subset = layout.subsets.get(path, "")
            labels.append(Label(tile, classes[tile], patients.get(tile, ""), subset))
    if not labels:
        advice = "Put each class in a folder, or give a table in data.labels."
        raise InputError(f"no tile has a label. {advice}{listing(problems, 5)}")
    _report(problems, settings.on_error)
    _check_spelling({each.label for each in labels})
    return labels, sources


def _report(problems: list[str], on_error: str) -> None:
    if problems and on_error == "fail":
        raise InputError(
            f"tiles and labels do not match in {len(problems)} places:{listing(problems, 100)}\n"
            "Correct them, or set data.on_error=skip to leave them out."
        )
    if problems:
        say(f"Left out, as tiles and labels do not match:{listing(problems)}")


def _check_spelling(classes: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(classes):
        if not name.isprintable() and len(name.splitlines()) > 1:
            raise InputError(f"the class {name[:60]!r} spans lines. Is a quote left open?")
        if (other := seen.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise InputError(
                f"the classes {other!r} and {name!r} differ only in case or spaces. "
                "Spell them alike, or clearly apart."
            )


def patients_by_pattern(tiles: list[str], pattern: str) -> list[str]:
    """What the pattern's groups, or else its whole match, take from each tile's path."""
    matches = list(map(re.compile(pattern).search, tiles))
    found = [
        "/".join(filter(None, match.groups() or [match[0]])) if match else "" for match in matches
    ]
    if missed := [tile for tile, patient in zip(tiles, found, strict=True) if not patient]:
        raise InputError(
            f"split.group_pattern {pattern!r} misses {len(missed)} paths:{listing(missed)}"
        )
    return found
