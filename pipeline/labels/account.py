"""The scan's account of how it read a source, which the terminal shows and the report repeats."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from histocaps.pipeline.errors import listing
from histocaps.pipeline.labels.reading import Reading
from histocaps.pipeline.labels.words import examples, same_identifier

Account = list[tuple[str, list[str]]]  # Sentences, each with the lines under it.

SHOWN = 3


def _groups(reading: Reading) -> Account:
    account = []
    for grouping in reading.groupings:
        members = defaultdict(list)
        for label in reading.labels:
            if name := grouping.names.get(label.tile):
                members[same_identifier(name)].append(label.tile)
        lines = [
            f"{grouping.names[tiles[0]]}: {len(tiles)} tiles, such as {tiles[0]}"
            for tiles in list(members.values())[:SHOWN]
        ]
        account.append((f"{len(members)} patients or slides, from {grouping.source}:", lines))
    if not account:
        return [("No patients or slides were found in folders, file names or a table.", [])]
    if unnamed := [each.tile for each in reading.labels if not each.group]:
        account.append(
            (f"{len(unnamed)} tiles have no patient or slide:", [examples(unnamed, SHOWN)])
        )
    return account


def give_account(reading: Reading, left_out: Mapping[str, str], others: list[str]) -> Account:
    """All but the classes. `left_out` has a reason for each image file that is not used."""
    account = _groups(reading)
    if given := Counter(each.subset for each in reading.labels if each.subset):
        sizes = ", ".join(f"{count} {subset}" for subset, count in given.most_common())
        account.append((f"The source has its own split: {sizes}.", []))
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    if lines := [
        f"{len(names)} x {why}: {examples(names, SHOWN)}"
        for why, names in sorted(by_reason.items())
    ]:
        account.append((f"Left out {len(left_out)} image files:", lines))
    if reading.problems:
        account.append(("Left out, as tiles and labels do not match:", reading.problems))
    if reading.unused_columns:
        account.append(
            ("Columns of the table that are not used:", [", ".join(reading.unused_columns)])
        )
    if others:
        kinds = {PurePosixPath(name).suffix.lower() or "no extension" for name in others}
        account.append((f"Ignored {len(others)} files that are no images:", [examples(kinds, 10)]))
    return account


def as_text(account: Account) -> str:
    return "\n".join(sentence + listing(lines) for sentence, lines in account)
