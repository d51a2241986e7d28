"""Colour balance (Ali & Ali, equations 12-14)."""

import cv2
import numpy as np
from numpy import float32

from histocaps.pipeline.transforms.arrays import Bytes, Floats, scratch
from histocaps.pipeline.transforms.elementary import clip_unit
from histocaps.pipeline.transforms.jit import kernel

# Red and blue are compensated from green, and green from red.
PARTNERS = (1, 0, 1)


def balance(tile: Bytes, alpha: float) -> Floats:
    """Move each channel of a uint8 (H, W, 3) tile towards its partner's mean.

        I' = clip(I + alpha (mean(P) - mean(I)) (1 - I) P)

    I and its partner P are unchanged input channels in [0, 1]. Returns (3, H, W) scratch planes.
    """
    planes = scratch("planes", (3, *tile.shape[:2]), np.uint8)
    cv2.split(tile, list(planes))
    means = [cv2.sumElems(plane)[0] / (255 * plane.size) for plane in planes]
    out = scratch("balanced", planes.shape)
    for channel, partner in enumerate(PARTNERS):
        strength = float32(alpha * (means[partner] - means[channel]))
        compensate(planes[channel].ravel(), planes[partner].ravel(), strength, out[channel].ravel())
    return out


@kernel
def compensate(channel: Bytes, partner: Bytes, strength: float32, out: Floats) -> None:
    """Compute clip(I + strength (1 - I) P) on flat arrays."""
    level = float32(1 / 255)
    for i in range(len(out)):
        value = float32(channel[i]) * level
        out[i] = clip_unit(value + strength * level * (float32(1) - value) * float32(partner[i]))
