"""Joins groups, and shares them out among subsets so that every class keeps its proportion."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from histocaps.pipeline.errors import InputError, listing

Integers = NDArray[np.intp]
FEW_GROUPS = 200  # With fewer, one pass can be lopsided, so the best of several is kept.
ATTEMPTS = 16


class TooFewGroupsError(InputError):
    """The groups cannot give every subset every class."""


def number(values: Sequence[Hashable]) -> Integers:
    """Each value's number, by first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.intp)


def join(*groupings: Sequence[Hashable]) -> Integers:
    """The finest groups that keep together whatever any of `groupings` does."""
    count = len(groupings[0])
    firsts = []
    for grouping in groupings:
        numbers = number(grouping)
        firsts.append(np.unique(numbers, return_index=True)[1][numbers])
    ends = (np.tile(np.arange(count), len(groupings)), np.concatenate(firsts))
    graph = coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    return number(connected_components(graph, directed=False)[1].tolist())


def join_patients(
    fields: Sequence[Hashable], patients: Mapping[str, Sequence[str]]
) -> tuple[Integers, str]:
    """Fields of view joined with each source's patient names, in any case, and that in words."""
    folded = ([name.casefold() for name in names] for names in patients.values())
    meaning = "fields of view" + "".join(f", and groups from {source}" for source in patients)
    return join(fields, *folded), meaning


def stratified_group_split(
    groups: Sequence[int], labels: Sequence[str], shares: Mapping[str, float], seed: int
) -> list[str]:
    """Each tile's subset, with whole groups kept together and every class in every subset.

    A group may span classes. `shares` are the subsets' fractions of each class's tiles.
    """
    by_group: dict[int, Counter[str]] = defaultdict(Counter)
    for group, label in zip(groups, labels, strict=True):
        by_group[group][label] += 1
    names = sorted(by_group)
    contents = [by_group[name] for name in names]
    spread = Counter(label for content in contents for label in content)
    needs = f"{len(shares)} subsets ({', '.join(shares)})"
    if few := [f"{label}: {count}" for label, count in spread.items() if count < len(shares)]:
        raise TooFewGroupsError(
            f"these classes have too few groups for {needs}:{listing(sorted(few))}"
        )

    random = np.random.default_rng(seed)
    best: tuple[float, list[int]] | None = None
    for _ in range(ATTEMPTS):
        order = random.permutation(len(contents)).tolist()
        dealt = _Assignment(contents, Counter(labels), list(shares.values()), order)
        if dealt.fill_gaps() and (best is None or dealt.imbalance() < best[0]):
            best = dealt.imbalance(), dealt.places
        if best and len(contents) > FEW_GROUPS:
            break
    if best is None:
        raise TooFewGroupsError(f"there are too few groups to put every class in each of {needs}.")
    subsets = list(shares)
    place = dict(zip(names, best[1], strict=True))
    return [subsets[place[group]] for group in groups]


class _Assignment:
    """Groups dealt in `order`, each to the subset where it adds least to `imbalance`."""

    def __init__(
        self,
        contents: list[Counter[str]],
        totals: Counter[str],
        shares: list[float],
        order: list[int],
    ) -> None:
        self.contents, self.totals, self.shares, self.order = contents, totals, shares, order
        self.held: list[Counter[str]] = [Counter() for _ in shares]
        self.places = [0] * len(contents)
        for group in order:
            costs = [self._cost(group, subset) for subset in range(len(shares))]
            self.places[group] = costs.index(min(costs))
            self.held[self.places[group]].update(contents[group])

    def _cost(self, group: int, subset: int) -> float:
        held = self.held[subset]
        growth = (
            count * (2 * held[label] + count) / self.totals[label] ** 2
            for label, count in self.contents[group].items()
        )
        return sum(growth) / self.shares[subset]

    def imbalance(self) -> float:
        """The chi-squared distance of each class's fractions from the shares, summed."""
        return sum(
            (held[label] / total - share) ** 2 / share
            for held, share in zip(self.held, self.shares, strict=True)
            for label, total in self.totals.items()
        )

    def _can_spare(self, group: int) -> bool:
        held = self.held[self.places[group]]
        return all(held[label] > count for label, count in self.contents[group].items())

    def fill_gaps(self) -> bool:
        """Move a small group to each subset that lacks a class. False if that is impossible."""
        for subset, held in enumerate(self.held):
            for label in sorted(self.totals):
                if held[label]:
                    continue
                spare = [g for g in self.order if label in self.contents[g] and self._can_spare(g)]
                if not spare:
                    return False
                group = min(spare, key=lambda group: self.contents[group].total())
                self.held[self.places[group]].subtract(self.contents[group])
                held.update(self.contents[group])
                self.places[group] = subset
        return True


def crossing(groups: Sequence[Hashable], values: Sequence[Hashable]) -> set[Hashable]:
    """The groups whose tiles do not all have one value."""
    seen = Counter(group for group, _ in set(zip(groups, values, strict=True)))
    return {group for group, count in seen.items() if count > 1}


def leak(groups: Sequence[Hashable], subsets: Sequence[str]) -> float:
    """The share of test tiles whose group also has a tile in train or val."""
    tiles = list(zip(groups, subsets, strict=True))
    seen = {group for group, subset in tiles if subset != "test"}
    return float(np.mean([group in seen for group, subset in tiles if subset == "test"]))
