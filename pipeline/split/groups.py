"""Joins groups of tiles, and measures how far a split keeps them apart."""

from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import fmean


def renumber(values: Sequence[Hashable]) -> list[int]:
    """Each value's number, by first appearance."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


def join(*groupings: Sequence[Hashable]) -> list[int]:
    """The finest groups that keep together whatever any of `groupings` does.

    An empty string or None joins a tile to nothing.
    """
    parents = list(range(len(groupings[0])))

    def root(tile: int) -> int:
        while parents[tile] != tile:
            parents[tile] = tile = parents[parents[tile]]
        return tile

    for grouping in groupings:
        firsts: dict[Hashable, int] = {}
        for tile, name in enumerate(grouping):
            if name not in ("", None):
                parents[root(tile)] = root(firsts.setdefault(name, tile))
    return renumber(list(map(root, range(len(parents)))))


def crossing(groups: Sequence[Hashable], values: Sequence[Hashable]) -> set[Hashable]:
    """The groups whose tiles do not all have one value."""
    seen = Counter(group for group, _ in set(zip(groups, values, strict=True)))
    return {group for group, count in seen.items() if count > 1}


def leak(groups: Sequence[Hashable], subsets: Sequence[str]) -> float:
    """The share of test tiles whose group also has a tile in train or val; 0 if there are none."""
    tiles = list(zip(groups, subsets, strict=True))
    seen = {group for group, subset in tiles if subset != "test"}
    return fmean([group in seen for group, subset in tiles if subset == "test"] or [0])


def scarce_classes(groups: Sequence[Hashable], labels: Sequence[str], least: int) -> list[str]:
    """A line for each class that lies in fewer than `least` groups."""
    spread = Counter(label for _, label in set(zip(groups, labels, strict=True)))
    return sorted(f"{label}: {count}" for label, count in spread.items() if count < least)
