"""List the source with checksums, label it, and choose the working size.

This runs on every `dvc repro`, so it imports nothing heavy. Its outputs hold no absolute path
or time: while they stay the same, no other stage runs.
"""

from __future__ import annotations

from collections import Counter
from itertools import combinations
from typing import TYPE_CHECKING

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import fingerprint, replacing, write_json
from histocaps.pipeline.labels.account import as_text, give_account
from histocaps.pipeline.labels.reading import Label, Reading, join_groups
from histocaps.pipeline.labels.words import Grouping
from histocaps.pipeline.params import Data, Naming
from histocaps.pipeline.questions import Answer, Question
from histocaps.pipeline.sources.contents import Contents, read_contents, readable_by_class
from histocaps.pipeline.sources.locate import DEMO, locate
from histocaps.pipeline.sources.scale import Scale, Size, pixel_rules, usual_size, working_size
from histocaps.pipeline.sources.survey import File
from histocaps.pipeline.split.groups import scarce_classes
from histocaps.pipeline.tables import read_rows, write_table

if TYPE_CHECKING:
    from histocaps.pipeline.slides.source import SlideSource

SLIDE_TILE = 256


def _check_groups(reading: Reading) -> None:
    """Stop before any store is built if a class lies on only one slide."""
    tiles, labels = [each.tile for each in reading.labels], [each.label for each in reading.labels]

    def scarce(groupings: list[Grouping]) -> list[str]:
        return scarce_classes(join_groups(tiles, groupings), labels, 2)

    if not (few := scarce_classes([each.group or each.tile for each in reading.labels], labels, 2)):
        return
    answers: list[Answer] = []
    doubtful = [each for each in reading.groupings if each.off]
    for count in range(1, len(doubtful) + 1):
        for dropped in combinations(doubtful, count):
            if len(scarce([each for each in reading.groupings if each not in dropped])) < len(few):
                settings = {key: value for each in dropped for key, value in each.off.items()}
                sources = " and ".join(each.source for each in dropped)
                answers.append((settings, f"no patients or slides are taken from {sources}"))
        if answers:
            break
    if answers or len(doubtful) < len(reading.groupings):
        evidence = (
            "these classes lie in one patient or slide, so they cannot be both trained on and "
            f"tested on new ones:{listing(few)}\n{as_text(give_account(reading, {}, []))}\n"
            "Add slides, or drop such a class with data.exclude, unless this reading is wrong."
        )
        raise Question(evidence, answers) if answers else InputError(evidence)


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


def _write_slides(slides: SlideSource | None) -> None:
    pictures = slides.pictures if slides else {}
    for path in paths.SLIDES.glob("*.jpg"):
        if path.name not in pictures:
            path.unlink()
    for name, content in pictures.items():
        if not (paths.SLIDES / name).exists():  # Its name is its checksum.
            with replacing(paths.SLIDES / name) as partial:
                partial.write_bytes(content)
    write_json(paths.SLIDE_INDEX, slides.slides if slides else {})


def _scale(found: Contents, readable: dict[str, list[File]], data: Data, size: Size) -> Scale:
    """Tiles of one scale keep their field of view when they are resized, but not when cropped."""
    native = size if data.fit == "crop" else usual_size(readable)
    mpp = found.slides.mpp if found.slides else data.mpp
    return Scale(
        mpp=mpp and mpp * native[1] / size[1],
        tile_um=[mpp * each for each in native] if mpp else None,
        native_size=list(native),
        colour_profile="ignored",
    )


def run(data: Data, naming: Naming, keep: str | None, by_group: bool) -> None:
    source = locate(data.source)
    memory = paths.resolve(paths.WORK / f"scan-{fingerprint(str(source.path), File._fields)}")
    side = data.size or SLIDE_TILE
    found = read_contents(source, data, data, naming.group_pattern, (side, side), memory)
    files, reading, left_out, _, slides = found
    labels = reading.labels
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
    account += found.account()
    say(as_text(account))

    rows = ((file.tile, file.checksum, file.problem) for file in files)
    write_table(paths.FILES, ("tile", "checksum", "problem"), rows)
    write_table(
        paths.LABELS,
        (*Label._fields, "kept"),
        ((*each, old) for each, old in zip(labels, kept, strict=True)),
    )
    write_json(paths.PIXELS, {"size": [height, width], **rules}, indent=None)
    write_json(paths.SCALE, _scale(found, readable, data, (height, width)))
    _write_slides(slides)
    sources = [each.source for each in reading.groupings]
    write_json(paths.ORIGIN, {"synthetic": data.source == DEMO, "patients": sources})
    write_json(
        paths.READING,
        {
            "account": account,
            "cutting": found.cutting(),
            "left_out": dict(sorted(left_out.items())),
        },
    )
