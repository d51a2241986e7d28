"""The stratified group split: whole groups go to subsets, and each class keeps its proportion."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import fingerprint
from histocaps.pipeline.split.groups import scarce_classes

MANY_GROUPS = 100  # From here on, chance alone gives about the right shares.
SHARE_TOLERANCE = 0.1  # How far a stable split may stray from a share, as a part of it.
WORK = 4000  # Groups to deal in all, over the attempts at a balanced split.
MOST_ATTEMPTS = 200
OPTIONAL = "val"  # The subset that a scarce class may be missing from.


class TooFewGroupsError(InputError):
    """The groups cannot give every class to the subsets that need it."""


def _in_drawn_order(
    groups: Sequence[Hashable], labels: Sequence[str], seed: int
) -> tuple[list[Hashable], list[float], list[Counter[str]]]:
    """The groups' names, a number in [0, 1) drawn from each name, and their tiles by class."""
    by_group: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for group, label in zip(groups, labels, strict=True):
        by_group[group][label] += 1
    draws = {name: int(fingerprint(seed, name)[:12], 16) / 16**12 for name in by_group}
    names = sorted(by_group, key=lambda name: draws[name])
    return names, [draws[name] for name in names], [by_group[name] for name in names]


def _balanced_attempts(
    contents: list[Counter[str]], shares: Mapping[str, float], seed: int, most: int = MOST_ATTEMPTS
) -> list["_Assignment"]:
    random, count = np.random.default_rng(seed), max(1, min(WORK // len(contents), most))
    orders = (random.permutation(len(contents)).tolist() for _ in range(count))
    return [_Assignment(contents, shares).by_balance(order) for order in orders]


def group_folds(
    groups: Sequence[Hashable], labels: Sequence[str], count: int, seed: int
) -> list[int]:
    """Each tile's fold, from 0. Given `count` groups no fold is empty, but one may lack a class."""
    names, _, contents = _in_drawn_order(groups, labels, seed)
    # The best of many attempts would be much the same folds for every seed.
    attempts = _balanced_attempts(
        contents, {str(fold): 1 / count for fold in range(count)}, seed, 4
    )
    place = dict(zip(names, min(attempts, key=_Assignment.fault).places, strict=True))
    return [int(place[group]) for group in groups]


def stratified_group_split(
    groups: Sequence[Hashable], labels: Sequence[str], shares: Mapping[str, float], seed: int
) -> list[str]:
    """Each tile's subset. A group may span classes, and `shares` are fractions of each class.

    The result depends on the groups' names and not on their order. With many groups, each one's
    name nearly fixes its subset, so that the split hardly changes when tiles are added.
    """
    needed = [subset for subset in shares if subset != OPTIONAL]
    if few := scarce_classes(groups, labels, len(needed)):
        raise TooFewGroupsError(
            f"these classes have too few groups for {' and '.join(needed)}:{listing(few)}"
        )
    names, draws, contents = _in_drawn_order(groups, labels, seed)
    attempts = []
    if len(names) >= MANY_GROUPS and "train" in shares:
        attempts.append(_Assignment(contents, shares).by_draws(draws))
    if not attempts or attempts[0].fault()[0]:
        attempts += _balanced_attempts(contents, shares, seed)
    best = min(attempts, key=_Assignment.fault)
    if best.missing(needed[0]):
        raise TooFewGroupsError(f"there are too few groups to put every class in {needed[0]}.")
    place = dict(zip(names, best.places, strict=True))
    return [place[group] for group in groups]


class _Assignment:
    """One way to place groups, each of which is given as its tiles by class."""

    def __init__(self, contents: list[Counter[str]], shares: Mapping[str, float]) -> None:
        self.contents, self.shares = contents, shares
        self.totals: Counter[str] = Counter()
        for content in contents:
            self.totals.update(content)
        self.held: dict[str, Counter[str]] = {subset: Counter() for subset in shares}
        self.places = [""] * len(contents)

    def _put(self, group: int, subset: str) -> None:
        if self.places[group]:
            self.held[self.places[group]].subtract(self.contents[group])
        self.held[subset].update(self.contents[group])
        self.places[group] = subset

    def by_draws(self, draws: list[float]) -> "_Assignment":
        """Test takes the lowest of the sorted draws in each class, and val the highest.

        Each takes those within its share of the range, so a new group displaces no other. Only if
        that misses the share by more than the tolerance does the cut move.
        """
        strata = defaultdict(list)
        for group, content in enumerate(self.contents):
            strata[max(sorted(content), key=lambda label: content[label])].append(group)
            self._put(group, "train")
        sizes = [content.total() for content in self.contents]
        for members in strata.values():
            for subset, end, order in (("test", 0, members), ("val", 1, members[::-1])):
                share = self.shares.get(subset, 0)
                exact = share * sum(sizes[group] for group in members)
                drawn = sum(sizes[group] for group in members if abs(draws[group] - end) < share)
                room = min(max(drawn, exact * (1 - SHARE_TOLERANCE)), exact * (1 + SHARE_TOLERANCE))
                for group in order:
                    if self.places[group] == "train" and sizes[group] / 2 <= room:
                        self._put(group, subset)
                        room -= sizes[group]
        return self._fill_gaps(range(len(sizes)))

    def by_balance(self, order: list[int]) -> "_Assignment":
        """Each group in turn goes to the subset where it adds least to the imbalance."""
        for group in order:
            self._put(group, min(self.shares, key=lambda subset: self._cost(group, subset)))
        return self._fill_gaps(order)

    def _cost(self, group: int, subset: str) -> tuple[float, int]:
        held = self.held[subset]
        growth = (
            count * (2 * held[label] + count) / self.totals[label] ** 2
            for label, count in self.contents[group].items()
        )
        return sum(growth) / self.shares[subset], held.total()

    def missing(self, subset: str) -> list[str]:
        return [label for label in sorted(self.totals) if not self.held[subset][label]]

    def fault(self) -> tuple[int, int, float]:
        """Classes missing where they are needed, classes missing from val, and the imbalance.

        The imbalance is the chi-squared distance of each class's fractions from the shares, summed.
        """
        gaps = {subset: len(self.missing(subset)) for subset in self.shares}
        optional = gaps.pop(OPTIONAL, 0)
        imbalance = sum(
            (self.held[subset][label] / total - share) ** 2 / share
            for subset, share in self.shares.items()
            for label, total in sorted(self.totals.items())
        )
        return sum(gaps.values()) + len(self.totals) * gaps.get("train", 0), optional, imbalance

    def _can_spare(self, group: int) -> bool:
        held = self.held[self.places[group]]
        return all(held[label] > count for label, count in self.contents[group].items())

    def _fill_gaps(self, order: Sequence[int]) -> "_Assignment":
        """Move a small group to each subset that lacks a class, where another can spare one."""
        for subset in sorted(self.shares, key=lambda each: each == OPTIONAL):
            for label in self.missing(subset):
                having = [group for group in order if label in self.contents[group]]
                spare = list(filter(self._can_spare, having)) or [
                    group for group in having if self.places[group] == OPTIONAL
                ]
                if spare and not self.held[subset][label]:
                    self._put(min(spare, key=lambda group: self.contents[group].total()), subset)
        return self
