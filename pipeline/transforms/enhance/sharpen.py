"""Normalised unsharp masking, the second input of the fusion (Ali & Ali, equation 15)."""

import cv2
import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Floats
from histocaps.pipeline.transforms.enhance.gaussian import gaussian
from histocaps.pipeline.transforms.jit import kernel

# Detail with a smaller range is rounding noise, far below one 8-bit level, and is not stretched.
FLAT = 1e-4


def sharpen(planes: Floats, sigma: float) -> Floats:
    """Average (3, H, W) planes in [0, 1] with their stretched detail.

        S = (I + N(I - G * I)) / 2

    G is a Gaussian of width `sigma`. N stretches each channel to [0, 1], and takes a flat one to
    1/2. Returns (3, H, W) scratch planes in [0, 1].
    """
    out = gaussian(planes, sigma, "sharpened")
    for plane, detail in zip(planes, out, strict=True):
        np.subtract(plane, detail, out=detail)
        low, high, _, _ = cv2.minMaxLoc(detail)
        scale, offset = (1 / (high - low), -low / (high - low)) if high - low > FLAT else (0, 0.5)
        stretch_and_average(detail.ravel(), float32(scale), float32(offset), plane.ravel())
    return out


@kernel
def stretch_and_average(detail: Floats, scale: float32, offset: float32, plane: Floats) -> None:
    """Replace flat `detail` with (plane + scale * detail + offset) / 2."""
    for i in range(len(detail)):
        detail[i] = float32(0.5) * (plane[i] + (scale * detail[i] + offset))
