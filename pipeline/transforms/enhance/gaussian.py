"""A Gaussian blur whose cost does not grow with its width."""

from functools import lru_cache, reduce

import numpy as np

from histocaps.pipeline.transforms.arrays import Floats
from histocaps.pipeline.transforms.filters import (
    CACHED_TABLES,
    Taps,
    filter_horizontally,
    filter_vertically,
    gaussian_weights,
    make_taps,
    sliding_taps,
)

TRUNCATE = 4.0
SIGMAS_PER_STEP = 1.25


def gaussian(planes: Floats, sigma: float, name: str) -> Floats:
    """Blur (C, H, W) planes into scratch `name`, with mirrored borders.

    This is `skimage.filters.gaussian`: exactly for a sigma below 2.5, and otherwise to within
    0.7% of a wave's amplitude along either axis.
    """
    # A wide blur is smooth enough to compute on a coarse grid. Cubic B-splines carry the image
    # there and back, and the Gaussian between them supplies the rest of the variance.
    _, height, width = planes.shape
    down, blur, up = factor_gaussian(height, sigma)
    rows = filter_vertically(filter_vertically(planes, down, name), blur, "gaussian rows")
    rows = filter_horizontally(rows, list(factor_gaussian(width, sigma)), "gaussian rows")
    return filter_vertically(rows, up, name)


@lru_cache(CACHED_TABLES)
def factor_gaussian(length: int, sigma: float) -> tuple[Taps, Taps, Taps]:
    """Return taps that take an axis to a coarse grid, blur it there, and bring it back."""
    step = max(int(sigma / SIGMAS_PER_STEP), 1)
    spline = reduce(np.convolve, [np.full(step, 1 / step)] * 4)
    spline_radius, spline_variance = len(spline) // 2, (step**2 - 1) / 3
    weights = gaussian_weights(np.sqrt(sigma**2 - 2 * spline_variance) / step, TRUNCATE)

    # Node n of the grid lies on pixel n * step. The grid runs on past both borders.
    pixels = np.arange(length)[:, None]
    nearby = -((spline_radius - pixels) // step) + np.arange(4)
    first, last, reach = nearby.min(), nearby.max(), len(weights) // 2
    nodes = np.arange(first - reach, last + reach + 1)
    down = sliding_taps(length, nodes * step - spline_radius, spline, "reflect")
    blur = sliding_taps(len(nodes), np.arange(last - first + 1), weights, "reflect")
    shares = step * np.pad(spline, (0, 3))[nearby * step - pixels + spline_radius]
    return down, blur, make_taps(nearby - first, shares)
