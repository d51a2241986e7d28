"""The horizontal detail band of a one-level wavelet transform (Masud et al., section 4.2)."""

from functools import lru_cache

import numpy as np
import pywt

from pipeline.transforms.arrays import Floats, scratch
from pipeline.transforms.filters import (
    CACHED_TABLES,
    Taps,
    filter_horizontally,
    filter_vertically,
    sliding_taps,
)
from pipeline.transforms.jit import kernel


def horizontal_detail(plane: Floats, wavelet: str) -> Floats:
    """Return |cH| of `pywt.dwt2(plane, wavelet)` for a (H, W) plane, as a scratch plane.

    cH is high-pass down the columns and low-pass along the rows, with symmetric borders. For
    filters of length K its shape is ((H + K - 1) // 2, (W + K - 1) // 2). The magnitude is kept
    because signed detail cancels when it is shrunk.
    """
    high_pass, low_pass = band_taps(*plane.shape, wavelet)
    height, width = len(high_pass.sources), len(low_pass.sources)
    rows = scratch("wavelet rows", (1, height, plane.shape[1]))
    filter_vertically(plane[None], *high_pass, rows)
    # Filtering every column and dropping half vectorises; filtering every other one does not.
    band = scratch("wavelet band", (1, height, width))
    filter_horizontally(rows, *low_pass, band)
    out = scratch("wavelet magnitude", (height, width // 2))
    odd_column_magnitudes(band[0], out)
    return out


@lru_cache(CACHED_TABLES)
def band_taps(height: int, width: int, wavelet: str) -> tuple[Taps, Taps]:
    """Return full convolutions: high-pass for the odd rows, and low-pass for every column."""
    low, high = (np.array(each[::-1]) for each in pywt.Wavelet(wavelet).filter_bank[:2])
    margin = len(low) - 1
    return (
        sliding_taps(height, high, margin, "symmetric", slice(1, None, 2)),
        sliding_taps(width, low, margin, "symmetric"),
    )


@kernel
def odd_column_magnitudes(band: Floats, out: Floats) -> None:
    """Write |band[:, 1::2]| to `out`."""
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = abs(band[y, 2 * x + 1])
