"""Weighs folders, file names and the table, for each tile's class, group and given subset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.labels.layout import Layout, name_at
from histocaps.pipeline.labels.names import (
    MANY_TILES,
    find_by_pattern,
    find_in_names,
    subsets_in_names,
)
from histocaps.pipeline.labels.table import Table, read_labels
from histocaps.pipeline.labels.words import (
    Grouping,
    folders_of,
    same_identifier,
    stem_of,
    subset_of,
)
from histocaps.pipeline.params import Labelling
from histocaps.pipeline.questions import Question
from histocaps.pipeline.split.groups import join

ANNOTATED = "annotated"
FOLDERS_OFF = {"data.group_level": "none"}
MOST_SLIDES_PER_PATIENT = 4  # On average. A wider part of a name is a year or a site.


class Label(NamedTuple):
    tile: str
    label: str
    patient: str  # Or slide, by the widest unit that is known; may be empty.
    subset: str  # The source's own train, val or test; may be empty.
    group: str  # Joins all that is known of patients and slides; may be empty.
    identifiers: str  # Each name of its patient or slide, in one spelling, with spaces between.


@dataclass(frozen=True)
class Reading:
    labels: list[Label]
    groupings: list[Grouping]
    unlabelled: dict[str, str]  # Whole folders that have no labels, by tile: why each is left out.
    problems: list[str]  # What `on_error=skip` has passed over.
    unused_columns: list[str]


def join_groups(tiles: list[str], groupings: list[Grouping]) -> list[str]:
    """Each tile's group, where tiles that share any name are in one.

    A group goes by the first of its names. A tile that has none goes by its own.
    """
    spelling = cache(same_identifier)
    columns = [[spelling(each.names.get(tile, "")) for tile in tiles] for each in groupings]
    groups = join(range(len(tiles)), *columns)
    firsts: dict[int, str] = {}
    for rank, column in enumerate(columns):
        for name, group in sorted(set(zip(column, groups, strict=True))):
            if name:
                firsts.setdefault(group, f"{rank}:{name}")
    return [firsts.get(group, tile) for tile, group in zip(tiles, groups, strict=True)]


def _from_names(classes: dict[str, str], known: list[Grouping]) -> list[Grouping]:
    """Beside other evidence, a merely shared part of the names counts only as a wider unit."""
    found, is_sure = find_in_names(classes)
    if not found or not known or is_sure:
        return [found] if found else []
    groups = join_groups(list(classes), known)
    pairs = set(zip(groups, map(found.names.get, classes), strict=True))
    count, wider = len(set(groups)), len(set(found.names.values()))
    is_wider = len(pairs) == count > wider >= count / MOST_SLIDES_PER_PATIENT
    return [found] if is_wider or not classes.keys().isdisjoint(groups) else []


def _from_slide_names(classes: dict[str, str], known: list[Grouping]) -> list[Grouping]:
    """The patients that the names would show if each slide were cut into numbered files."""
    cut = {
        f"{slide.rpartition('.')[0]}_tile{number}.png": slide
        for slide in classes
        for number in range(MANY_TILES)
    }
    groups = dict(zip(classes, join_groups(list(classes), known), strict=True))
    so_far = Grouping("", {tile: groups[slide] for tile, slide in cut.items()}, {})
    return [
        each._replace(names={cut[tile]: name for tile, name in each.names.items()})
        for each in _from_names({tile: classes[slide] for tile, slide in cut.items()}, [so_far])
    ]


def _unlabelled_folders(tiles: list[str], classes: Mapping[str, str]) -> dict[str, str]:
    """A test folder with no labels at all, as competitions publish it."""
    labelled = {
        path[:end] for path in set(map(folders_of, classes)) for end in range(len(path) + 1)
    }
    bare = {
        path: next(
            (
                name
                for end, name in enumerate(path, 1)
                if path[:end] not in labelled
                and (subset_of(name) == "test" or name.lower().startswith("unlabel"))
            ),
            None,
        )
        for path in set(map(folders_of, tiles))
    }
    return {
        tile: f"the folder {name} has no labels"
        for tile in tiles
        if (name := bare[folders_of(tile)])
    }


def _folder_patients(
    layout: Layout,
    classes: Mapping[str, str],
    class_level: dict[tuple[str, ...], int] | None,
    settings: Labelling,
) -> Grouping | None:
    folders = {tile: folders_of(tile) for tile in classes}
    if isinstance(level := settings.group_level, int):
        names = {tile: name_at(path, level) for tile, path in folders.items()}
        return Grouping(f"folder level {level}", names, FOLDERS_OFF)
    held = {(folders[tile], label) for tile, label in classes.items()}
    found = layout.patients(held, class_level, chosen=bool(class_level and settings.label_level))
    names = {tile: found[path] for tile, path in folders.items() if path in found}
    return Grouping("the folders", names, FOLDERS_OFF) if names and level == "auto" else None


def label_tiles(
    tiles: list[str],
    left_out: list[str],
    settings: Labelling,
    pattern: str | None,
    path: Path | None,
    kind: Literal["tiles", "slides", "annotated"] = "tiles",
) -> Reading:
    """Label `tiles` by the table at `path`, or else by their folders.

    The table may also name the `left_out` files. `pattern` is `split.group_pattern`. With another
    `kind`, the files are slides. Annotated ones all get the label `ANNOTATED`.
    """
    is_annotated, table = kind == "annotated", Table({}, {}, [], [], [])
    if path:
        table = read_labels(path, tiles, left_out, settings, has_labels=not is_annotated)
    test_folder = "none" if table.subsets else settings.test_set
    classes, class_level = dict.fromkeys(tiles, ANNOTATED) if is_annotated else table.classes, None
    if not path and not is_annotated:
        layout = Layout(map(folders_of, tiles), test_folder)
        by_folder, class_level = layout.classes(settings.label_level)
        classes = {tile: label for tile in tiles if (label := by_folder[folders_of(tile)])}
    if not classes:
        advice = "Put each class in a folder, or give a table in data.labels."
        raise InputError(f"no tile has a label. {advice}{listing(table.problems or tiles, 5)}")
    unlabelled = _unlabelled_folders(tiles, classes)
    if path or is_annotated:
        layout = Layout(map(folders_of, classes), test_folder)

    groupings = [
        *table.groupings,
        *filter(None, [_folder_patients(layout, classes, class_level, settings)]),
    ]
    given = list(groupings) if isinstance(settings.group_level, int) else table.groupings
    if kind != "tiles":
        groupings.append(Grouping("the slides", {each: stem_of(each) for each in classes}, {}))
    if pattern is None:
        groupings += (_from_names if kind == "tiles" else _from_slide_names)(classes, groupings)
    elif pattern != "none":
        groupings.append(find_by_pattern(list(classes), pattern))
    groups = dict(zip(classes, join_groups(list(classes), groupings), strict=True))
    # The unit with the fewest names is the nearest to a patient.
    widest = sorted(groupings, key=lambda each: len(set(map(same_identifier, each.names.values()))))
    subsets = table.subsets or {tile: layout.subsets.get(folders_of(tile), "") for tile in classes}
    if not any(subsets.values()) and settings.test_set is None:
        subsets = subsets_in_names(list(classes))
    has_split = len({subsets.get(tile) for tile in classes} - {None, ""}) > 1

    labels, problems = [], list(table.problems)
    for tile in (each for each in tiles if each not in unlabelled):
        if tile not in classes:
            problems.append(f"{tile} has no label" if path else f"{tile} is in no class folder")
        elif given and not any(each.names.get(tile) for each in given):
            problems.append(f"{tile} has no group in {given[0].source}")
        elif has_split and not subsets.get(tile):
            problems.append(f"{tile} is in no subset of the given split")
        else:
            patient = next((name for each in widest if (name := each.names.get(tile))), "")
            names = (same_identifier(each.names.get(tile, "")) for each in widest)
            identifiers = " ".join(re.sub(r"[\W_]+", "", name) for name in names if name)
            labels.append(
                Label(
                    tile,
                    classes[tile],
                    patient,
                    subsets[tile] if has_split else "",
                    groups[tile] if patient else "",
                    identifiers,
                )
            )
    if problems and settings.on_error == "fail":
        raise Question(
            f"tiles and labels do not match in {len(problems)} places:{listing(problems, 100)}",
            [({"data.on_error": "skip"}, "leave them out, unless you can correct them")],
        )
    if not labels:
        raise InputError(f"no tile has both a label and a group.{listing(problems, 5)}")
    check_spelling({each.label for each in labels})
    return Reading(labels, groupings, unlabelled, problems, table.unused)


def check_spelling(classes: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(classes):
        if not name.isprintable() and len(name.splitlines()) > 1:
            raise InputError(f"the class {name[:60]!r} spans lines. Is a quote left open?")
        if (other := seen.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise InputError(
                f"the classes {other!r} and {name!r} differ only in case or spaces. "
                "Spell them alike, or clearly apart."
            )
