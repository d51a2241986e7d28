"""Thresholded unsharp masking of lightness (Masud et al., section 4.1)."""

import cv2
import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Bytes, Floats, scratch
from histocaps.pipeline.transforms.colour import (
    RGB_FROM_XYZ,
    compress,
    decode_exactly,
    decompress,
    dot,
    encode,
    to_xyz,
)
from histocaps.pipeline.transforms.filters import gaussian_weights
from histocaps.pipeline.transforms.jit import kernel

TRUNCATE = 2.0
# A smaller change to fy is rounding noise.
NEGLIGIBLE = 2e-6
LINEAR_LIGHT = decode_exactly(np.arange(256) / 255).astype(float32)


def unsharp(
    tile: Bytes, radius: float, amount: float, threshold: float, channels: tuple[int, ...]
) -> Floats:
    """Sharpen a uint8 (H, W, 3) sRGB tile; return `channels` as (C, H, W) scratch in [0, 1].

        D = L* - G * L*
        L*' = L* + amount D,  where |D| >= threshold max|D|

    G is a Gaussian of width `radius`, cut at two widths, with the edge pixels repeated. a* and b*
    are unchanged, and colours that leave the gamut are clipped.
    """
    # L* is linear in fy, and holding a* and b* moves fx and fz with it, so L*a*b* is never formed.
    height, width, _ = tile.shape
    f = scratch("compressed xyz", (3, height, width))
    to_compressed_xyz(read_only(tile), f)
    detail = scratch("lightness detail", (height, width))
    weights = gaussian_weights(radius, TRUNCATE)
    cv2.sepFilter2D(f[1], -1, weights, weights, detail, borderType=cv2.BORDER_REPLICATE)
    np.subtract(f[1], detail, out=detail)
    peak = cv2.norm(detail, cv2.NORM_INF)

    out = scratch("unsharp", (len(channels), height, width))
    if min(peak, amount * peak) < NEGLIGIBLE:
        # The round trip would lift an empty channel off zero, and the spectrum sums that error.
        np.divide(tile.transpose(2, 0, 1)[list(channels)], float32(255), out=out)
    else:
        matrix = RGB_FROM_XYZ[list(channels)]
        to_sharpened_srgb(f, detail, float32(amount), float32(threshold * peak), matrix, out)
    return out


def read_only(tile: Bytes) -> Bytes:
    """Return a contiguous read-only view, so that one compiled kernel serves every tile."""
    view = np.ascontiguousarray(tile).view()
    view.flags.writeable = False
    return view


@kernel
def to_compressed_xyz(tile: Bytes, f: Floats) -> None:
    """Convert a uint8 (H, W, 3) sRGB tile to (3, H, W) planes of CIE's fx, fy and fz."""
    # At full precision: an error in fy would carry pixels across the threshold.
    _, height, width = f.shape
    linear = np.empty((3, width), float32)
    for y in range(height):
        for x in range(width):
            for channel in range(3):
                linear[channel, x] = LINEAR_LIGHT[tile[y, x, channel]]
        for x in range(width):
            xyz = to_xyz((linear[0, x], linear[1, x], linear[2, x]))
            f[0, y, x] = compress(xyz[0], True)
            f[1, y, x] = compress(xyz[1], True)
            f[2, y, x] = compress(xyz[2], True)


@kernel
def to_sharpened_srgb(
    f: Floats, detail: Floats, amount: float32, cutoff: float32, matrix: Floats, out: Floats
) -> None:
    """Add the detail that reaches `cutoff` to f, and write one sRGB plane a row of `matrix`."""
    _, height, width = f.shape
    xyz = np.empty((3, width), float32)
    for y in range(height):
        for x in range(width):
            lift = amount * detail[y, x] if abs(detail[y, x]) >= cutoff else float32(0)
            xyz[0, x] = decompress(f[0, y, x] + lift)
            xyz[1, x] = decompress(f[1, y, x] + lift)
            xyz[2, x] = decompress(max(f[2, y, x] + lift, float32(0)))
        for channel in range(len(out)):
            row = matrix[channel]
            for x in range(width):
                out[channel, y, x] = encode(dot(row, (xyz[0, x], xyz[1, x], xyz[2, x])))
