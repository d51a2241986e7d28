"""Finds patients and slides in the tiles' file names.

Keeping too much together cannot leak, so of the parts of a name that many tiles share, the first
is taken: it is the widest unit in nearly every naming scheme.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import NamedTuple

from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.labels.words import (
    BARCODE,
    MAGNIFICATION,
    PATIENT_WORDS,
    SEVERAL,
    SLIDE_WORDS,
    Grouping,
    stem_of,
    subset_of,
)

OFF = {"split.group_pattern": "none"}
MANY_TILES = 3  # Two names that differ in one part are more often a tile and its copy.
SMALLEST_STRIDE = 16  # Bare numbers that all differ by multiples of this or more are coordinates.

_AXIS = r"(?:x|y|xini|yini|row|col|column|r|c)[ _=:-]?-?\d+"
COORDINATES = re.compile(
    rf"(?<![a-z]){_AXIS}[\W_]*{_AXIS}(?:[\W_]*w\W?\d+[\W_]*h\W?\d+)?|\[d=[\d.]+|\(\d+, ?\d+\)", re.I
)
TILE_NUMBER = re.compile(r"(?<![a-z])(?:tile|patch|crop|copy|aug)[ _-]?\d+", re.IGNORECASE)
# An accession number such as S14-22549 is one part, though a hyphen separates others.
PART = re.compile(r"[a-z]*\d\d-\d{4,}[a-z]*(?=[\W_])|[^\W_]+", re.IGNORECASE)
DIGIT = re.compile(r"\d")


class Name(NamedTuple):
    tile: str
    label: str
    stem: str
    parts: list[str]  # Without coordinates and tile numbers.
    has_coordinates: bool


def _parse(tile: str, label: str) -> Name:
    stem = stem_of(tile)
    rest, coordinates = COORDINATES.subn("_", stem)
    parts = PART.findall(TILE_NUMBER.sub("_", rest).casefold() + "_" * coordinates)
    return Name(tile, label, stem, parts, bool(coordinates))


def _by_part(names: list[Name], depth: int) -> dict[str, list[Name]]:
    found = defaultdict(list)
    for name in names:
        found[name.parts[depth]].append(name)
    return found


def _are_shared(groups: Mapping[str, list[Name]]) -> bool:
    """Whether most tiles lie in groups of many. Equal names in several folders count once."""
    shared = sum(
        len(members)
        for members in groups.values()
        if len({each.stem for each in members}) >= (2 if members[0].has_coordinates else MANY_TILES)
    )
    return 2 * shared >= sum(map(len, groups.values()))


def _are_classes(groups: Mapping[str, list[Name]]) -> bool:
    """Whether no class has two of these parts. One constant part passes too."""
    pairs = {(part, each.label) for part, members in groups.items() for each in members}
    return len(pairs) == len({label for _, label in pairs})


def _are_places(parts: Mapping[str, object]) -> bool:
    """Whether these are coordinates or magnifications."""
    if all(map(MAGNIFICATION.fullmatch, parts)):
        return True
    if len(parts) < 3 or not all(map(str.isdecimal, parts)):
        return False
    first, *others = map(int, parts)
    return reduce(math.gcd, (each - first for each in others)) >= SMALLEST_STRIDE


def _shared_parts(
    names: list[Name], depth: int, prefix: str, whole: str
) -> Iterator[tuple[str, str]]:
    """Each tile and its slide, among names that agree before `depth` in all that tiles share.

    `whole` is that start of the names. `prefix` lacks the parts that tell the class, since one
    slide may hold several classes.
    """
    for name in names:
        if len(name.parts) == depth and name.has_coordinates and whole:
            yield name.tile, whole.rstrip("_")
    groups = _by_part([name for name in names if len(name.parts) > depth], depth)
    numbered = {part: members for part, members in groups.items() if DIGIT.search(part)}
    # A few words are a vocabulary, each with a naming scheme of its own. Many are identifiers.
    worded = {part: members for part, members in groups.items() if part not in numbered}
    if len(worded) >= SEVERAL and not _are_classes(worded):
        numbered, worded = groups, {}
    if not numbered:
        pass
    elif not _are_shared(numbered) or _are_places(numbered):  # Such as a serial number.
        rest = [name for members in numbered.values() for name in members]
        yield from _shared_parts(rest, depth + 1, prefix, whole)
    elif _are_classes(numbered):
        worded |= numbered
    else:
        # 10b is often another block of case 10.
        cases = {part: re.sub(r"(?<=\d)[a-z]$", "", part) for part in numbered}
        is_case = len(set(cases.values())) >= SEVERAL
        for part, members in numbered.items():
            yield from (
                (each.tile, prefix + (cases[part] if is_case else part)) for each in members
            )
    for part, members in worded.items():
        kept = f"{part}_" * (len({each.label for each in members}) > 1)
        yield from _shared_parts(members, depth + 1, prefix + kept, f"{whole}{part}_")


def _by_keyword(classes: Mapping[str, str], keywords: str, fewest: int) -> dict[str, str]:
    """Such as patient_004, wherever it stands in the name."""
    pattern = re.compile(rf"(?<![a-z])(?:{keywords})[ _-]?(?:id[ _-]?)?([a-z]?\d[a-z\d]*)", re.I)
    found = {tile: match[0] for tile in classes if (match := pattern.search(stem_of(tile)))}
    stems = {stem_of(tile) for tile in found}
    return found if fewest <= len(set(found.values())) <= len(stems) / 2 else {}


def find_in_names(classes: Mapping[str, str]) -> tuple[Grouping | None, bool]:
    """The patients or slides that the names show, and whether the evidence is beyond doubt.

    `classes` gives each tile's class, since a part that only repeats it is no slide.
    """
    barcodes = {
        tile: re.sub("[_.]", "-", match[0].upper())
        for tile in classes
        if (match := BARCODE.search(tile))
    }
    rest = {tile: label for tile, label in classes.items() if tile not in barcodes}
    keyed = _by_keyword(rest, PATIENT_WORDS, 2) or _by_keyword(rest, SLIDE_WORDS, SEVERAL)
    names = [_parse(tile, label) for tile, label in rest.items() if tile not in keyed]
    if subsets_in_names(list(classes)):
        names = [name._replace(parts=name.parts[1:]) for name in names]
    shared = dict(_shared_parts(names, 0, "", ""))
    is_sure = all(name.has_coordinates for name in names if name.tile in shared)
    if len(set(shared.values())) < (2 if is_sure else 3) - bool(barcodes or keyed):
        shared, is_sure = {}, True
    found = barcodes | keyed | shared
    return Grouping("the file names", found, OFF) if found else None, is_sure


def subsets_in_names(tiles: list[str]) -> dict[str, str]:
    """Each tile's subset, if all names start with one, as train_1.png and testA_1.png do."""
    subsets = {}
    for tile in tiles:
        start = re.match(r"[^\W\d_]*", stem_of(tile))
        if not (subset := subset_of(start[0] if start else "")):
            return {}
        subsets[tile] = subset
    return subsets if len(set(subsets.values())) > 1 else {}


def find_by_pattern(tiles: list[str], pattern: str) -> Grouping:
    """What the pattern's groups, or else its whole match, take from each tile's path."""
    found = {
        tile: "/".join(filter(None, match.groups() or [match[0]])) if match else ""
        for tile, match in zip(tiles, map(re.compile(pattern).search, tiles), strict=True)
    }
    if missed := [tile for tile, patient in found.items() if not patient]:
        raise InputError(
            f"split.group_pattern {pattern!r} misses {len(missed)} paths:{listing(missed)}"
        )
    return Grouping("split.group_pattern", found, OFF)
