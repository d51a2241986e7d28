"""Join copies with the user's own groups, and assign each tile to train, val or test."""

from collections import Counter, defaultdict

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import fingerprint, numeric_fingerprint, read_json, write_json
from histocaps.pipeline.labels.reading import patients_by_pattern
from histocaps.pipeline.params import Split
from histocaps.pipeline.split.groups import (
    TooFewGroupsError,
    crossing,
    join_patients,
    leak,
    stratified_group_split,
)
from histocaps.pipeline.tables import read_rows, write_table


def _shares(split: Split) -> dict[str, float]:
    shares = {"train": 1 - split.val - split.test, "val": split.val, "test": split.test}
    return {subset: share for subset, share in shares.items() if share}


def _keep_folders(own: list[str], groups: list[int], labels: list[str], split: Split) -> list[str]:
    """The source's own split. A subset that it lacks is taken from its train folder, by group."""
    subsets = [subset if subset in _shares(split) else "train" for subset in own]
    train = [row for row, subset in enumerate(subsets) if subset == "train"]
    if untrained := set(labels) - {labels[row] for row in train}:
        raise InputError(
            f"these classes have no tile in the train folder:{listing(sorted(untrained))}"
        )
    lacking = {name: share for name, share in _shares(split).items() if name not in subsets}
    if lacking:
        shares = {"train": 1 - sum(lacking.values()), **lacking}
        carved = stratified_group_split(
            [groups[r] for r in train], [labels[r] for r in train], shares, split.seed
        )
        for row, subset in zip(train, carved, strict=True):
            subsets[row] = subset
    return subsets


def assign(
    groups: list[int], labels: list[str], own: list[str], split: Split
) -> tuple[list[str], str]:
    """Each tile's subset, and a sentence on how they were chosen."""
    if split.by == "tile":
        subsets = stratified_group_split(range(len(labels)), labels, _shares(split), split.seed)
        return subsets, "Tiles were split at random, whatever their group."
    has_own = all(own) and "train" in own and len(set(own)) > 1
    crossed = len(crossing(groups, own)) if has_own else 0
    if split.by == "folder" and not has_own:
        raise InputError(
            "split.by is folder, but the tiles are not all in train, val or test folders."
        )
    if has_own and (split.by == "folder" or not crossed):
        how = f"The source's own split was kept; {crossed} groups cross it."
        return _keep_folders(own, groups, labels, split), how
    how = "Whole groups were split at random."
    if crossed:
        how = f"{crossed} groups cross the source's own split, so it was made afresh by group."
    return stratified_group_split(groups, labels, _shares(split), split.seed), how


def _conflicts(tiles: list[str], labels: list[str], fields: list[str]) -> list[list[list[str]]]:
    """For each field of view whose copies disagree, one [tile, label] for each label."""
    mixed = crossing(fields, labels)
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for tile, label, field in zip(tiles, labels, fields, strict=True):
        if field in mixed:
            examples[field].setdefault(label, tile)
    return [[[tile, label] for label, tile in each.items()] for each in examples.values()]


def run(split: Split) -> None:
    accepted, origin = read_rows(paths.TILES), read_json(paths.ORIGIN)
    field_of = dict(read_rows(paths.COPIES))
    rows = [row for row in read_rows(paths.LABELS) if row[0] in field_of]
    if len({row[1] for row in rows}) < 2:
        raise InputError("fewer than two classes have a readable tile.")
    tiles, labels, patients, own = map(list, zip(*rows, strict=True))
    fields = [field_of[tile] for tile in tiles]

    named = {source: patients for source in origin["patients"]}
    if split.group_pattern:
        named["split.group_pattern"] = patients_by_pattern(tiles, split.group_pattern)
    joined, meaning = join_patients(fields, named)
    groups = joined.tolist()
    try:
        subsets, how = assign(groups, labels, own, split)
    except TooFewGroupsError as error:
        advice = "Add data, set split.val=0, or check data.group_level and split.group_pattern."
        raise InputError(f"{error}\nGroups are {meaning}. {advice}") from error

    kept_apart = "tiles" if crossing(fields, subsets) else "fields of view"
    summary = {
        "by": split.by,
        "how": how,
        "groups": meaning,
        "kept_apart": kept_apart if crossing(groups, subsets) else meaning,
        "leak": leak(fields, subsets),
        "group_leak": leak(groups, subsets),
        "synthetic": origin["synthetic"],
        "content": fingerprint(accepted),
        "fingerprint": numeric_fingerprint(accepted, tiles, labels, subsets),
        "unlabelled": sorted(set(field_of) - set(tiles)),
        "conflicts": _conflicts(tiles, labels, fields),
    }
    rows_out = zip(tiles, labels, groups, subsets, strict=True)
    write_table(paths.SPLIT, ("tile", "label", "group", "subset"), rows_out)
    known = zip(tiles, next(iter(named.values())), strict=True) if named else ()
    write_table(paths.PATIENTS, ("tile", "patient"), known)
    write_json(paths.SPLIT_SUMMARY, summary)

    sizes = ", ".join(f"{count} {subset}" for subset, count in Counter(subsets).most_common())
    say(f"{how} {len(set(groups))} groups; tiles: {sizes}.")
    say(f"Kept apart: {summary['kept_apart']}.")
    say(f"{summary['leak']:.1%} of test tiles have a known copy in train or val.")
    if conflicts := summary["conflicts"]:
        lines = (" = ".join(f"{tile} ({label})" for tile, label in each) for each in conflicts)
        say(f"Warning: {len(conflicts)} fields have copies with different labels:{listing(lines)}")
