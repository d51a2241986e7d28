"""The horizontal detail band of a one-level wavelet transform (Masud et al., section 4.2)."""

from functools import lru_cache

import numpy as np
import pywt

from histocaps.pipeline.transforms.arrays import Floats
from histocaps.pipeline.transforms.filters import (
    CACHED_TABLES,
    Taps,
    filter_horizontally,
    filter_vertically,
    sliding_taps,
)


def horizontal_detail(planes: Floats, wavelet: str) -> Floats:
    """Return |cH| of `pywt.dwt2(planes, wavelet)` for (C, H, W) planes, as scratch planes.

    cH is high-pass down the columns and low-pass along the rows, with symmetric borders. For
    filters of length K its shape is (C, (H + K - 1) // 2, (W + K - 1) // 2). The magnitude is
    kept because signed detail cancels when it is shrunk.
    """
    _, height, width = planes.shape
    rows = filter_vertically(planes, analysis_taps(height, wavelet, "dec_hi"), "wavelet")
    band = filter_horizontally(rows, [analysis_taps(width, wavelet, "dec_lo")], "wavelet")
    return np.abs(band, out=band)


@lru_cache(CACHED_TABLES)
def analysis_taps(length: int, wavelet: str, which: str) -> Taps:
    """Keep the odd outputs of a full convolution with the wavelet's filter `which`."""
    weights = np.array(getattr(pywt.Wavelet(wavelet), which)[::-1])
    return sliding_taps(length, np.arange(2 - len(weights), length, 2), weights, "symmetric")
