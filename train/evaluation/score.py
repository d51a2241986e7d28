"""Every metric of one set of predictions, as plain JSON values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.train.evaluation.confusion import by_class, class_mean, confusion_matrix, summarise
from histocaps.train.evaluation.intervals import bootstrap, mean_interval
from histocaps.train.evaluation.probability import Roc, calibration_error, log_losses, reliability

Array = NDArray[Any]


def _plain(values: Any) -> Any:
    """Lists and floats, with None for a metric that is undefined."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def score_shifts(
    labels: Array, predicted: Array, shifted: dict[str, Array], groups: Array
) -> dict[str, dict[str, Any]]:
    """The accuracy under each shift, and its drop from that of the same tiles unshifted."""
    scores = {}
    for shift, changed in shifted.items():
        lost = (predicted == labels).astype(int) - (changed == labels)
        scores[shift] = {
            "count": len(labels),
            "accuracy": float(np.mean(changed == labels)),
            "drop": float(lost.mean()),
            "drop_interval": mean_interval(lost, groups),
        }
    return scores


def score(labels: Array, probabilities: Array, groups: Array, classes: list[str]) -> dict[str, Any]:
    predicted = probabilities.argmax(axis=1)
    confusion = confusion_matrix(labels, predicted, len(classes))
    rocs = [Roc(labels == each, probabilities[:, each]) for each in range(len(classes))]
    intervals, recall_intervals = bootstrap(labels, predicted, rocs, groups)
    per_class = by_class(confusion) | {
        "auc": np.array([roc.area() for roc in rocs]),
        "recall_interval": recall_intervals,
        "count": confusion.sum(axis=1),
    }
    bins = reliability(labels, probabilities)
    overall = {
        **summarise(confusion),
        "auc": class_mean(per_class["auc"]),
        **log_losses(labels, probabilities),
        "calibration_error": calibration_error(bins),
    }
    return {
        "count": len(labels),
        "groups": len(np.unique(groups)),
        "overall": {name: _plain(value) for name, value in overall.items()},
        "intervals": {name: _plain(limits) for name, limits in intervals.items()},
        "by_class": {
            label: {name: _plain(values[number]) for name, values in per_class.items()}
            for number, label in enumerate(classes)
        },
        "confusion": confusion.tolist(),
        "roc": {label: roc.corners() for label, roc in zip(classes, rocs, strict=True)},
        "reliability": bins,
    }
