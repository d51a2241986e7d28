"""Accuracy, balanced accuracy, recall and AUC, each with what every group adds to its error.

The tiles of a group err together, so the group is the unit of every interval and test.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Estimate(NamedTuple):
    """A metric in linear form: to first order, its error is the sum of the `residuals`."""

    value: float
    residuals: Array  # One for each group.
    shares: Array  # How far each group could move the value, at most.

    def minus(self, other: "Estimate") -> "Estimate":
        """The paired difference from an estimate on the same groups."""
        return Estimate(self.value - other.value, self.residuals - other.residuals, self.shares)


def mean_of(values: Array, groups: Array, count: int) -> Estimate:
    """The mean of one value per tile. `groups` are numbers below `count`."""
    value = float(values.mean())
    residuals, sizes = (np.bincount(groups, each, count) for each in (values - value, None))
    return Estimate(value, residuals / len(values), sizes / len(values))


def _placements(scores: Array, others: Array) -> Array:
    """The share of `others` that lie below each score, with ties counting half."""
    ordered = np.sort(others)
    below, through = (np.searchsorted(ordered, scores, side) for side in ("left", "right"))
    return np.asarray((below + through) / (2 * len(others)))


def auc_of(positive: Array, scores: Array, groups: Array, count: int) -> Estimate:
    """The area under the ROC curve, by placement values in groups (Obuchowski, 1997)."""
    high, low = scores[positive], scores[~positive]
    first = mean_of(_placements(high, low), groups[positive], count)
    second = mean_of(1 - _placements(low, high), groups[~positive], count)
    # A group with both kinds of tile is on both sides of its own pairs, and counts once.
    shares = np.maximum(first.shares, second.shares)
    return Estimate(first.value, first.residuals + second.residuals, shares)


def class_mean(estimates: list[Estimate]) -> Estimate:
    """The unweighted mean over classes.

    A class in very few groups cannot show its own spread. To that extent, its residuals are taken
    from the mean of all classes.
    """
    value = float(np.mean([each.value for each in estimates]))
    residuals, shares = np.zeros((2, len(estimates[0].shares)))
    for each in estimates:
        residuals += each.residuals + np.square(each.shares) * (each.value - value)
        shares += each.shares
    return Estimate(value, residuals / len(estimates), shares / len(estimates))


def estimate_all(
    labels: Array, probabilities: Array, groups: Array, count: int
) -> tuple[dict[str, Estimate], dict[str, dict[int, Estimate]]]:
    """The overall metrics, and each class's by its number. One that is undefined is left out."""
    hits, present = probabilities.argmax(axis=1) == labels, np.unique(labels).tolist()
    recalls = {
        each: mean_of(hits[labels == each], groups[labels == each], count) for each in present
    }
    areas = {
        each: auc_of(labels == each, probabilities[:, each], groups, count)
        for each in (present if len(present) > 1 else [])
    }
    overall = {
        "accuracy": mean_of(hits, groups, count),
        "balanced_accuracy": class_mean(list(recalls.values())),
    }
    if areas:
        overall["auc"] = class_mean(list(areas.values()))
    return overall, {"recall": recalls, "auc": areas}
