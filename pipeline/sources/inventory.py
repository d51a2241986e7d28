"""Sorts the files of a source into tiles and the rest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.sources import companions
from histocaps.pipeline.sources.containers import Entry, Source, TileError, list_tiles, read
from histocaps.pipeline.sources.survey import File, survey

ALIKE_SIZE = 16
ALIKE_LEVELS = 3  # The mean difference that another format or resolution can make at that size.


class Listing(NamedTuple):
    entries: list[Entry]
    left_out: dict[str, str]  # The image files that `data.exclude` names.
    others: list[str]  # Files that are no images.


def _alike(source: Source, one: str, other: str) -> bool:
    from histocaps.pipeline.sources.images import decode
    from histocaps.pipeline.transforms.resize import shrink_tile

    try:
        first, second = (
            shrink_tile(decode(read(source, each)), ALIKE_SIZE) for each in (one, other)
        )
    except TileError:
        return False
    return bool(abs(first.astype(float) - second).mean() < ALIKE_LEVELS)


def list_source(source: Source, exclude: Sequence[str]) -> Listing:
    entries, others = list_tiles(source)
    names = [entry.name for entry in entries]
    excluded: dict[str, str] = {}
    for glob in exclude:
        if not (matched := companions.excluded([*names, *others], glob)):
            raise InputError(
                f"data.exclude has {glob!r}, which matches no file. One is {names[0]!r}."
            )
        excluded |= dict.fromkeys(matched, f"data.exclude has {glob}")
    if not (entries := [entry for entry in entries if entry.name not in excluded]):
        raise InputError("data.exclude leaves no tile.")
    left_out = {name: excluded[name] for name in names if name in excluded}
    return Listing(entries, left_out, [name for name in others if name not in excluded])


def take_inventory(
    source: Source, entries: list[Entry], *, has_table: bool, skip: bool, memory: Path | None
) -> tuple[list[File], dict[str, str]]:
    """The tiles, and why the other entries are none. `skip` and `memory` are those of `survey`."""
    left_out = companions.by_name([entry.name for entry in entries])
    files = survey(source, [entry for entry in entries if entry.name not in left_out], memory, skip)
    left_out |= companions.masks_by_look(files)
    files = [file for file in files if file.tile not in left_out]
    left_out |= companions.doubles(files, has_table, partial(_alike, source))
    return [file for file in files if file.tile not in left_out], left_out
