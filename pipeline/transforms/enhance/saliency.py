"""Frequency-tuned saliency (Achanta et al., 2009)."""

import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Floats, scratch
from histocaps.pipeline.transforms.colour import compress, decode, to_xyz
from histocaps.pipeline.transforms.filters import mirror
from histocaps.pipeline.transforms.jit import inline, kernel


def saliency(image: Floats, out: Floats) -> None:
    """Write the saliency of (3, H, W) sRGB planes in [0, 1] to the (H, W) plane `out`.

        saliency = |blur(Lab) - mean(Lab)| / 100

    The blur is the 5 x 5 binomial one, with mirrored borders.
    """
    # The mean forces two passes over the image, and each takes one direction of the blur.
    f = scratch("compressed xyz", image.shape)
    means = convert_and_blur_across(image, f)
    blur_down_to_saliency(f, means, out)


@inline
def binomial(a: float32, b: float32, c: float32, d: float32, e: float32) -> float32:
    """Weight five neighbours by (1, 4, 6, 4, 1) / 16, with no rounding if they are equal."""
    return (
        c + (a + e - float32(2) * c) * float32(1 / 16) + (b + d - float32(2) * c) * float32(1 / 4)
    )


@kernel
def convert_and_blur_across(image: Floats, out: Floats) -> Floats:
    """Write CIE's (fx, fy, fz) of (3, H, W) sRGB planes, blurred along the rows, to `out`.

    Returns their three means before the blur.
    """
    # Sums are kept for each column, since one running sum does not vectorise. They are relative
    # to the first pixel, so that a constant image has no saliency, not even rounding noise.
    _, height, width = image.shape
    linear, f = np.empty((3, width), float32), np.empty((3, width + 4), float32)
    sums, origin = np.zeros((3, width), float32), np.empty(3, float32)
    for y in range(height):
        for channel in range(3):
            for x in range(width):
                linear[channel, x] = decode(image[channel, y, x])
        for x in range(width):
            xyz = to_xyz((linear[0, x], linear[1, x], linear[2, x]))
            f[0, x + 2] = compress(xyz[0], False)
            f[1, x + 2] = compress(xyz[1], False)
            f[2, x + 2] = compress(xyz[2], False)
        for channel in range(3):
            row = f[channel]
            for x in (-2, -1, width, width + 1):
                row[x + 2] = row[mirror(x, width) + 2]
            if y == 0:
                origin[channel] = row[2]
            offset = origin[channel]
            for x in range(width):
                out[channel, y, x] = binomial(
                    row[x], row[x + 1], row[x + 2], row[x + 3], row[x + 4]
                )
                sums[channel, x] += row[x + 2] - offset
    for channel in range(3):
        origin[channel] += sums[channel].sum() / (height * width)
    return origin


@inline
def blur_down(plane: Floats, rows: tuple[int, int, int, int, int], x: int) -> float32:
    """Return the binomial mean of five rows at column x."""
    a, b, c, d, e = rows
    return binomial(plane[a, x], plane[b, x], plane[c, x], plane[d, x], plane[e, x])


@kernel
def blur_down_to_saliency(f: Floats, means: Floats, out: Floats) -> None:
    """Finish the blur of (fx, fy, fz), and write |blur(Lab) - mean(Lab)| / 100 to (H, W) `out`."""
    # L*a*b* is linear in f, so it can be formed after the blur.
    height, width = out.shape
    x_plane, y_plane, z_plane = f[0], f[1], f[2]
    x_mean, y_mean, z_mean = means[0], means[1], means[2]
    for y in range(height):
        above = mirror(y - 2, height), mirror(y - 1, height)
        rows = (*above, y, mirror(y + 1, height), mirror(y + 2, height))
        for x in range(width):
            fx = blur_down(x_plane, rows, x) - x_mean
            fy = blur_down(y_plane, rows, x) - y_mean
            fz = blur_down(z_plane, rows, x) - z_mean
            lightness, a, b = float32(1.16) * fy, float32(5) * (fx - fy), float32(2) * (fy - fz)
            out[y, x] = np.sqrt(lightness * lightness + a * a + b * b)
