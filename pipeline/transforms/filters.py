"""Separable linear filters on float32 (C, H, W) planes.

A filter is a table of taps, built once for each size, and one inner loop applies them all.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from pipeline.transforms.arrays import Floats, scratch
from pipeline.transforms.jit import inline, kernel

# `numpy.pad`'s names. SciPy calls them "mirror", "nearest" and "reflect".
Border = Literal["reflect", "edge", "symmetric"]
Indices = NDArray[np.intp]
Doubles = NDArray[np.float64]

CACHED_TABLES = 64


class Taps(NamedTuple):
    """Output i is the sum over k of `weights[i, k] * input[sources[i, k]]`.

    `gain` is the sum of any output's weights, taken before they were rounded to float32.
    """

    sources: Indices
    weights: Floats
    gain: float32


def make_taps(sources: Indices, weights: Doubles) -> Taps:
    """Build taps from (outputs, K) sources, and (K,) or (outputs, K) weights of equal sums."""
    weights = np.broadcast_to(weights, sources.shape)
    return Taps(sources.copy(), weights.astype(float32, order="C"), float32(weights[0].sum()))


def sliding_taps(
    length: int, weights: Doubles, margin: int, border: Border, keep: slice = slice(None)
) -> Taps:
    """Correlate `weights` with an axis padded by `margin` at each end; `keep` picks outputs."""
    padded = np.pad(np.arange(length), margin, mode=border)
    windows = np.lib.stride_tricks.sliding_window_view(padded, len(weights))
    return make_taps(windows[keep], weights)


def gaussian_weights(offsets: Indices, sigma: float) -> Doubles:
    """Sample a Gaussian at `offsets`, normalised along their last axis."""
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


@lru_cache(CACHED_TABLES)
def gaussian_taps(length: int, sigma: float, truncate: float, border: Border) -> Taps:
    """Return the taps of `scipy.ndimage.gaussian_filter1d`."""
    radius = int(truncate * sigma + 0.5)
    weights = gaussian_weights(np.arange(-radius, radius + 1), sigma)
    return sliding_taps(length, weights, radius, border)


@lru_cache(CACHED_TABLES)
def local_mean_taps(length: int, size: int) -> Taps:
    """Weight each pixel of an axis by its overlap with each of `size` equal cells."""
    edges = np.arange(size + 1)[:, None] * length / size
    start, stop = edges[:-1], edges[1:]
    pixels = start.astype(np.intp) + np.arange(int((np.ceil(stop) - np.floor(start)).max()))
    overlap = np.maximum(np.minimum(pixels + 1, stop) - np.maximum(pixels, start), 0)
    return make_taps(np.minimum(pixels, length - 1), overlap * size / length)


def shrink(planes: Floats, size: int) -> Floats:
    """Resize (C, H, W) planes to a new (size, size, C) image by their local mean."""
    channels, height, width = planes.shape
    rows = scratch("shrunk rows", (channels, size, width))
    filter_vertically(planes, *local_mean_taps(height, size), rows)
    columns = scratch("shrunk columns", (1, width, size * channels))
    columns.reshape(width, size, channels)[...] = rows.T
    image = np.empty((1, size, size * channels), float32)
    filter_vertically(columns, *local_mean_taps(width, size), image)
    return image.reshape(size, size, channels).swapaxes(0, 1)


@inline
def weighted_sum(
    values: Floats, starts: Indices, stride: int, weights: Floats, gain: float32, out: Floats
) -> None:
    """Set out[x] to the sum over k of weights[k] * values[starts[k] * stride + x]."""
    # Summing differences from the first term leaves no rounding noise where the input is flat.
    # Taking four terms a pass saves loads and stores of the running sum.
    first = values[starts[0] * stride :]
    for x in range(len(out)):
        out[x] = gain * first[x]
    grouped = 1 + (len(starts) - 1) // 4 * 4
    for k in range(1, grouped, 4):
        a, b = values[starts[k] * stride :], values[starts[k + 1] * stride :]
        c, d = values[starts[k + 2] * stride :], values[starts[k + 3] * stride :]
        wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for x in range(len(out)):
            base = first[x]
            out[x] += (
                wa * (a[x] - base) + wb * (b[x] - base) + wc * (c[x] - base) + wd * (d[x] - base)
            )
    for k in range(grouped, len(starts)):
        a, wa = values[starts[k] * stride :], weights[k]
        for x in range(len(out)):
            out[x] += wa * (a[x] - first[x])


@kernel
def filter_vertically(
    planes: Floats, sources: Indices, weights: Floats, gain: float32, out: Floats
) -> None:
    """Apply `Taps` down the columns of (C, H, W) planes, into (C, outputs, W)."""
    for channel in range(len(planes)):
        values = planes[channel].reshape(-1)
        for y in range(len(sources)):
            weighted_sum(values, sources[y], planes.shape[2], weights[y], gain, out[channel, y])


@kernel
def filter_horizontally(
    planes: Floats, sources: Indices, weights: Floats, gain: float32, out: Floats
) -> None:
    """Apply `sliding_taps` along the rows of (C, H, W) planes, into (C, H, outputs).

    The taps must keep every output. `out` may be `planes`.
    """
    width, outputs, count = planes.shape[2], len(sources), sources.shape[1]
    margin = (outputs + count - 1 - width) // 2
    offsets = np.arange(count)
    padded = np.empty(width + 2 * margin, float32)
    middle = padded[margin:]
    for channel in range(len(planes)):
        for y in range(planes.shape[1]):
            row = planes[channel, y]
            for x in range(width):
                middle[x] = row[x]
            for x in range(margin):
                padded[x], padded[-1 - x] = row[sources[0, x]], row[sources[-1, -1 - x]]
            weighted_sum(padded, offsets, 1, weights[0], gain, out[channel, y])
