"""Decides what the columns of a label table are for, from their headings and their values."""

import re
from collections.abc import Mapping
from itertools import groupby

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.labels.words import (
    PATIENT_WORDS,
    SEVERAL,
    SLIDE_WORDS,
    examples,
    subset_of,
    words,
)
from histocaps.pipeline.params import Labelling
from histocaps.pipeline.questions import Answer, Question

Columns = Mapping[str, list[str]]

# Headings are compared without case, spaces or punctuation.
_ID = "(?:id|ids|uid|uuid|identifier|no|nr|num|number|name|code|barcode|key|file|filename|path)"
TILE = re.compile(rf"(?:tile|patch|image|img|file){_ID}?|filepath|path|name|id")
LABEL = re.compile("label|class|diagnosis|category|classname")
LABEL_WORDS = {"label", "labels", "class", "diagnosis", "category", "target", "grade", "subtype"}
PATIENT = re.compile(rf"(?:{PATIENT_WORDS}|mrn|group){_ID}?|.*(?:patient|subject|case|donor){_ID}+")
SLIDE = re.compile(
    rf"(?:source|parent)?(?:{SLIDE_WORDS})s?|.*(?:{SLIDE_WORDS}|accession){_ID}+|accession"
)
SPLIT_WORDS = {"split", "partition", "fold", "set", "subset", "cohort"}
IDENTIFIER_WORDS = {"id", "uid", "uuid", "identifier", "barcode", "no", "nr", "code", "name"}
MEASURE_WORDS = {"x", "y", "w", "h", "row", "col", "column", "top", "left", "width", "height"}
MEASURE_WORDS |= {"size", "age", "count", "score", "area", "date", "year", "days", "months"}
MEASURE_WORDS |= {"level", "mpp", "magnification", "percent", "ratio", "index", "coord"}
TRUTHS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


def plain(heading: str) -> str:
    return "".join(words(heading))


def find(columns: Columns, key: str, named: str | None) -> str | None:
    """The heading that the user has `named` in the parameter `key`."""
    if named is None or named in columns:
        return named
    for heading in columns:
        if plain(heading) == plain(named):
            return heading
    raise InputError(f"data.{key} is {named!r}; the columns are {list(columns)}.")


def names_groups(heading: str) -> bool:
    return bool(PATIENT.fullmatch(plain(heading)) or SLIDE.fullmatch(plain(heading)))


def _shown(heading: str, values: list[str]) -> str:
    distinct = set(values) - {""}
    return f"{heading} has {len(distinct)} values: {examples(distinct)}"


def _one_hot(columns: Columns) -> dict[str, list[bool]]:
    """Columns of 0 and 1 of which nearly every row has just one set. A subclass is passed over."""
    chosen: dict[str, list[bool]] = {}
    taken: set[int] = set()
    binary = {
        heading: [TRUTHS[value.lower()] for value in values]
        for heading, values in columns.items()
        if all(value.lower() in TRUTHS for value in set(values))
    }
    for heading, flags in binary.items():
        ones = {row for row, flag in enumerate(flags) if flag}
        if ones & taken and not ones <= taken:
            return {}  # Several labels to a tile.
        if ones - taken:
            chosen[heading], taken = flags, taken | ones
    count = len(next(iter(columns.values()), []))
    return chosen if len(chosen) > 1 and len(taken) >= 0.9 * count else {}


def choose_labels(columns: Columns, named: str | None) -> tuple[list[str], list[str]]:
    """Each row's label, and the headings that gave them. `columns` have no other use."""
    found = [named] if named else [each for each in columns if LABEL.fullmatch(plain(each))]
    found = found or [each for each in columns if LABEL_WORDS & set(words(each))]
    if len(found) != 1 and (hot := _one_hot({each: columns[each] for each in found or columns})):
        rows = zip(*hot.values(), strict=True)
        return [
            next((name for name, flag in zip(hot, row, strict=True) if flag), "") for row in rows
        ], list(hot)
    found = found or [
        each for each in columns if len(set(columns[each])) < max(len(columns[each]), 2 * SEVERAL)
    ]
    if not found:
        raise InputError("it has no column of labels.")
    if len(found) > 1 or (not named and MEASURE_WORDS & set(words(found[0])) - {"score"}):
        answers = [({"data.label_column": each}, _shown(each, columns[each])) for each in found]
        raise Question("it is not clear which column holds the labels.", answers)
    # A column of numbers with a gap in it comes out of pandas as 1.0.
    return [re.sub(r"^(\d+)\.0$", r"\1", value) for value in columns[found[0]]], found


def choose_split(columns: Columns, settings: Labelling) -> str | None:
    """The column that holds the source's own split: the one named, or one of train and test."""
    if named := find(columns, "split_column", settings.split_column):
        return named
    found = [
        heading
        for heading, values in columns.items()
        if len(distinct := set(values) - {""}) <= SEVERAL
        and all(map(subset_of, distinct))
        and len(set(map(subset_of, distinct))) > 1
    ]
    if len(found) > 1 and settings.test_set != "none":
        answers = [({"data.split_column": each}, _shown(each, columns[each])) for each in found]
        raise Question("several columns hold a split.", answers)
    return found[0] if found else None


def read_split(heading: str, values: list[str], test_set: str | None) -> list[str]:
    """Each row's subset; empty where the cell is."""
    distinct = set(values) - {""}
    if test_set is None and all(map(subset_of, distinct)):
        return list(map(subset_of, values))
    if test_set not in distinct:
        answers = _split_answers(heading, distinct)
        raise Question(f"{_shown(heading, values)}. Which is the test set?", answers)
    subsets = {value: subset_of(value) or "train" for value in distinct} | {
        test_set: "test",
        "": "",
    }
    return [subsets[value] for value in values]


def _split_answers(heading: str, values: set[str]) -> list[Answer]:
    return [
        (
            {"data.split_column": heading, "data.test_set": value},
            f"test on the rows where it is {value}",
        )
        for value in sorted(
            values,
            key=lambda value: (subset_of(value) != "test", not TRUTHS.get(value.lower()), value),
        )[:SEVERAL]
    ]


def _looks_like_identifier(heading: str, values: list[str], labels: list[str]) -> bool:
    distinct, said = set(values) - {""}, words(heading)
    if not 2 < len(distinct) <= 0.75 * len(values) or MEASURE_WORDS & set(said):
        return False
    if len(set(zip(values, labels, strict=True))) == len(set(labels)) == len(distinct):
        return False  # The labels again, in other words.
    if IDENTIFIER_WORDS & set(said[-1:]):
        return True
    if len(distinct) < SEVERAL or any(
        re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", each) for each in distinct
    ):
        return False
    # A slide's tiles are nearly always listed together, perhaps class by class.
    runs = sum(1 for _ in groupby(values))
    are_together = runs <= min(len(distinct) * len(set(labels)), len(values) / 2)
    return are_together or all(re.search(r"\d{3}|[^\W\d].?\d", each) for each in distinct)


def check_unused(
    unused: Columns, labels: list[str], groups: list[list[str]], settings: Labelling
) -> None:
    """Stop at a column that could be a split, or a patient whom the `groups` do not cover."""
    for heading, values in unused.items():
        distinct = set(values) - {""}
        ignore = (
            {"data.ignore_columns": [*settings.ignore_columns, heading]},
            "it is neither a split nor a patient",
        )
        as_group = (
            {"data.group_column": heading},
            "keep each value's tiles on one side of the split",
        )
        says_split = SPLIT_WORDS & set(words(heading)) or subset_of(heading)
        has_subsets = len(distinct) <= SEVERAL and any(map(subset_of, distinct))
        if (says_split or has_subsets) and 1 < len(distinct) <= 20 and settings.test_set is None:
            raise Question(
                f"a column looks like a split, with no clear test set. {_shown(heading, values)}.",
                [*_split_answers(heading, distinct), ignore],
            )
        is_covered = any(
            len(set(zip(values, each, strict=True))) == len(set(values)) for each in groups
        )
        if not is_covered and _looks_like_identifier(heading, values, labels):
            raise Question(
                f"an unused column looks like a patient or slide. {_shown(heading, values)}.",
                [ignore] if settings.group_column else [as_group, ignore],
            )
