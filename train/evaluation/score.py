"""Every metric of one set of predictions, as plain JSON values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.train.evaluation.confusion import by_class, confusion_matrix, count, summarise
from histocaps.train.evaluation.estimates import estimate_all, mean_of
from histocaps.train.evaluation.intervals import (
    TAIL,
    auc_interval,
    difference_interval,
    proportion_interval,
)
from histocaps.train.evaluation.probability import (
    calibration_error,
    log_losses,
    reliability,
    roc_corners,
)

Array = NDArray[Any]

RESAMPLES = 1000
GROUPS_TO_RESAMPLE = 30  # With fewer, a percentile interval is far too narrow, so none is given.


def _plain(values: Any) -> Any:
    """Lists and floats, with None for a metric that is undefined."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def score_shifts(
    labels: Array, predicted: Array, shifted: dict[str, Array], groups: Array
) -> dict[str, dict[str, Any]]:
    """The accuracy under each shift, and its drop from that of the same tiles unshifted."""
    scores = {}
    names, groups = np.unique(groups, return_inverse=True)
    for shift, changed in shifted.items():
        drop = mean_of((predicted == labels).astype(int) - (changed == labels), groups, len(names))
        scores[shift] = {
            "count": len(labels),
            "accuracy": float(np.mean(changed == labels)),
            "drop": drop.value,
            "drop_interval": difference_interval(drop),
        }
    return scores


def _resampled_intervals(
    labels: Array, predicted: Array, groups: Array, classes: int
) -> dict[str, Any]:
    """Percentile intervals from resampling whole groups, for the metrics with no linear form."""
    total, random = groups.max() + 1, np.random.default_rng(0)
    if total < GROUPS_TO_RESAMPLE:
        return {}
    draws = (
        np.bincount(random.integers(total, size=total), minlength=total) for _ in range(RESAMPLES)
    )
    samples = [summarise(count(labels, predicted, classes, each[groups])) for each in draws]
    return {
        name: np.quantile([each[name] for each in samples], [TAIL, 1 - TAIL]) for name in samples[0]
    }


def score(labels: Array, probabilities: Array, groups: Array, classes: list[str]) -> dict[str, Any]:
    names, groups = np.unique(groups, return_inverse=True)
    predicted = probabilities.argmax(axis=1)
    counts, bins = count(labels, predicted, len(classes)), reliability(labels, probabilities)
    estimates, of_class = estimate_all(labels, probabilities, groups, len(names))
    overall = {
        **summarise(counts),
        "auc": estimates["auc"].value if "auc" in estimates else np.nan,
        **log_losses(labels, probabilities),
        "calibration_error": calibration_error(bins),
    }
    intervals = _resampled_intervals(labels, predicted, groups, len(classes)) | {
        "accuracy": proportion_interval(estimates["accuracy"]),
        **dict.fromkeys(
            ("balanced_accuracy", "recall", "sensitivity"),
            proportion_interval(estimates["balanced_accuracy"]),
        ),
        "auc": auc_interval(estimates["auc"]) if "auc" in estimates else [np.nan] * 2,
    }
    per_class, scored = by_class(counts), {}
    for number, name in enumerate(classes):
        recall, auc = of_class["recall"].get(number), of_class["auc"].get(number)
        scored[name] = {key: _plain(values[number]) for key, values in per_class.items()} | {
            "recall_interval": proportion_interval(recall) if recall else [None] * 2,
            "auc": auc.value if auc else None,
            "auc_interval": auc_interval(auc) if auc else [None] * 2,
            "count": int(counts.true[number]),
            "groups": int(np.count_nonzero(recall.shares)) if recall else 0,
        }
    return {
        "count": len(labels),
        "groups": len(names),
        "overall": {name: _plain(value) for name, value in overall.items()},
        "intervals": {name: _plain(limits) for name, limits in intervals.items()},
        "by_class": scored,
        "confusion": confusion_matrix(labels, predicted, len(classes)).tolist(),
        "roc": {
            name: roc_corners(labels == each, probabilities[:, each])
            for each, name in enumerate(classes)
        },
        "reliability": bins,
    }
