"""Compares two sets of predictions for the same tiles, group by group."""

from collections.abc import Mapping
from typing import TypedDict

from histocaps.train.evaluation.estimates import Estimate
from histocaps.train.evaluation.intervals import difference_interval, sign_flip_p

NAMES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "auc": "AUC"}
LEVEL = 0.05
FEWEST_GROUPS = 6  # With fewer, the test cannot go below that level.


class Difference(TypedDict):
    first: float
    second: float
    difference: float
    low: float
    high: float
    p: float
    differs: bool


def compare(
    first: Mapping[str, Estimate], second: Mapping[str, Estimate], with_p: bool = True
) -> dict[str, Difference]:
    """The first less the second."""
    found = {}
    for name in NAMES:
        if name in first and name in second:
            difference = first[name].minus(second[name])
            (low, high), p = (
                difference_interval(difference),
                sign_flip_p(difference) if with_p else 1.0,
            )
            found[name] = Difference(
                first=first[name].value,
                second=second[name].value,
                difference=difference.value,
                low=low,
                high=high,
                p=p,
                differs=p < LEVEL,
            )
    return found


def groups_text(count: int) -> str:
    return f"{count} group" + "s" * (count != 1)


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def limits(difference: Difference) -> str:
    return f"{100 * difference['low']:+.1f} to {100 * difference['high']:+.1f}"


def verdict(names: tuple[str, str], accuracy: Difference, groups: int) -> str:
    """One plain sentence. It goes by accuracy alone, so that three tests' risks do not add up."""
    better, worse = names if accuracy["difference"] >= 0 else names[::-1]
    gap, p = 100 * abs(accuracy["difference"]), p_text(accuracy["p"])
    both, span = " and ".join(names), f"{limits(accuracy)} points"
    if accuracy["differs"]:
        claim = f"{better} is more accurate than {worse}, by {gap:.1f} points ({p})"
        if accuracy["low"] <= 0 <= accuracy["high"]:
            return (
                f"{claim}, though {groups} groups cannot rule out that it is worse on a rare one."
            )
        return f"{claim}."
    if groups < FEWEST_GROUPS:
        return f"{groups_text(groups)} cannot show any difference between {both} ({p})."
    return f"These {groups} groups do not show that {both} differ in accuracy ({span}, {p})."
