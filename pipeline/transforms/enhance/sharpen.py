"""Normalised unsharp masking, the second input of the fusion (Ali & Ali, equation 15)."""

import numpy as np
from numpy import float32

from pipeline.transforms.arrays import Floats, scratch
from pipeline.transforms.enhance.gaussian import gaussian
from pipeline.transforms.jit import kernel

# Detail with a smaller range is rounding noise, far below one 8-bit level, and is not stretched.
FLAT = 1e-4


def sharpen(planes: Floats, sigma: float) -> Floats:
    """Average (3, H, W) planes in [0, 1] with their stretched detail.

        S = (I + N(I - G * I)) / 2

    G is a Gaussian of width `sigma`. N stretches each channel to [0, 1], and takes a flat one to
    1/2. Returns (3, H, W) scratch planes in [0, 1].
    """
    out = scratch("sharpened", planes.shape)
    for channel in range(len(planes)):
        gaussian(planes[channel, None], sigma, out[channel, None])
        add_stretched_detail(planes[channel], out[channel])
    return out


@kernel
def add_stretched_detail(plane: Floats, blurred: Floats) -> None:
    """Replace the (H, W) `blurred` plane with equation 15."""
    height, width = plane.shape
    # Extremes are kept for each column, since a single running one does not vectorise.
    lows, highs = np.empty(width, float32), np.empty(width, float32)
    lows[:], highs[:] = 1, -1
    for y in range(height):
        for x in range(width):
            detail = plane[y, x] - blurred[y, x]
            lows[x], highs[x] = min(lows[x], detail), max(highs[x], detail)
    low, high = lows[0], highs[0]
    for x in range(width):
        low, high = min(low, lows[x]), max(high, highs[x])
    scale = float32(1 / (high - low) if high - low > FLAT else 0)
    offset = -low * scale if scale else float32(0.5)
    for y in range(height):
        for x in range(width):
            stretched = (plane[y, x] - blurred[y, x]) * scale + offset
            blurred[y, x] = float32(0.5) * (plane[y, x] + stretched)
