"""The weight maps that decide which input the fusion shows (Ali & Ali, equations 16-17)."""

import numpy as np
from numpy import float32

from pipeline.transforms.arrays import Floats, scratch
from pipeline.transforms.colour import XYZ_FROM_RGB, compress, decode, dot
from pipeline.transforms.elementary import cube_root
from pipeline.transforms.jit import inline, kernel

# Rec. 601 luma; green has the remainder.
LUMA_RED, LUMA_BLUE = float32(0.299), float32(0.114)


def first_share(first: Floats, second: Floats, delta: float) -> Floats:
    """Return the first of two (3, H, W) images' share of the weight, as a (H, W) scratch plane.

        share = (W1 + delta) / (W1 + W2 + 2 delta)
        W = contrast + saliency + saturation

    Contrast is |Laplacian of luma|. Saliency is the distance in L*a*b* / 100 from the blurred
    pixel to the image's mean (Achanta et al., 2009). Saturation is the RMS of RGB - luma.
    """
    lab = scratch("lab", first.shape)
    weights = scratch("weights", (2, *first.shape[1:]))
    for image, weight in zip((first, second), weights, strict=True):
        saliency(lab, to_lab(image, lab), weight)
        add_contrast_and_saturation(image, weight)
    normalise(weights[0].ravel(), weights[1].ravel(), max(float32(delta), float32(1e-30)))
    return np.asarray(weights[0])


@inline
def mirror(index: int, length: int) -> int:
    """Reflect an index about the first and last pixels of an axis."""
    period = max(2 * length - 2, 1)
    index %= period
    return min(index, period - index)


@kernel
def to_lab(image: Floats, lab: Floats) -> Floats:
    """Convert (3, H, W) sRGB planes to L*a*b* / 100, less a constant, and return their means."""
    # Several short loops over a row overlap better in the processor than one long one.
    _, height, width = image.shape
    linear, f = np.empty((3, width), float32), np.empty((3, width), float32)
    sums = np.zeros((3, width))
    for y in range(height):
        for channel in range(3):
            for x in range(width):
                linear[channel, x] = decode(image[channel, y, x])
        for channel in range(3):
            primaries = XYZ_FROM_RGB[channel]
            for x in range(width):
                t = dot(primaries, (linear[0, x], linear[1, x], linear[2, x]))
                f[channel, x] = compress(t, cube_root(t))
        for x in range(width):
            lab[0, y, x] = float32(1.16) * f[1, x]
            lab[1, y, x] = float32(5) * (f[0, x] - f[1, x])
            lab[2, y, x] = float32(2) * (f[1, x] - f[2, x])
        for channel in range(3):
            for x in range(width):
                sums[channel, x] += lab[channel, y, x]
    means = np.empty(3, float32)
    for channel in range(3):
        means[channel] = sums[channel].sum() / (height * width)
    return means


@inline
def binomial(a: float32, b: float32, c: float32, d: float32, e: float32) -> float32:
    """Weight five neighbours by (1, 4, 6, 4, 1) / 16."""
    return (a + e) * float32(1 / 16) + (b + d) * float32(4 / 16) + c * float32(6 / 16)


@kernel
def saliency(lab: Floats, means: Floats, out: Floats) -> None:
    """Write |binomial blur of lab - means| to the (H, W) plane `out`."""
    _, height, width = lab.shape
    rows = np.empty((3, width + 4), float32)
    for y in range(height):
        y0, y1 = mirror(y - 2, height), mirror(y - 1, height)
        y3, y4 = mirror(y + 1, height), mirror(y + 2, height)
        for channel in range(3):
            plane, mean, row = lab[channel], means[channel], rows[channel]
            # Subtracting the mean first leaves a constant image no saliency, not even noise.
            for x in range(width):
                row[x + 2] = binomial(
                    plane[y0, x] - mean,
                    plane[y1, x] - mean,
                    plane[y, x] - mean,
                    plane[y3, x] - mean,
                    plane[y4, x] - mean,
                )
            for x in (-2, -1, width, width + 1):
                row[x + 2] = row[mirror(x, width) + 2]
        for x in range(width):
            squares = float32(0)
            for channel in range(3):
                blurred = binomial(
                    rows[channel, x],
                    rows[channel, x + 1],
                    rows[channel, x + 2],
                    rows[channel, x + 3],
                    rows[channel, x + 4],
                )
                squares += blurred * blurred
            out[y, x] = np.sqrt(squares)


@inline
def luma_over_green(red: float32, green: float32, blue: float32) -> float32:
    """Return luma - green, which is exactly 0 for a grey."""
    return LUMA_RED * (red - green) + LUMA_BLUE * (blue - green)


@inline
def write_luma(image: Floats, y: int, out: Floats) -> None:
    """Write row y's luma, with one mirrored pixel at each end."""
    width = image.shape[2]
    for x in range(width):
        green = image[1, y, x]
        out[x + 1] = green + luma_over_green(image[0, y, x], green, image[2, y, x])
    out[0], out[width + 1] = out[mirror(-1, width) + 1], out[mirror(width, width) + 1]


@kernel
def add_contrast_and_saturation(image: Floats, out: Floats) -> None:
    """Add the two local terms of a (3, H, W) image's weight to the (H, W) plane `out`."""
    _, height, width = image.shape
    lumas = np.empty((3, width + 2), float32)
    above, level, below = lumas[0], lumas[1], lumas[2]
    write_luma(image, mirror(-1, height), level)
    write_luma(image, 0, below)
    for y in range(height):
        above, level, below = level, below, above
        write_luma(image, mirror(y + 1, height), below)
        for x in range(width):
            around = (above[x + 1] + below[x + 1]) + (level[x] + level[x + 2])
            contrast = abs(around - float32(4) * level[x + 1])
            squares = float32(0)
            for channel in range(3):
                chroma = image[channel, y, x] - level[x + 1]
                squares += chroma * chroma
            out[y, x] += contrast + np.sqrt(squares * float32(1 / 3))


@kernel
def normalise(first: Floats, second: Floats, delta: float32) -> None:
    """Replace the first of two flat weight maps with its share."""
    for i in range(len(first)):
        first[i] = (first[i] + delta) / (first[i] + second[i] + (delta + delta))
