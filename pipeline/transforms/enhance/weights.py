"""The weight maps that decide which input the fusion shows (Ali & Ali, equations 16-17)."""

import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Floats, scratch
from histocaps.pipeline.transforms.enhance.saliency import saliency
from histocaps.pipeline.transforms.filters import mirror
from histocaps.pipeline.transforms.jit import inline, kernel

# Rec. 601 luma; green has the remainder.
LUMA_RED, LUMA_BLUE = float32(0.299), float32(0.114)
# A smaller delta would round to zero in float32, and leave a flat grey tile's share undefined.
SMALLEST_DELTA = 1e-30


def first_share(first: Floats, second: Floats, delta: float) -> Floats:
    """Return the first of two (3, H, W) images' share of the weight, as (H, W) scratch.

        share = (W1 + delta) / (W1 + W2 + 2 delta)
        W = contrast + saliency + saturation

    Contrast is |Laplacian of luma|, with mirrored borders. Saturation is the RMS of RGB - luma.
    """
    weights = scratch("weights", (2, *first.shape[1:]))
    for image, weight in zip((first, second), weights, strict=True):
        saliency(image, weight)
        add_contrast_and_saturation(image, weight)
    normalise(weights[0].ravel(), weights[1].ravel(), float32(max(delta, SMALLEST_DELTA)))
    return np.asarray(weights[0])


@inline
def write_luma(image: Floats, y: int, out: Floats) -> None:
    """Write row y's luma, with one mirrored pixel at each end."""
    # In this form a grey's luma is exactly its green, which leaves it no saturation.
    width = image.shape[2]
    for x in range(width):
        red, green, blue = image[0, y, x], image[1, y, x], image[2, y, x]
        out[x + 1] = green + LUMA_RED * (red - green) + LUMA_BLUE * (blue - green)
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
