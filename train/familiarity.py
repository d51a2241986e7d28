"""Flags tiles unlike the training data, by Mahalanobis distance in colour and texture.

A network's own confidence cannot do this: it is often highest on input that it has never seen.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FLOOR = 1.0  # One 8-bit level. Keeps the logarithms of flat tiles finite.
RIDGE = 1e-3
FOLDS = 5
QUANTILE = 0.99
MARGIN = 1.25  # A few dozen groups show too little of the tail.


class Familiarity(TypedDict):
    centres: list[list[float]]
    whitening: list[list[float]]
    threshold: float


def colour_statistics(signatures: Array) -> Array:
    """(tile, feature) from the copy finder's signatures, which every model can have cheaply.

    The features are the mean and spread of each colour and of the differences between colours,
    and the contrast of the grey thumbnail, overall and between neighbours.
    """
    colour, grey = (signatures[name].astype(np.float32) for name in ("colour", "grey"))
    steps = sum(np.abs(np.diff(grey, axis=axis)).mean((1, 2)) for axis in (1, 2))
    tints = colour - np.roll(colour, 1, axis=-1)
    spreads = np.column_stack([colour.std((1, 2)), tints.std((1, 2)), grey.std((1, 2)), steps])
    return np.hstack([colour.mean((1, 2)), np.log(spreads + FLOOR)], dtype=np.float64)


def _estimate(features: Array, labels: Array) -> tuple[Array, Array]:
    """Each class's centre, and the matrix that whitens the scatter about the centres."""
    present, numbers = np.unique(labels, return_inverse=True)
    centres = np.stack([features[labels == label].mean(0) for label in present])
    scatter = features - centres[numbers]
    covariance = scatter.T @ scatter / len(scatter)
    covariance += np.diag(RIDGE * features.var(0) + 1e-9)
    return centres, np.linalg.cholesky(np.linalg.inv(covariance))


def _distances(features: Array, centres: Array, whitening: Array) -> Array:
    each = [np.linalg.norm((features - centre) @ whitening, axis=1) for centre in centres]
    return np.asarray(np.min(each, axis=0))


def _held_out_distances(features: Array, labels: Array, groups: Array) -> Array:
    """Those of the tiles of each fold of groups, from the other folds.

    A tile whose whole class is in its fold is left out: its distance would be that between classes.
    """
    folds, found = np.unique(groups, return_inverse=True)[1] % FOLDS, [np.empty(0)]
    for fold in np.unique(folds):
        rest = folds != fold
        if (scored := ~rest & np.isin(labels, labels[rest])).any():
            found.append(_distances(features[scored], *_estimate(features[rest], labels[rest])))
    return np.concatenate(found)


def fit_familiarity(features: Array, labels: Array, groups: Array) -> Familiarity:
    """The threshold comes from distances of groups held out in turn, as new tiles will be.

    If no class has two groups, tiles are held out instead.
    """
    alone = np.argsort(np.argsort(labels, kind="stable"))
    trials = (_held_out_distances(features, labels, each) for each in (groups, alone))
    held_out = next((each for each in trials if len(each)), np.zeros(1))
    centres, whitening = _estimate(features, labels)
    threshold = MARGIN * float(np.quantile(held_out, QUANTILE))
    return Familiarity(centres=centres.tolist(), whitening=whitening.tolist(), threshold=threshold)


def is_unfamiliar(features: Array, known: Familiarity) -> NDArray[np.bool_]:
    distances = _distances(features, np.array(known["centres"]), np.array(known["whitening"]))
    return distances > known["threshold"]
