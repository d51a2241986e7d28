"""95% intervals that hold with few and unequal groups, and a paired test.

A few groups can all happen to agree, so their own spread is not enough. As in the Clopper-Pearson
interval, each limit therefore allows for one more group with the worst, or the best, result. That
adapts the intervals of Fay and Feuer (1997) for weighted sums and of Korn and Graubard (1998) for
clustered proportions, with the moments of a Bayesian bootstrap over groups (Rubin, 1981).
"""

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from histocaps.train.evaluation.estimates import Array, Estimate

TAIL = 0.025
# Beyond about this many groups their own spread can be trusted, and the added group fades out,
# unless a single one has about this share.
FEW_GROUPS, LARGE_SHARE = 20, 0.15
# A model that fails on a group still has an AUC of 0.5 there, and two models are seldom opposite.
HALF_AS_BAD = 0.5
FADE = 2.5
LEAST_FREEDOM = 12  # Degrees of freedom. Below that, the added group does the work.
FLIPS = 2**14


def _limits(value: float, residuals: Array, shares: Array, weight: float) -> list[float]:
    """Of a value in [0, 1]. `weight` scales the added group."""
    variance = float(np.sum(residuals**2))
    if variance:  # It is itself uncertain, the more so if a few groups make up most of it.
        freedom = max(variance**2 / np.sum(residuals**4), LEAST_FREEDOM)
        variance *= (stdtrit(freedom, TAIL) / ndtri(TAIL)) ** 2
    # The share of a typical group, with the large ones weighing most.
    share = float(np.sum(shares**3) / np.sum(shares**2))
    scarcity = max(FEW_GROUPS / np.count_nonzero(shares), share / LARGE_SHARE)
    added = weight * share * min(1, scarcity**FADE)

    def lower(value: float) -> float:
        mean = value / (1 + added)
        if mean <= 0:
            return 0.0
        spread = variance + share * ((value - mean) ** 2 + weight * added * mean**2)
        spread /= (1 + added) * (1 + added + share)
        size = max(mean * (1 - mean) / spread - 1, 1e-3)
        return min(float(betaincinv(mean * size, (1 - mean) * size, TAIL)), value)

    return [lower(value), 1 - lower(1 - value)]


def auc_interval(estimate: Estimate) -> list[float]:
    return _limits(estimate.value, estimate.residuals, estimate.shares, HALF_AS_BAD)


def proportion_interval(estimate: Estimate) -> list[float]:
    """[low, high] of a share of tiles, never surer than that many equal groups could make it."""
    low, high = _limits(estimate.value, estimate.residuals, estimate.shares, 1)
    count = np.count_nonzero(estimate.shares)
    # The share of all groups that are surely like these. The rest may have the worst result.
    alike, fade = TAIL ** (1 / count), min(1, FEW_GROUPS / count) ** FADE
    least, most = alike * (1 - fade * (1 - estimate.value)), 1 - alike * (1 - fade * estimate.value)
    return [float(min(low, least)), float(max(high, most))]


def difference_interval(difference: Estimate) -> list[float]:
    """[low, high] of a difference between two such metrics, which lies in [-1, 1]."""
    halved = (difference.value + 1) / 2, difference.residuals / 2
    return [2 * limit - 1 for limit in _limits(*halved, difference.shares, HALF_AS_BAD)]


def sign_flip_p(difference: Estimate) -> float:
    """The two-sided p-value from swapping the two sides within whole groups.

    It is exact up to 14 groups, and otherwise comes from seeded random swaps.
    """
    parts = difference.residuals + difference.value * difference.shares / difference.shares.sum()
    parts = parts[np.abs(parts) > 1e-12]
    observed = abs(parts.sum()) - 1e-12
    if 2 ** len(parts) <= FLIPS:
        signs = np.arange(2 ** len(parts))[:, None] >> np.arange(len(parts)) & 1
        return float(np.mean(np.abs((2 * signs - 1) @ parts) >= observed))
    random, totals = np.random.default_rng(0), np.zeros(FLIPS)
    for part in parts:
        totals += np.where(random.integers(2, size=FLIPS, dtype=bool), part, -part)
    return float((1 + np.sum(np.abs(totals) >= observed)) / (1 + FLIPS))
