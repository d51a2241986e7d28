"""Resizing of 8-bit tiles. It needs no compiled kernel, and so imports quickly."""

import cv2
import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.transforms.arrays import Bytes, Floats, scratch


def shrink_tile(tile: Bytes, size: int) -> Bytes:
    """Resize a uint8 (H, W, 3) tile to uint8 (size, size, 3) by its local mean.

    Each output pixel is the rounded mean of the area that it covers, with part pixels weighted
    by their overlap, as in `skimage.transform.resize_local_mean`. A smaller tile is enlarged.
    """
    return local_mean(tile, (size, size))


def resample(tile: Bytes, shape: tuple[int, int]) -> Bytes:
    """Resize a uint8 (H, W, 3) tile to `shape`, (height, width); return it if it has that shape.

    An axis that shrinks takes its local mean, and one that grows is interpolated bicubically.
    """
    height, width = shape
    shrunk = (min(height, tile.shape[0]), min(width, tile.shape[1]))
    if tile.shape[:2] != shrunk:
        tile = local_mean(tile, shrunk)
    if shrunk != (height, width):
        tile = np.asarray(cv2.resize(tile, (width, height), interpolation=cv2.INTER_CUBIC))
    return tile


def resample_axis(values: Floats, length: int, axis: int) -> Floats:
    """Along axis 0 or 1, by local means or bicubically, as `resample` does but with no rounding."""
    size = (length, len(values)) if axis else (values.shape[1], length)
    how = cv2.INTER_AREA if length <= values.shape[axis] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(values, size, interpolation=how), np.float32)


def to_side(tile: Bytes, size: int) -> Floats:
    """A float32 (size, size, 3) square. Unrounded, it is one that an exported model can match."""
    return resample_axis(resample_axis(tile.astype(np.float32), size, 0), size, 1)


def crop(tile: Bytes, shape: tuple[int, int]) -> Bytes:
    """Keep the central `shape` of a uint8 (H, W, 3) tile, or all of an axis that is shorter."""
    top, left = (max(0, (have - want) // 2) for have, want in zip(tile.shape, shape, strict=False))
    return np.ascontiguousarray(tile[top : top + shape[0], left : left + shape[1]])


def cell_edges(length: int, cells: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """For each edge of equal cells along an axis, the pixel edge before it and the way beyond."""
    edges = np.arange(cells + 1) * length / cells
    before = np.minimum(edges.astype(int), length - 1)
    return before, edges - before


def local_mean(tile: Bytes, shape: tuple[int, int]) -> Bytes:
    """Average a uint8 (H, W, 3) tile over a grid of `shape` equal cells."""
    # A summed-area table, interpolated at the cells' corners, gives their exact sums. OpenCV's
    # INTER_AREA is several times slower, and is no mean when one axis grows and the other shrinks.
    height, width = tile.shape[:2]
    fits_int32 = 255 * height * width < 2**31
    dtype, depth = (np.int32, cv2.CV_32S) if fits_int32 else (np.float64, cv2.CV_64F)
    sums = scratch("summed area", (height + 1, width + 1, 3), dtype)
    cv2.integral(tile, sums, depth)
    for cells in shape:
        before, beyond = cell_edges(len(sums) - 1, cells)
        low, high = sums[before], sums[before + 1]
        at_edges = low + beyond[:, None, None] * (high - low)
        sums = np.diff(at_edges, axis=0).swapaxes(0, 1)
    cell_area = height * width / (shape[0] * shape[1])
    return np.asarray(np.rint(sums / cell_area), np.uint8, order="C")
