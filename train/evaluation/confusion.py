"""The metrics that follow from a confusion matrix, whose rows are the true classes.

They need only its margins and diagonal, so resampling never builds a matrix.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Counts(NamedTuple):
    """Tiles by class, and the sum of (true - predicted) ** 2 over the classes' numbers."""

    hits: Array
    true: Array
    predicted: Array
    squared_error: float


def count(labels: Array, predicted: Array, classes: int, weights: Array | None = None) -> Counts:
    weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    return Counts(
        np.bincount(labels, weights * (labels == predicted), classes),
        np.bincount(labels, weights, classes),
        np.bincount(predicted, weights, classes),
        float(weights @ np.square(labels - predicted)),
    )


def counts_of(confusion: Array) -> Counts:
    labels, predicted = np.nonzero(confusion)
    return count(labels, predicted, len(confusion), confusion[labels, predicted])


def confusion_matrix(labels: Array, predicted: Array, classes: int) -> Array:
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def ratio(top: Any, bottom: Any, undefined: float = np.nan) -> Array:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), undefined)


def by_class(counts: Counts) -> dict[str, Array]:
    """One-against-rest metrics. NaN for a class with no tiles."""
    hits, true, predicted, _ = counts
    rejections = true.sum() - true - predicted + hits
    metrics = {
        "precision": ratio(hits, predicted, 0),
        "recall": ratio(hits, true),
        "f1": ratio(2 * hits, true + predicted),
        "sensitivity": ratio(hits, true),
        "specificity": ratio(rejections, true.sum() - true),
        "one_against_rest_accuracy": ratio(hits + rejections, true.sum()),
    }
    return {name: np.where(true > 0, values, np.nan) for name, values in metrics.items()}


def summarise(counts: Counts) -> dict[str, float]:
    """Accuracy, the means of `by_class` over the classes that have tiles, MCC and both kappas."""
    hits, true, predicted, squared_error = counts
    total, order = true.sum(), np.arange(len(true))
    beyond_chance = hits.sum() * total - true @ predicted
    spread = (total**2 - true @ true) * (total**2 - predicted @ predicted)
    error_by_chance = total * (true + predicted) @ order**2 - 2 * (true @ order) * (
        predicted @ order
    )
    means = {
        name: ratio(np.nansum(each), np.isfinite(each).sum())
        for name, each in by_class(counts).items()
    }
    metrics = {
        "accuracy": ratio(hits.sum(), total),
        "balanced_accuracy": means["recall"],
        **means,
        "mcc": ratio(beyond_chance, np.sqrt(spread), 0),
        "kappa": ratio(beyond_chance, total**2 - true @ predicted, 0),
        "quadratic_kappa": 1 - ratio(total * squared_error, error_by_chance, 1),
    }
    return {name: float(value) for name, value in metrics.items()}
