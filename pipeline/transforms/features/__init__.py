"""Fourier and wavelet features of a sharpened tile (Masud et al., 2021, sections 4.1-4.2)."""

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.features.spectrum import log_spectrum
from histocaps.pipeline.transforms.features.unsharp import unsharp
from histocaps.pipeline.transforms.features.wavelet import horizontal_detail
from histocaps.pipeline.transforms.filters import shrink

__all__ = ["features"]


def features(
    tile: Bytes,
    *,
    size: int,
    radius: float,
    amount: float,
    threshold: float,
    wavelet: str,
    channels: tuple[int, ...],
) -> tuple[NDArray[np.float16], NDArray[np.float16]]:
    """Return a uint8 (H, W, 3) RGB tile's log spectrum and horizontal wavelet detail.

    The tile is sharpened by `radius`, `amount` and `threshold`. Each of its `channels`, given as
    RGB indices, is transformed at full size and then shrunk, which gives two float16 arrays of
    (size, size, len(channels)). `wavelet` names a discrete wavelet of PyWavelets.
    """
    planes = unsharp(tile, radius, amount, threshold, channels)
    dwt = shrink(horizontal_detail(planes, wavelet), size).astype(np.float16, order="C")
    fft = shrink(log_spectrum(planes), size).astype(np.float16, order="C")
    return fft, dwt
