"""Join copies with the known patients and slides, and assign each tile to train, val or test."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import fingerprint, numeric_fingerprint, read_json, write_json
from histocaps.pipeline.params import Split
from histocaps.pipeline.split import claims
from histocaps.pipeline.split.assignment import TooFewGroupsError
from histocaps.pipeline.split.choice import WITHHELD, cautions, choose_split
from histocaps.pipeline.split.groups import crossing, join, leak
from histocaps.pipeline.tables import read_rows, write_table


def _conflicts(tiles: list[str], labels: list[str], fields: list[str]) -> list[list[list[str]]]:
    """For each field of view whose copies disagree, one [tile, label] for each label."""
    mixed = crossing(fields, labels)
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for tile, label, field in zip(tiles, labels, fields, strict=True):
        if field in mixed:
            examples[field].setdefault(label, tile)
    return [[[tile, label] for label, tile in each.items()] for each in examples.values()]


def lasting_names(
    groups: Sequence[int], named: Sequence[str], files: Sequence[tuple[str, str]]
) -> list[str]:
    """A name for each tile's group that added or moved tiles seldom change.

    It is the patient's, or else the (file name, checksum) that comes first in counting order.
    """
    firsts: dict[int, tuple[bool, int, str]] = {}
    for group, patient, (name, key) in zip(groups, named, files, strict=True):
        own = (False, len(patient), patient) if patient else (True, len(name), f"{name} {key}")
        firsts[group] = min(own, firsts.get(group, own))
    # Equal blank files in several folders are separate groups under one name.
    seen: Counter[str] = Counter()
    names = {}
    for group, (*_, name) in firsts.items():
        names[group] = f"{name} {seen[name]}"
        seen[name] += 1
    return [names[group] for group in groups]


def run(split: Split) -> None:
    accepted, origin = read_rows(paths.TILES), read_json(paths.ORIGIN)
    field_of, key_of = dict(read_rows(paths.COPIES)), dict(accepted)
    rows = [row for row in read_rows(paths.LABELS) if row[0] in field_of]
    if len({row[1] for row in rows}) < 2:
        raise InputError("fewer than two classes have a readable tile.")
    tiles, labels, patients, given, named, identifiers, kept = map(list, zip(*rows, strict=True))
    fields = [field_of[tile] for tile in tiles]
    groups, meaning = join(fields, named), claims.meaning_of_groups(origin["patients"])
    files = [(tile.rpartition("/")[2], key_of[tile]) for tile in tiles]
    alone = lasting_names(range(len(tiles)), [""] * len(tiles), files)
    try:
        choice = choose_split(
            alone, lasting_names(groups, named, files), labels, given, kept, split
        )
    except TooFewGroupsError as error:
        advice = "Add data, or check the scan's reading of patients and slides."
        raise InputError(f"{error}\nGroups are {meaning}. {advice}") from error

    columns = zip(tiles, labels, groups, choice.subsets, fields, patients, strict=True)
    used = [row for row in columns if row[3] != WITHHELD]
    used_tiles, used_labels, groups, subsets, used_fields, patients = map(
        list, zip(*used, strict=True)
    )
    kept_apart = "tiles" if crossing(used_fields, subsets) else claims.FIELDS
    summary = {
        "by": split.by,
        "how": choice.how,
        "cautions": cautions(choice, labels, split),
        "groups": meaning,
        "kept_apart": kept_apart if crossing(groups, subsets) else meaning,
        "searched": claims.SEARCHED_IN_FULL,
        "unknown": claims.unknown(named.count(""), len(named)),
        "leak": leak(used_fields, subsets),
        "group_leak": leak(groups, subsets),
        "synthetic": origin["synthetic"],
        "content": fingerprint(accepted),
        "fingerprint": numeric_fingerprint(accepted, used_tiles, used_labels, subsets),
        "unlabelled": sorted(set(field_of) - set(tiles)),
        "withheld": sorted(set(tiles) - set(used_tiles)),
        "seen_patients": sorted(
            {
                name
                for names, subset in zip(identifiers, choice.subsets, strict=True)
                if subset in ("train", "val")
                for name in names.split()
            }
        ),
        "conflicts": _conflicts(tiles, labels, fields),
    }
    write_table(paths.SPLIT, ("tile", "label", "group", "subset"), (row[:4] for row in used))
    known = zip(used_tiles, patients, strict=True)
    write_table(paths.PATIENTS, ("tile", "patient"), (row for row in known if row[1]))
    write_json(paths.SPLIT_SUMMARY, summary)

    sizes = ", ".join(f"{count} {subset}" for subset, count in Counter(subsets).most_common())
    say(f"{choice.how} {len(set(groups))} groups; tiles: {sizes}.")
    say(f"Kept apart: {summary['kept_apart']}. Searched for: {summary['searched']}.")
    if summary["leak"]:
        say(f"{summary['leak']:.1%} of test tiles have a known copy in train or val.")
    if summary["group_leak"] > summary["leak"]:
        say(f"{summary['group_leak']:.1%} of test tiles share a group with train or val.")
    say("\n".join([summary["unknown"], *summary["cautions"]]))
    if conflicts := summary["conflicts"]:
        lines = (" = ".join(f"{tile} ({label})" for tile, label in each) for each in conflicts)
        say(f"Warning: {len(conflicts)} fields have copies with different labels:{listing(lines)}")
