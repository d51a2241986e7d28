"""Chooses between an earlier split, the source's own, and a new one; and says what it did."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.params import Split
from histocaps.pipeline.split.assignment import stratified_group_split
from histocaps.pipeline.split.groups import crossing

WITHHELD = ""  # In place of a subset, for a tile that would leak into a given test set.
MOST_WITHHELD = 0.25  # Of the tiles outside the test set. Past that, the given split is no use.
BADLY = 0.12  # A subset misses its share badly if it is off by this much, or has under half of it.


class Choice(NamedTuple):
    subsets: list[str]
    how: str
    made: dict[str, float]  # The shares that were aimed at, for the subsets that were drawn here.


def shares_of(split: Split) -> dict[str, float]:
    if not split.test:
        return {"train": 1.0}
    shares = {"train": 1 - split.val - split.test, "val": split.val, "test": split.test}
    return {subset: share for subset, share in shares.items() if share}


def _complete(
    given: list[str], groups: Sequence[Hashable], labels: list[str], split: Split
) -> list[str]:
    """A subset that the given split lacks is taken from its training tiles, by group."""
    subsets = [each if each in (*shares_of(split), WITHHELD) else "train" for each in given]
    train = [row for row, subset in enumerate(subsets) if subset == "train"]
    if untrained := set(labels) - {labels[row] for row in train}:
        raise InputError(f"the given split has no training tile of:{listing(sorted(untrained))}")
    if lacking := {name: share for name, share in shares_of(split).items() if name not in subsets}:
        shares = {"train": 1 - sum(lacking.values()), **lacking}
        own = [groups[row] for row in train], [labels[row] for row in train]
        for row, subset in zip(
            train, stratified_group_split(*own, shares, split.seed), strict=True
        ):
            subsets[row] = subset
    return subsets


def _without_leaks(given: list[str], groups: Sequence[Hashable]) -> list[str]:
    """The test set stays as it is. A group in train and val goes to train."""
    tested, trained = (
        {group for group, each in zip(groups, given, strict=True) if each == subset}
        for subset in ("test", "train")
    )
    return [
        each
        if each == "test"
        else WITHHELD
        if group in tested
        else "train"
        if group in trained
        else each
        for group, each in zip(groups, given, strict=True)
    ]


def _honour(
    given: list[str], groups: Sequence[Hashable], labels: list[str], split: Split
) -> Choice:
    crossed = len(crossing(groups, given))
    if split.by == "folder" or not crossed:
        how = f", though {crossed} groups cross it." if crossed else "."
        return Choice(
            _complete(given, groups, labels, split), f"The source's own split was kept{how}", {}
        )
    mended = _without_leaks(given, groups)
    withheld, outside = mended.count(WITHHELD), len(given) - given.count("test")
    trained = {label for label, each in zip(labels, mended, strict=True) if each == "train"}
    if withheld <= MOST_WITHHELD * outside and trained == set(labels):
        how = (
            f"{crossed} groups cross the source's own split. Its test set was kept; {withheld} "
            "tiles of the test set's groups were withheld from training, and groups in both train "
            "and val went to train."
        )
        return Choice(_complete(mended, groups, labels, split), how, {})
    how = (
        f"{crossed} groups cross the source's own split, too many to mend, so it was made afresh "
        "by group, and some of its test tiles are trained on. split.by=folder keeps it as it is."
    )
    return Choice(
        stratified_group_split(groups, labels, shares_of(split), split.seed), how, shares_of(split)
    )


def _keep(kept: list[str], groups: Sequence[Hashable], fresh: list[str]) -> Choice:
    sides: dict[Hashable, str] = {}
    for subset in ("train", "val", "test"):  # A new tile that joins two sides is not trained on.
        sides |= {group: subset for group, each in zip(groups, kept, strict=True) if each == subset}
    subsets = [
        old or sides.get(group, new) for old, group, new in zip(kept, groups, fresh, strict=True)
    ]
    if not {"train", "test"} <= set(subsets):
        raise InputError("split.keep leaves no tile in train, or none in test.")
    new = kept.count("")
    how = (
        f"{len(kept) - new} tiles kept their subsets from split.keep; {new} new ones went by group."
    )
    return Choice(subsets, how, {})


def choose_split(
    tiles: Sequence[Hashable],
    groups: Sequence[Hashable],
    labels: list[str],
    given: list[str],
    kept: list[str],
    split: Split,
) -> Choice:
    """`tiles` and `groups` are lasting names. `given` and `kept` are subsets, or empty strings."""
    if not split.test:
        how = "Grouped cross-validation scores every tile, and the saved model is fitted on all"
        return Choice(
            ["train"] * len(tiles), how + ", the source's own test set too" * any(given) + ".", {}
        )
    if split.by == "tile":
        subsets = stratified_group_split(tiles, labels, shares_of(split), split.seed)
        how = "Tiles were split at random, whatever their group" + " or given subset" * any(given)
        choice = Choice(subsets, f"{how}.", shares_of(split))
    elif any(given):
        choice = _honour(given, groups, labels, split)
    elif split.by == "folder":
        raise InputError(
            "split.by is folder, but the tiles are not all in train, val or test folders."
        )
    else:
        subsets = stratified_group_split(groups, labels, shares_of(split), split.seed)
        choice = Choice(subsets, "Whole groups were split at random.", shares_of(split))
    return (
        _keep(kept, tiles if split.by == "tile" else groups, choice.subsets)
        if any(kept)
        else choice
    )


def cautions(choice: Choice, labels: list[str], split: Split) -> list[str]:
    """A sentence for each way in which the split is not what was asked for."""
    found, sizes = [], Counter(choice.subsets)
    for subset, share in choice.made.items():
        actual = sizes[subset] / len(labels)
        if abs(actual - share) > BADLY or actual < share / 2:
            found.append(
                f"{subset.capitalize()} has {actual:.0%} of the tiles, and not {share:.0%}: "
                "the groups are too few or too uneven."
            )
    effects = {
        "train": "so the model cannot learn it",
        "val": "so it had no say in the kept epoch or the calibration",
        "test": "so the test figures say nothing about it",
    }
    for subset in shares_of(split):
        present = {
            label for label, each in zip(labels, choice.subsets, strict=True) if each == subset
        }
        if absent := sorted(set(labels) - present):
            found.append(
                f"{subset.capitalize()} has no tile of {', '.join(absent)}, {effects[subset]}."
            )
    return found
