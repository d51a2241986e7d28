"""The centred log-magnitude spectrum (Masud et al., section 4.2)."""

import cv2
import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Floats, scratch
from histocaps.pipeline.transforms.elementary import log2
from histocaps.pipeline.transforms.jit import inline, kernel

LN2 = float32(np.log(2))


def log_spectrum(planes: Floats) -> Floats:
    """Replace (C, H, W) planes with log(1 + |fftshift(fft2(plane))|), and return them.

    The transform is unscaled: frequency zero holds the plane's sum.
    """
    packed = scratch("spectrum", planes.shape[1:])
    for plane in planes:
        # Rounding noise from a large constant term would swamp the zeros of a flat tile's
        # spectrum, so one pixel's value is taken out, and put back at frequency zero.
        level = plane[0, 0]
        plane -= level
        cv2.dft(plane, packed)
        packed[0, 0] += level * plane.size
        unfold_log_magnitude(packed, plane)
    return planes


@inline
def packed_power(packed: Floats, column: int, frequency: int) -> float32:
    """Return |F|^2 from a column packed as Re 0, Re 1, Im 1, Re 2, Im 2, ..."""
    height = len(packed)
    k = min(frequency, height - frequency)
    real = packed[max(2 * k - 1, 0), column]
    imaginary = packed[2 * k, column] if 0 < 2 * k < height else float32(0)
    return float32(real * real + imaginary * imaginary)


@kernel
def unfold_log_magnitude(packed: Floats, out: Floats) -> None:
    """Fill a centred (H, W) log spectrum from half of it, by |F(-k)| = |F(k)|.

    `packed` is in OpenCV's CCS layout: (Re, Im) pairs along each row, apart from horizontal
    frequencies 0 and W / 2, which are packed down the first and last columns.
    """
    height, width = out.shape
    centre = width // 2
    half = np.empty(centre + 1, float32)
    for y in range(height):
        half[0] = packed_power(packed, 0, y)
        for x in range((width - 1) // 2):
            real, imaginary = packed[y, 2 * x + 1], packed[y, 2 * x + 2]
            half[x + 1] = real * real + imaginary * imaginary
        if width % 2 == 0:
            half[centre] = packed_power(packed, width - 1, y)
        for x in range(centre + 1):
            half[x] = LN2 * log2(float32(1) + np.sqrt(half[x]))
        right, left = out[(height // 2 + y) % height, centre:], out[(height // 2 - y) % height]
        for x in range(len(right)):
            right[x] = half[x]
        for x in range(centre):
            left[x] = half[np.uintp(centre - x)]
