"""A Gaussian blur whose cost does not grow with its width."""

from functools import lru_cache

import numpy as np

from pipeline.transforms.arrays import Floats, scratch
from pipeline.transforms.filters import (
    CACHED_TABLES,
    Taps,
    filter_horizontally,
    filter_vertically,
    gaussian_taps,
    gaussian_weights,
    make_taps,
    sliding_taps,
)

TRUNCATE = 4.0
# Keeping one row in sigma / 1.25 aliases at most exp(-(1.25 pi)^2 / 2) = 0.05% of a frequency.
SIGMAS_PER_STEP = 1.25


def gaussian(planes: Floats, sigma: float, out: Floats) -> None:
    """Blur (C, H, W) planes into `out`, as `skimage.filters.gaussian` with mirrored borders."""
    # Two vertical blurs of sigma / sqrt(2) make one of sigma. After the first, a few rows carry
    # all that is left, so only those are computed and blurred horizontally.
    channels, height, width = planes.shape
    down, up = vertical_taps(height, sigma)
    rows = scratch("gaussian rows", (channels, len(down.sources), width))
    filter_vertically(planes, *down, rows)
    filter_horizontally(rows, *gaussian_taps(width, sigma, TRUNCATE, "reflect"), rows)
    filter_vertically(rows, *up, out)


@lru_cache(CACHED_TABLES)
def vertical_taps(height: int, sigma: float) -> tuple[Taps, Taps]:
    """Factor a Gaussian into taps that drop rows and taps that restore them."""
    step = int(sigma / SIGMAS_PER_STEP)
    rows = np.arange(height)[:, None]
    if step < 2:
        return gaussian_taps(height, sigma, TRUNCATE, "reflect"), make_taps(rows, np.ones(1))
    half_sigma = sigma / np.sqrt(2)
    reach = int(np.ceil(TRUNCATE * half_sigma / step))
    radius = reach * step
    weights = gaussian_weights(np.arange(-radius, radius + 1), half_sigma)
    # Kept row j lies at j * step - radius, so that the rows near each border have neighbours.
    down = sliding_taps(height, weights, 2 * radius + step, "reflect", slice(step, None, step))
    kept = (rows + step // 2) // step + np.arange(2 * reach + 1)
    return down, make_taps(kept, gaussian_weights(kept * step - radius - rows, half_sigma))
