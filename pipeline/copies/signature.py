"""The part of a tile that is kept for finding its copies."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

SIZE = 50
CENTRE = (SIZE - 1) / 2
COLOUR_SIZE = 10  # Colour is only ever averaged over large discs.
SIGNATURE = np.dtype(
    [("grey", np.uint8, (SIZE, SIZE)), ("colour", np.uint8, (COLOUR_SIZE, COLOUR_SIZE, 3))]
)

# ITU-R BT.601 luma in 256ths: the channel that JPEG preserves best.
LUMA = np.array([77, 150, 29], np.uint16)
CONTRAST = 30  # Grey levels of standard deviation, which nearly always fit in a byte.


def signatures(images: NDArray[np.uint8]) -> NDArray[Any]:
    """Reduce each thumbnail to a row of 2,800 bytes: its luma, and its colour at 10 px.

    The arithmetic is in integers, so a row depends on nothing but its own tile.

    Args:
        images: uint8 (n, 50, 50, 3), whole RGB tiles shrunk by local mean.

    Returns:
        A structured array (n,) of dtype `SIGNATURE`.
    """
    if images.dtype != np.uint8 or images.shape[1:] != (SIZE, SIZE, 3):
        raise ValueError(
            f"`images` must be uint8 of shape (n, {SIZE}, {SIZE}, 3). "
            f"Received: {images.dtype} of shape {images.shape}"
        )
    step = SIZE // COLOUR_SIZE
    blocks = images.reshape(-1, COLOUR_SIZE, step, COLOUR_SIZE, step, 3)
    rows = np.empty(len(images), SIGNATURE)
    rows["grey"] = (images @ LUMA + 128) // 256
    rows["colour"] = (blocks.sum(axis=2, dtype=np.uint16).sum(axis=3) + step**2 // 2) // step**2
    return rows


def without_colour(rows: NDArray[Any]) -> NDArray[Any]:
    """Signatures with no colour, and all of one brightness and contrast.

    Stain normalisation and colour augmentation change little else. Faint tiles stay faint, so that
    the noise of glass does not turn into texture.
    """
    plain = np.zeros_like(rows)
    for row, grey in enumerate(rows["grey"]):
        mean, deviation = (each.item() for each in cv2.meanStdDev(grey))
        gain = min(CONTRAST / (deviation + 1e-6), 1 + deviation / 2)
        plain["grey"][row] = cv2.addWeighted(grey, gain, grey, 0, 128 - gain * mean)
    return plain
