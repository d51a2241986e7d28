"""Fixed changes of stain and brightness, as another laboratory or scanner might make.

Each takes and gives a uint8 (H, W, 3) RGB tile. None uses a formula of the training augmentation.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from histocaps.pipeline.transforms.arrays import Bytes

LUMA = np.array([0.299, 0.587, 0.114])
# RGB to Y, Cb and Cr (ITU-R BT.601).
TO_YCBCR = np.array([LUMA, ([0, 0, 1] - LUMA) / 1.772, ([1, 0, 0] - LUMA) / 1.402])


def change_chroma(tile: Bytes, gain: float = 1, degrees: float = 0) -> Bytes:
    """Scale (Cb, Cr) by `gain` and turn it from Cb toward Cr, keeping Y and so every grey."""
    cos, sin = gain * np.cos(np.radians(degrees)), gain * np.sin(np.radians(degrees))
    turn = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return np.asarray(cv2.transform(tile, np.linalg.solve(TO_YCBCR, turn @ TO_YCBCR)))


def change_gamma(tile: Bytes, gamma: float) -> Bytes:
    """`255 (x / 255) ^ gamma`, keeping black and white."""
    table = np.rint(255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8)
    return np.asarray(cv2.LUT(tile, table))


SHIFTS: dict[str, Callable[[Bytes], Bytes]] = {
    "paler": partial(change_chroma, gain=0.7),
    "deeper": partial(change_chroma, gain=1.3),
    "bluer": partial(change_chroma, degrees=-15),
    "redder": partial(change_chroma, degrees=15),
    "brighter": partial(change_gamma, gamma=1 / 1.3),
    "darker": partial(change_gamma, gamma=1.3),
}
