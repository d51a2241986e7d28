"""The metrics that follow from a confusion matrix, or from a stack of them at once.

Rows are true classes and columns are predicted ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def confusion_matrix(labels: Array, predicted: Array, classes: int) -> Array:
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def ratio(top: Array, bottom: Array, undefined: float = np.nan) -> Array:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), undefined)


def by_class(confusion: Array) -> dict[str, Array]:
    """One-against-rest metrics, shaped (..., classes). NaN for a class with no tiles."""
    confusion = confusion.astype(np.float64)
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    true, predicted = confusion.sum(-1), confusion.sum(-2)
    total = true.sum(-1, keepdims=True)
    rejections = total - true - predicted + hits
    metrics = {
        "precision": ratio(hits, predicted, 0),
        "recall": ratio(hits, true),
        "f1": ratio(2 * hits, true + predicted),
        "sensitivity": ratio(hits, true),
        "specificity": ratio(rejections, total - true),
        "one_against_rest_accuracy": ratio(hits + rejections, total),
    }
    return {name: np.where(true > 0, values, np.nan) for name, values in metrics.items()}


def class_mean(values: Array) -> Array:
    """The unweighted mean over the classes that have a value."""
    return ratio(np.nansum(values, axis=-1), np.isfinite(values).sum(-1))


def summarise(confusion: Array) -> dict[str, Array]:
    """Accuracy, the class means of `by_class`, MCC and quadratic weighted kappa."""
    confusion = confusion.astype(np.float64)
    true, predicted = confusion.sum(-1), confusion.sum(-2)
    total, hits = true.sum(-1), np.trace(confusion, axis1=-2, axis2=-1)
    spread = (total**2 - (true**2).sum(-1)) * (total**2 - (predicted**2).sum(-1))
    order = np.arange(confusion.shape[-1])
    penalty = (order[:, None] - order) ** 2
    by_chance = np.einsum("...t,...p,tp->...", true, predicted, penalty)
    means = {name: class_mean(values) for name, values in by_class(confusion).items()}
    return {
        "accuracy": ratio(hits, total),
        "balanced_accuracy": means["recall"],
        **means,
        "mcc": ratio(hits * total - (true * predicted).sum(-1), np.sqrt(spread), 0),
        "kappa": 1 - ratio(total * (confusion * penalty).sum((-2, -1)), by_chance, 0),
    }
