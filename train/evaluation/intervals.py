"""95% intervals from resampling whole groups, since the tiles of a group err together."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.train.evaluation.confusion import by_class, class_mean, summarise
from histocaps.train.evaluation.probability import Roc

Array = NDArray[Any]

RESAMPLES = 1000
TAIL = 0.025


def _percentiles(samples: Array) -> Array:
    with warnings.catch_warnings(action="ignore"):  # A class with no tiles is NaN throughout.
        return np.asarray(np.nanquantile(samples, [TAIL, 1 - TAIL], axis=0).T)


def _resamples(groups: Array) -> Iterator[Array]:
    """How often each tile is drawn, in each resample."""
    names, groups = np.unique(groups, return_inverse=True)
    count, random = len(names), np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)[groups]


def mean_interval(values: Array, groups: Array) -> list[float]:
    """[low, high] of the mean of one value a tile, such as the change in whether it is right."""
    means = [np.average(values, weights=weights) for weights in _resamples(groups)]
    return list(map(float, _percentiles(np.array(means))))


def bootstrap(
    labels: Array, predicted: Array, rocs: list[Roc], groups: Array
) -> tuple[dict[str, Array], Array]:
    """[low, high] of each overall metric, and of each class's recall.

    Resampling cannot show an error where none was seen. So no lower limit of an accuracy or a
    recall is above the exact binomial one for as many groups without an error.
    """
    classes, count = len(rocs), len(np.unique(groups))
    cells = labels * classes + predicted
    confusions, areas = np.empty((RESAMPLES, classes, classes)), np.empty((RESAMPLES, classes))
    for sample, weights in enumerate(_resamples(groups)):
        confusions[sample].flat = np.bincount(cells, weights, minlength=classes**2)
        areas[sample] = [roc.area(weights) for roc in rocs]
    samples = summarise(confusions) | {"auc": class_mean(areas)}
    overall = {name: _percentiles(values) for name, values in samples.items()}
    for name in ("accuracy", "balanced_accuracy", "recall", "sensitivity"):
        overall[name][0] = min(overall[name][0], TAIL ** (1 / count))
    recalls = _percentiles(by_class(confusions)["recall"])
    in_class = np.array([len(set(groups[labels == each])) or 1 for each in range(classes)])
    recalls[:, 0] = np.minimum(recalls[:, 0], TAIL ** (1 / in_class))
    return overall, recalls
