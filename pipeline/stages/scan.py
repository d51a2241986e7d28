"""List the source with checksums, label it, and choose the working size.

This runs on every `dvc repro`, so it imports nothing heavy. Its outputs hold no absolute path
or time: while they stay the same, no other stage runs.
"""

from collections import Counter, defaultdict
from itertools import combinations

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import fingerprint, write_json
from histocaps.pipeline.labels.account import as_text, give_account
from histocaps.pipeline.labels.reading import Label, Reading, join_groups, label_tiles
from histocaps.pipeline.labels.words import Grouping
from histocaps.pipeline.params import Data, Naming
from histocaps.pipeline.questions import Answer, Question
from histocaps.pipeline.sources.inventory import take_inventory
from histocaps.pipeline.sources.locate import DEMO, locate
from histocaps.pipeline.sources.scale import pixel_rules, working_size
from histocaps.pipeline.sources.survey import File
from histocaps.pipeline.split.groups import scarce_classes
from histocaps.pipeline.tables import read_rows, write_table


def _check_groups(reading: Reading) -> None:
    """Stop before any store is built if a class lies on only one slide."""
    tiles, labels = [each.tile for each in reading.labels], [each.label for each in reading.labels]

    def scarce(groupings: list[Grouping]) -> list[str]:
        return scarce_classes(join_groups(tiles, groupings), labels, 2)

    if not (few := scarce_classes([each.group or each.tile for each in reading.labels], labels, 2)):
        return
    answers: list[Answer] = []
    for count in range(1, len(reading.groupings) + 1):
        for dropped in combinations(reading.groupings, count):
            if len(scarce([each for each in reading.groupings if each not in dropped])) < len(few):
                settings = {key: value for each in dropped for key, value in each.off.items()}
                sources = " and ".join(each.source for each in dropped)
                answers.append((settings, f"no patients or slides are taken from {sources}"))
        if answers:
            account = as_text(give_account(reading, {}, []))
            raise Question(
                "these classes lie in one patient or slide, so they cannot be both trained on and "
                f"tested on new ones:{listing(few)}\n{account}\n"
                "Add slides, or drop such a class with data.exclude, unless this reading is wrong.",
                answers,
            )


def _kept_subsets(path: str | None, tiles: list[str]) -> list[str]:
    if path is None:
        return [""] * len(tiles)
    try:
        kept = dict(read_rows(paths.resolve(path), "tile", "subset"))
    except InputError:
        raise InputError(f"split.keep is {path}, which is missing or is no split.csv.") from None
    if not set(kept.values()) <= {"train", "val", "test"} or kept.keys().isdisjoint(tiles):
        raise InputError(
            f"split.keep is {path}, which puts none of these tiles in train, val or test."
        )
    return [kept.get(tile, "") for tile in tiles]


def readable_by_class(files: list[File], labels: list[Label]) -> dict[str, list[File]]:
    classes, found = {each.tile: each.label for each in labels}, defaultdict(list)
    for file in files:
        if file.tile in classes and not file.problem:
            found[classes[file.tile]].append(file)
    if not found:
        reasons = (f"{file.tile}: {file.problem}" for file in files if file.problem)
        raise InputError(f"no labelled file can be read:{listing(reasons)}")
    return found


def run(data: Data, naming: Naming, keep: str | None, by_group: bool) -> None:
    source = locate(data.source)
    memory = paths.resolve(paths.WORK / f"scan-{fingerprint(str(source.path), File._fields)}.json")
    files, left_out, others = take_inventory(
        source,
        data.exclude,
        has_table=bool(data.labels),
        skip=data.on_error == "skip",
        memory=memory,
    )
    table = paths.resolve(data.labels) if data.labels else None
    reading = label_tiles(
        [file.tile for file in files], list(left_out), data, naming.group_pattern, table
    )
    labels, left_out = reading.labels, left_out | reading.unlabelled
    files = [file for file in files if file.tile not in left_out]
    classes = Counter(each.label for each in labels)
    if len(classes) < 2:
        raise InputError(
            f"every tile has the class {''.join(classes)!r}, and a classifier needs two or more. "
            "Point data.source at the folder above the class folders, or give data.labels."
        )
    if by_group:
        _check_groups(reading)
    kept = _kept_subsets(keep, [each.tile for each in labels])
    readable = readable_by_class(files, labels)
    (height, width), rules = working_size(readable, data), pixel_rules(readable, data)

    kind = "synthetic demo tiles" if data.source == DEMO else "tiles"
    counts = [f"{name}: {count}" for name, count in sorted(classes.items())]
    account = [
        (f"{len(labels)} {kind} in {len(classes)} classes, at {width} x {height} px:", counts)
    ]
    if odd := sum(
        (file.height, file.width) != (height, width) for each in readable.values() for file in each
    ):
        how = "cropped, or enlarged if smaller" if rules["fit"] == "crop" else "resampled"
        account.append((f"{odd} tiles have another size, and are {how}.", []))
    account += give_account(reading, left_out, others)
    say(as_text(account))

    rows = ((file.tile, file.checksum, file.problem) for file in files)
    write_table(paths.FILES, ("tile", "checksum", "problem"), rows)
    write_table(
        paths.LABELS,
        (*Label._fields, "kept"),
        ((*each, old) for each, old in zip(labels, kept, strict=True)),
    )
    write_json(paths.PIXELS, {"size": [height, width], **rules}, indent=None)
    sources = [each.source for each in reading.groupings]
    write_json(paths.ORIGIN, {"synthetic": data.source == DEMO, "patients": sources})
    write_json(paths.READING, {"account": account, "left_out": dict(sorted(left_out.items()))})
