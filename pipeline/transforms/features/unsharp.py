"""Thresholded unsharp masking of lightness (Masud et al., section 4.1)."""

import numpy as np
from numpy import float32

from pipeline.transforms.arrays import Bytes, Floats, scratch
from pipeline.transforms.colour import (
    RGB_FROM_XYZ,
    XYZ_FROM_RGB,
    compress,
    decode_exactly,
    decompress,
    dot,
    encode,
)
from pipeline.transforms.elementary import exact_cube_root
from pipeline.transforms.filters import filter_horizontally, filter_vertically, gaussian_taps
from pipeline.transforms.jit import kernel

TRUNCATE = 2.0
LINEAR_LIGHT = decode_exactly(np.arange(256) / 255).astype(float32)


def unsharp(
    planes: Bytes, radius: float, amount: float, threshold: float, channels: tuple[int, ...]
) -> Floats:
    """Sharpen uint8 (3, H, W) sRGB planes; return `channels` as scratch planes in [0, 1].

        D = L* - G * L*
        L*' = L* + amount D,  where |D| >= threshold max|D|

    G is a Gaussian of width `radius`, cut at two widths, with the edge pixels repeated. a* and b*
    are unchanged, and colours that leave the gamut are clipped.
    """
    # L* is linear in fy, and holding a* and b* moves fx and fz with it, so L*a*b* is never formed.
    _, height, width = planes.shape
    f = scratch("compressed xyz", planes.shape)
    to_compressed_xyz(planes, f)
    detail = scratch("lightness detail", (1, height, width))
    filter_vertically(f[1:2], *gaussian_taps(height, radius, TRUNCATE, "edge"), detail)
    filter_horizontally(detail, *gaussian_taps(width, radius, TRUNCATE, "edge"), detail)
    np.subtract(f[1:2], detail, out=detail)
    cutoff = float32(threshold) * max(detail.max(), -detail.min())
    out = scratch("unsharp", (len(channels), height, width))
    to_sharpened_srgb(f, detail[0], float32(amount), cutoff, RGB_FROM_XYZ[list(channels)], out)
    return out


@kernel
def to_compressed_xyz(planes: Bytes, f: Floats) -> None:
    """Convert uint8 (3, H, W) sRGB planes to CIE's fx, fy and fz."""
    # At full precision: an error in fy would carry pixels across the threshold.
    _, height, width = planes.shape
    linear = np.empty((3, width), float32)
    for y in range(height):
        for channel in range(3):
            for x in range(width):
                linear[channel, x] = LINEAR_LIGHT[planes[channel, y, x]]
        for channel in range(3):
            primaries = XYZ_FROM_RGB[channel]
            for x in range(width):
                t = dot(primaries, (linear[0, x], linear[1, x], linear[2, x]))
                f[channel, y, x] = compress(t, exact_cube_root(t))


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
