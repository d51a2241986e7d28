"""Multi-scale fusion (Ali & Ali, equation 18) on Burt and Adelson's pyramids."""

import cv2
import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Floats, scratch
from histocaps.pipeline.transforms.elementary import clip_unit
from histocaps.pipeline.transforms.filters import mirror
from histocaps.pipeline.transforms.jit import inline, kernel


def fuse(first: Floats, second: Floats, share: Floats, levels: int) -> Floats:
    """Fuse two (3, H, W) images into `first`, clipped to [0, 1], and return it.

        fused = collapse(sum over inputs k of G_l(share_k) L_l(input_k))

    G and L are Gaussian and Laplacian pyramids of `levels` levels. `share` is the first image's
    (H, W) share, and the second image has the rest.
    """
    # The shares sum to one, so the result is the second image plus the first one's share of
    # their difference, and one Laplacian pyramid does for two.
    shares = [share]
    for level in range(1, levels):
        shares.append(reduce(shares[-1], f"share {level}"))
    for plane, base in zip(first, second, strict=True):
        plane -= base
        blend(plane, shares)
        add_clipped(plane.ravel(), base.ravel())
    return first


def blend(plane: Floats, shares: list[Floats]) -> None:
    """Weight each Laplacian band of a (H, W) plane by its level of `shares`, in place."""
    if len(shares) == 1:
        plane *= shares[0]
        return
    coarse = reduce(plane, f"coarse {len(shares)}")
    blended = scratch(f"blended {len(shares)}", coarse.shape)
    blended[...] = coarse
    blend(blended, shares[1:])
    collapse_level(plane, shares[0], coarse, blended)


def reduce(plane: Floats, name: str) -> Floats:
    """Blur a (H, W) plane binomially and keep its even rows and columns, in scratch `name`."""
    height, width = plane.shape
    out = scratch(name, ((height + 1) // 2, (width + 1) // 2))
    cv2.pyrDown(plane, out)
    return out


@inline
def expand_row(coarse: Floats, y: int, padded: Floats, out: Floats) -> None:
    """Write row y of `coarse` doubled in size, as `cv2.pyrUp` would; `padded` is work space."""
    height, width = coarse.shape
    here = y // 2
    above, below = mirror(here - 1, height), min(here + 1, height - 1)
    if y % 2:
        for x in range(width):
            padded[x + 1] = (coarse[here, x] + coarse[below, x]) * float32(1 / 2)
    else:
        for x in range(width):
            sides = coarse[above, x] + coarse[below, x]
            padded[x + 1] = sides * float32(1 / 8) + coarse[here, x] * float32(6 / 8)
    padded[0], padded[width + 1] = padded[min(2, width)], padded[width]
    for x in range(width):
        left, middle, right = padded[x], padded[x + 1], padded[x + 2]
        out[2 * x] = (left + right) * float32(1 / 8) + middle * float32(6 / 8)
        out[2 * x + 1] = (middle + right) * float32(1 / 2)


@kernel
def collapse_level(plane: Floats, share: Floats, coarse: Floats, blended: Floats) -> None:
    """Replace `plane` with share * (plane - expand(coarse)) + expand(blended)."""
    height, width = plane.shape
    padded = np.empty(coarse.shape[1] + 2, float32)
    smooth, rest = np.empty(width + 1, float32), np.empty(width + 1, float32)
    for y in range(height):
        expand_row(coarse, y, padded, smooth)
        expand_row(blended, y, padded, rest)
        for x in range(width):
            plane[y, x] = share[y, x] * (plane[y, x] - smooth[x]) + rest[x]


@kernel
def add_clipped(values: Floats, base: Floats) -> None:
    """Add one flat array to another in place, clipping to [0, 1]."""
    for i in range(len(values)):
        values[i] = clip_unit(values[i] + base[i])
