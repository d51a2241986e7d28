"""Colour balance and multi-scale fusion (Ali & Ali, 2021, section 3.3)."""

from collections.abc import Callable

import numpy as np

from histocaps.pipeline.transforms.arrays import Bytes, Floats
from histocaps.pipeline.transforms.enhance.balance import balance
from histocaps.pipeline.transforms.enhance.fusion import fuse
from histocaps.pipeline.transforms.enhance.gamma import correct_gamma
from histocaps.pipeline.transforms.enhance.sharpen import sharpen
from histocaps.pipeline.transforms.enhance.weights import first_share
from histocaps.pipeline.transforms.filters import shrink

__all__ = ["enhance", "enhance_steps"]


def enhance(
    tile: Bytes, *, size: int, alpha: float, gamma: float, sigma: float, levels: int, delta: float
) -> Bytes:
    """Enhance a uint8 (H, W, 3) RGB tile at full size, then shrink it to uint8 (size, size, 3).

    The tile is colour-balanced with strength `alpha`. A copy raised to `gamma` and a copy
    sharpened at scale `sigma` are then fused over `levels` pyramid levels, in proportion to
    their weight maps plus `delta`.
    """
    fused = run_steps(tile, alpha, gamma, sigma, levels, delta, lambda name, planes: None)
    return to_bytes(shrink(fused, size))


def enhance_steps(
    tile: Bytes, *, alpha: float, gamma: float, sigma: float, levels: int, delta: float
) -> dict[str, Bytes]:
    """Return the steps of `enhance` as uint8 (H, W, 3) images, for a figure.

    The keys are "balanced", "gamma-corrected", "sharpened", "weight share" and "fused". The
    share is grey: white where the gamma-corrected input has all the weight.
    """
    steps = {}

    def record(name: str, planes: Floats) -> None:
        steps[name] = to_bytes(np.broadcast_to(np.moveaxis(planes, 0, -1), tile.shape))

    run_steps(tile, alpha, gamma, sigma, levels, delta, record)
    return steps


def run_steps(
    tile: Bytes,
    alpha: float,
    gamma: float,
    sigma: float,
    levels: int,
    delta: float,
    observe: Callable[[str, Floats], None],
) -> Floats:
    """Return the fused (3, H, W) scratch planes. `observe` sees each step before it is reused."""
    balanced = balance(tile, alpha)
    observe("balanced", balanced)
    sharpened = sharpen(balanced, sigma)
    corrected = correct_gamma(balanced, gamma)
    observe("gamma-corrected", corrected)
    observe("sharpened", sharpened)
    share = first_share(corrected, sharpened, delta)
    observe("weight share", share[None])
    fused = fuse(corrected, sharpened, share, levels)
    observe("fused", fused)
    return fused


def to_bytes(image: Floats) -> Bytes:
    """Round values in [0, 1] to a new 8-bit array."""
    return np.rint(255 * image).astype(np.uint8, order="C")
