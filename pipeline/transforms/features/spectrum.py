"""The centred log-magnitude spectrum (Masud et al., section 4.2)."""

import numpy as np
import scipy.fft
from numpy import float32

from pipeline.transforms.arrays import Floats
from pipeline.transforms.elementary import log2
from pipeline.transforms.jit import kernel

LN2 = float32(np.log(2))


def log_spectrum(plane: Floats) -> Floats:
    """Replace a (H, W) plane with log(1 + |fftshift(fft2(plane))|), unscaled, and return it."""
    # Rounding noise from a large constant term would swamp the zeros of a flat tile's spectrum,
    # so one pixel's value is taken out, and put back at frequency zero.
    level = plane[0, 0]
    plane -= level
    half = scipy.fft.rfft2(plane)
    half[0, 0] += level * plane.size
    unfold_log_magnitude(half.view(float32), plane)
    return plane


@kernel
def unfold_log_magnitude(half: Floats, out: Floats) -> None:
    """Fill a centred (H, W) spectrum from a real FFT's (re, im) pairs, by |F(-k)| = |F(k)|."""
    height, width = out.shape
    centre = width // 2
    logs = np.empty(centre + 1, float32)
    for y in range(height):
        for x in range(centre + 1):
            real, imaginary = half[y, 2 * x], half[y, 2 * x + 1]
            logs[x] = LN2 * log2(float32(1) + np.sqrt(real * real + imaginary * imaginary))
        right, left = out[(height // 2 + y) % height, centre:], out[(height // 2 - y) % height]
        for x in range(len(right)):
            right[x] = logs[x]
        for x in range(centre):
            left[x] = logs[np.uintp(centre - x)]
