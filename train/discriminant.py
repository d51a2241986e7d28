"""Linear discriminant analysis with shrinkage, and its choice of features by cross-validation.

The classes share one correlation matrix R, which is shrunk to (1 - s) R + s I. The Cholesky factor
of that matrix holds the factor of every leading block, so one factorisation fits each first so many
features.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.special import log_softmax

from histocaps.train.batches import in_blocks
from histocaps.train.calibration import fit_temperature

Array = NDArray[Any]

BLOCK = 4096  # Rows read at a time.
VARIANCE_FLOOR = 1e-3  # As a share of a feature's variance over all classes.


class Setting(NamedTuple):
    start: int  # The features in use.
    stop: int
    shrinkage: float


class Linear(NamedTuple):
    kernel: Array  # (feature, class)
    bias: Array
    is_learned: Array  # Whether each class had a tile. In a fold, one may have none.

    def logits(self, features: Array) -> Array:
        """A class that was not learned comes last."""
        found = features[:, : len(self.kernel)] @ self.kernel + self.bias
        least = found[:, self.is_learned].min(axis=1, keepdims=True)
        return np.asarray(np.where(self.is_learned, found, least - 1))


class Moments(NamedTuple):
    """Sums over rows, so those of a fold can be taken away from those of all."""

    counts: Array
    sums: Array  # (class, feature)
    products: Array  # (feature, feature)

    @classmethod
    def of(cls, features: Array, labels: Array, rows: Array, classes: int) -> "Moments":
        width = features.shape[1]
        sums, products = np.zeros((classes, width)), np.zeros((width, width))
        for part in in_blocks(rows, BLOCK):
            block = features[part].astype(np.float64)
            sums += np.eye(classes)[labels[part]].T @ block
            products += block.T @ block
        return cls(np.bincount(labels[rows], minlength=classes), sums, products)

    def with_noise(self, changes: Array) -> "Moments":
        """As if rows had changed by these (row, feature) amounts, which keep the classes' means."""
        return self._replace(products=self.products + changes.T @ changes)

    def without(self, other: "Moments") -> "Moments":
        return Moments(*(whole - part for whole, part in zip(self, other, strict=True)))


def fit(moments: Moments, settings: Sequence[Setting]) -> dict[Setting, Linear]:
    counts, sums, products = moments
    total, means = counts.sum(), sums / counts.clip(1)[:, None]
    centre = sums.sum(axis=0) / total
    within = (products - sums.T @ means) / total
    overall = (products.diagonal() / total - centre**2).clip(0)
    scale = np.sqrt(within.diagonal().clip(0) + VARIANCE_FLOOR * overall + 1e-12 * centre**2)
    scale[scale == 0] = 1
    within /= scale
    within /= scale[:, None]
    offsets, priors = ((means - centre) / scale).T, np.log(counts.clip(1) / total)

    found = {}
    for start, shrinkage in dict.fromkeys((each.start, each.shrinkage) for each in settings):
        stops = [
            each.stop for each in settings if (each.start, each.shrinkage) == (start, shrinkage)
        ]
        used = slice(start, max(stops))
        shrunk = (1 - shrinkage) * within[used, used]
        shrunk[np.diag_indices_from(shrunk)] += shrinkage
        factor = cholesky(shrunk.T, lower=True, overwrite_a=True, check_finite=False)
        whitened = solve_triangular(factor, offsets[used], lower=True, check_finite=False)
        for stop in stops:
            leading = whitened * (np.arange(start, used.stop) < stop)[:, None]
            solved = solve_triangular(factor, leading, "T", lower=True, check_finite=False)
            kernel = np.pad(solved / scale[used, None], ((start, 0), (0, 0)))[:stop]
            bias = priors - np.square(leading).sum(axis=0) / 2 - centre[:stop] @ kernel
            found[Setting(start, stop, shrinkage)] = Linear(kernel, bias, counts > 0)
    return found


def _calibrated_loss(logits: Array, labels: Array) -> tuple[float, float]:
    """The log loss at the best temperature, and that temperature."""
    spread = float(np.ptp(logits, axis=1).mean()) / 10 or 1.0  # Brings it into the range searched.
    temperature = spread * fit_temperature(logits / spread, labels)
    chances = log_softmax(logits / temperature, axis=1)[np.arange(len(labels)), labels]
    return float(-chances.mean()), temperature


def fit_best(
    features: Array,
    labels: Array,
    folds: Sequence[Array],
    classes: int,
    settings: Sequence[Setting],
    noise: tuple[Array, Array],
) -> tuple[Linear, Setting, bool]:
    """Fit on the rows of all `folds`, with the setting whose held-out log loss is least.

    `noise` has some rows, and for each a change of its features that the head should ignore.

    Returns:
        The head at its held-out temperature, its setting, and whether any row could be scored. If
        no class lies in two folds, none can, and the first setting is taken.
    """

    def moments(rows: Array) -> Moments:
        changes = noise[1][np.isin(noise[0], rows)].astype(np.float64)
        return Moments.of(features, labels, rows, classes).with_noise(changes)

    # A fold's moments are summed again below, since those of a wide encoder are too large to keep.
    whole = moments(np.concatenate(folds))
    held_out: dict[Setting, list[Array]] = {each: [] for each in settings}
    scored = []
    for rows in folds:
        rest = whole.without(moments(rows))
        if len(rows := rows[rest.counts[labels[rows]] > 0]):
            scored.append(rows)
            own = features[rows].astype(np.float64)
            for setting, linear in fit(rest, settings).items():
                held_out[setting].append(linear.logits(own))
    best, temperature = settings[0], 1.0
    if scored:
        true = labels[np.concatenate(scored)]
        losses = {each: _calibrated_loss(np.concatenate(held_out[each]), true) for each in settings}
        temperature = losses[best := min(settings, key=lambda each: losses[each][0])][1]
    kernel, bias, is_learned = fit(whole, [best])[best]
    return Linear(kernel / temperature, bias / temperature, is_learned), best, bool(scored)
