"""Takes each tile's label, patient and given subset from a user's table."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.labels import columns as roles
from histocaps.pipeline.labels.matching import TileFinder, slide_key, tiles_by_slide
from histocaps.pipeline.labels.sheet import Sheet, read_sheet
from histocaps.pipeline.labels.words import Grouping, are_identifiers, same_identifier, words
from histocaps.pipeline.params import Labelling
from histocaps.pipeline.questions import Question
from histocaps.pipeline.sources.containers import is_tile

SAMPLE = 200  # Rows that show what a column names.


@dataclass(frozen=True)
class Table:
    classes: dict[str, str]  # By tile, as are the subsets.
    subsets: dict[str, str]
    groupings: list[Grouping]  # The widest unit first.
    problems: list[str]  # Rows that name nothing in the source.
    unused: list[str]


def _is_header(cells: list[str], settings: Labelling, has_labels: bool) -> bool:
    def has(named: str | None, is_usual: Callable[[str], object]) -> bool:
        plain = list(map(roles.plain, cells))
        return roles.plain(named) in plain if named else any(map(is_usual, cells))

    return has(
        settings.tile_column,
        lambda each: roles.TILE.fullmatch(roles.plain(each)) or roles.names_groups(each),
    ) and (
        not has_labels
        or has(settings.label_column, lambda each: roles.LABEL_WORDS & set(words(each)))
    )


def _choose_key(columns: roles.Columns, finder: TileFinder, named: str | None) -> tuple[str, bool]:
    """The column that says which tiles a row is about, and whether it names slides or folders."""

    def as_tiles(heading: str) -> float:
        """About how many tiles the column names."""
        sample = columns[heading][:: max(1, len(columns[heading]) // SAMPLE)]
        found = {tuple(each) for each in map(finder.find, sample) if each}
        count = sum(map(len, found)) if heading in headed else len(found)
        return count / max(len(sample), 1) * len(columns[heading])

    headed = (
        [named] if named else [each for each in columns if roles.TILE.fullmatch(roles.plain(each))]
    )

    def doubt(heading: str) -> tuple[bool, bool]:
        return heading not in headed, not any(map(is_tile, columns[heading][:SAMPLE]))

    best = max(headed, key=as_tiles, default=None)
    if best and as_tiles(best) > len(finder.tiles) / 2 and not doubt(best)[1]:
        return best, False
    counts: dict[tuple[str, bool], float] = {}
    for heading in [named] if named else sorted(columns, key=doubt):
        values = columns[heading]
        if roles.LABEL.fullmatch(roles.plain(heading)) and not named:
            continue
        counts[heading, False] = as_tiles(heading)
        is_file = counts[heading, False] and not doubt(heading)[1]
        if not is_file and 2 * len(set(values)) > len(values):
            counts[heading, True] = sum(map(len, tiles_by_slide(finder.tiles, values).values()))
    if not counts:
        raise InputError("it has no column of tiles.")
    # Row numbers can match numbered files by chance, so a column headed as tiles comes first.
    if best and counts[best, False]:
        counts = {each: count for each, count in counts.items() if each[0] == best}
    return max(counts, key=lambda each: counts[each])


def _match_rows(
    sheet: Sheet,
    key: str,
    by_slide: bool,
    finder: TileFinder,
    left_out: list[str],
    facts: list[list[str]],
) -> tuple[dict[str, int], list[str]]:
    """Each tile's row, and the rows that name nothing. A tile's rows must agree in `facts`."""
    cells, missing, repeated, unclear = sheet.columns[key], [], [], []
    matched: dict[str, int] = {}
    slides = tiles_by_slide(finder.tiles, cells) if by_slide else {}
    gone = tiles_by_slide(left_out, cells) if by_slide else {}
    no_tiles = TileFinder(left_out)
    for row, (line, cell) in enumerate(zip(sheet.lines, cells, strict=True)):
        found = slides.get(slide_key(cell), []) if by_slide else finder.find(cell)
        where = f"line {line}: {cell}"
        if not found:
            fault = "is not in the source" if is_tile(cell) else "matches no image file"
            if not (slide_key(cell) in gone if by_slide else no_tiles.find(cell)):
                missing.append(f"{where} {fault}")
        elif len(found) > 1 and not by_slide:
            unclear.append(f"{where} could be {' or '.join(found[:3])}; add its folder")
        elif (first := matched.setdefault(found[0], row)) == row:
            matched |= dict.fromkeys(found, row)
        elif any(each[first] != each[row] for each in facts):
            unclear.append(f"{where} is also on line {sheet.lines[first]}, with other values")
        else:
            repeated.append(f"{where} repeats line {sheet.lines[first]}")
    if unclear:
        raise InputError(f"the label table is ambiguous:{listing(unclear)}")
    if repeated:
        say(f"The table has {len(repeated)} rows twice, alike:{listing(repeated)}")
    return matched, missing


def _read(
    path: Path, tiles: list[str], left_out: list[str], settings: Labelling, has_labels: bool
) -> Table:
    finder = TileFinder(tiles)

    def is_known(cell: str) -> bool:
        return bool(
            finder.find(cell) or tiles_by_slide(tiles[:: max(1, len(tiles) // 5000)], [cell])
        )

    sheet = read_sheet(path, lambda cells: _is_header(cells, settings, has_labels), is_known)
    ignored = [
        roles.find(sheet.columns, "ignore_columns", each) for each in settings.ignore_columns
    ]
    free = {heading: values for heading, values in sheet.columns.items() if heading not in ignored}
    tile, label, group = (
        roles.find(free, f"{role}_column", getattr(settings, f"{role}_column"))
        for role in ("tile", "label", "group")
    )
    key, by_slide = _choose_key(
        {name: each for name, each in free.items() if name != label}, finder, tile
    )
    cells = free.pop(key)
    subsets = [""] * len(cells)
    if split := roles.choose_split(
        {name: each for name, each in free.items() if name != label}, settings
    ):
        values = free.pop(split)
        subsets = (
            subsets
            if settings.test_set == "none"
            else roles.read_split(split, values, settings.test_set)
        )
    groups = {
        heading: free.pop(heading)
        for heading in list(free)
        if heading == group or (heading != label and roles.names_groups(heading))
    }
    if (by_slide and are_identifiers(set(cells))) or roles.names_groups(key) or key == group:
        groups[key] = cells
    labels, used = roles.choose_labels(free, label) if has_labels else ([""] * len(cells), [])
    unused = {heading: values for heading, values in free.items() if heading not in used}
    identifiers = [list(map(same_identifier, each)) for each in groups.values()]
    roles.check_unused(unused, labels, identifiers, settings)

    rows, problems = _match_rows(
        sheet, key, by_slide, finder, left_out, [labels, subsets, *identifiers]
    )

    def by_tile(values: list[str]) -> dict[str, str]:
        return {tile: values[row] for tile, row in rows.items() if values[row]}

    groupings = [
        Grouping(
            f"the table's {heading} column",
            by_tile(groups[heading]),
            {"data.group_column": None}
            if heading == group
            else {"data.ignore_columns": [*settings.ignore_columns, heading]},
        )
        for heading in sorted(
            groups, key=lambda each: (each != group, not roles.PATIENT.fullmatch(roles.plain(each)))
        )
        if any(groups[heading])
    ]
    return Table(
        by_tile(labels), by_tile(subsets), groupings, problems, [*unused, *filter(None, ignored)]
    )


def read_labels(
    path: Path, tiles: list[str], left_out: list[str], settings: Labelling, has_labels: bool
) -> Table:
    """Rows about the `left_out` files are passed over."""
    if not path.is_file():
        raise InputError(f"the label table {path} does not exist.")
    try:
        return _read(path, tiles, left_out, settings, has_labels)
    except Question as question:
        raise Question(f"{path}: {question.evidence}", question.answers) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
