"""The metrics that need probabilities: ROC, log losses and calibration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.train.evaluation.confusion import ratio

Array = NDArray[Any]

TINY = np.finfo(np.float64).eps
CALIBRATION_BINS = 10


def roc_corners(positive: Array, scores: Array, digits: int = 3) -> list[list[float]]:
    """The (false, true) positive rates, without the points that a plot would not show."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    counts = (np.r_[0, np.bincount(ranks, side).cumsum()] for side in (~positive, positive))
    points = np.unique(
        np.column_stack([ratio(each, each[-1]) for each in counts]).round(digits), axis=0
    )
    if not np.isfinite(points).all():
        return []
    straight = (points[:-2] == points[2:]).any(axis=1)
    return [list(point) for point in points[np.r_[True, ~straight, True]].tolist()]


def log_losses(labels: Array, probabilities: Array) -> dict[str, float]:
    """In nats. Against one-hot labels, KL divergence is the log loss."""
    true = np.eye(probabilities.shape[1], dtype=bool)[labels]
    surprise = -np.log(np.where(true, probabilities, 1 - probabilities).clip(TINY))
    log_loss = float(surprise[true].mean())
    return {
        "log_loss": log_loss,
        "kl_divergence": log_loss,
        "binary_cross_entropy": float(surprise.mean()),
    }


def reliability(labels: Array, probabilities: Array) -> list[dict[str, float]]:
    """Mean confidence and accuracy in equal-width bins of confidence; empty bins are left out."""
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    return [
        {
            "confidence": float(confidence[bins == each].mean()),
            "accuracy": float(correct[bins == each].mean()),
            "tiles": int((bins == each).sum()),
        }
        for each in np.unique(bins)
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy."""
    gaps = [abs(each["confidence"] - each["accuracy"]) for each in bins]
    return float(np.average(gaps, weights=[each["tiles"] for each in bins]))
