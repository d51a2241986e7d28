"""Separable linear filters on float32 (C, H, W) planes.

A filter is a table of taps, built once for each length of axis, and one kernel applies them all.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from histocaps.pipeline.transforms.arrays import Floats, scratch
from histocaps.pipeline.transforms.jit import inline, kernel

Indices = NDArray[np.intp]
Doubles = NDArray[np.float64]

CACHED_TABLES = 64
TERMS_PER_PASS = 4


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
    # Weightless taps fill the last of the kernel's passes, which follow the first tap.
    passes = max(-(-(sources.shape[1] - 1) // TERMS_PER_PASS), 1)
    filler = ((0, 0), (0, 1 + passes * TERMS_PER_PASS - sources.shape[1]))
    return Taps(
        np.ascontiguousarray(np.pad(sources, filler, mode="edge")),
        np.ascontiguousarray(np.pad(weights, filler), float32),
        float32(weights[0].sum()),
    )


def sliding_taps(
    length: int, starts: Indices, weights: Doubles, border: Literal["reflect", "symmetric"]
) -> Taps:
    """Lay `weights` along an axis from each of `starts`, extending it as `numpy.pad` does."""
    positions = starts[:, None] + np.arange(len(weights))
    margin = np.abs(positions).max()
    return make_taps(np.pad(np.arange(length), margin, mode=border)[positions + margin], weights)


def gaussian_weights(sigma: float, truncate: float) -> Doubles:
    """Return the weights of `scipy.ndimage.gaussian_filter1d`."""
    radius = int(truncate * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


@lru_cache(CACHED_TABLES)
def local_mean_taps(length: int, size: int) -> Taps:
    """Weight each pixel of an axis by its overlap with each of `size` equal cells."""
    edges = np.arange(size + 1)[:, None] * length / size
    start, stop = edges[:-1], edges[1:]
    pixels = start.astype(np.intp) + np.arange(int((np.ceil(stop) - np.floor(start)).max()))
    overlap = np.maximum(np.minimum(pixels + 1, stop) - np.maximum(pixels, start), 0)
    return make_taps(np.minimum(pixels, length - 1), overlap * size / length)


def shrink(planes: Floats, size: int) -> Floats:
    """Resize (C, H, W) planes by their local mean, to a (size, size, C) scratch image."""
    _, height, width = planes.shape
    rows = filter_vertically(planes, local_mean_taps(height, size), "shrunk")
    return filter_horizontally(rows, [local_mean_taps(width, size)], "shrunk").transpose(1, 2, 0)


def filter_vertically(planes: Floats, taps: Taps, name: str) -> Floats:
    """Filter the columns of (C, H, W) planes into scratch `name`, which must not hold them."""
    out = scratch(name, (len(planes), len(taps.sources), planes.shape[2]))
    mix_rows(planes, *taps, out)
    return out


def filter_horizontally(planes: Floats, chain: list[Taps], name: str) -> Floats:
    """Filter the rows of (C, H, W) planes by each of `chain` in turn, into scratch `name`."""
    # Taps that resample vectorise only across the other axis, so the planes are transposed.
    channels, height, width = planes.shape
    columns = scratch("columns", (1, width, channels * height))
    cv2.transpose(planes.reshape(-1, width), columns[0])
    for index, taps in enumerate(chain):
        columns = filter_vertically(columns, taps, f"columns {index % 2}")
    out = scratch(name, (channels, height, columns.shape[1]))
    cv2.transpose(columns[0], out.reshape(channels * height, -1))
    return out


@kernel
def mix_rows(planes: Floats, sources: Indices, weights: Floats, gain: float32, out: Floats) -> None:
    """Apply `Taps` down the columns of (C, H, W) planes, into (C, outputs, W)."""
    for channel in range(len(planes)):
        for y in range(len(sources)):
            weighted_sum(planes[channel], sources[y], weights[y], gain, out[channel, y])


@inline
def weighted_sum(plane: Floats, rows: Indices, weights: Floats, gain: float32, out: Floats) -> None:
    """Write the sum over k of weights[k] * plane[rows[k]]."""
    # Summing differences from the first row leaves no rounding noise where the input is flat.
    # Taking four of them a pass saves loads and stores of the running sum.
    first = rows[0]
    for k in range(1, len(rows), TERMS_PER_PASS):
        a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
        wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for x in range(len(out)):
            base = plane[first, x]
            near = wa * (plane[a, x] - base) + wb * (plane[b, x] - base)
            far = wc * (plane[c, x] - base) + wd * (plane[d, x] - base)
            out[x] = (gain * base if k == 1 else out[x]) + (near + far)


@inline
def mirror(index: int, length: int) -> int:
    """Reflect an index, at most two pixels outside an axis, about the axis's end pixels."""
    last = length - 1
    return min(abs(last - abs(last - abs(index))), last)
