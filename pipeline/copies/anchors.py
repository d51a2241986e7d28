"""Anchors: the small spots of a tile by which another tile that overlaps it is recognised."""

import math
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.copies.signature import SIZE

SIDE = 160  # Tiles are brought to about this many pixels a side.
MOST_ENLARGED = 1.9  # Beyond that, the anchors of a small tile would be the noise of its JPEG.
SIGMAS = (1.3, 2.6)  # Of the difference of Gaussians whose extremes are the anchors.
LEAST_CONTRAST = 0.5  # Grey levels of that difference. The noise of glass stays below it.
MOST_ANCHORS = 192
PATCH, STEP = 8, 1.75  # Samples along a side of an anchor's patch, and the pixels between them.
MARGIN = 7  # Pixels at the border, where a patch would leave the tile.
HASHES, BITS = 3, 32
WHITENING = 0.3  # Half of that fall. More would raise the noise of JPEG too.

# The place is in 256ths of a pixel of the signature's thumbnail.
ANCHOR = np.dtype([("place", np.uint16, 2), ("hashes", np.uint32, HASHES)])


@cache
def _projection() -> NDArray[np.float32]:
    """Random directions among the odd patterns of a patch, since all spots share the even ones.

    Tissue's spectrum falls steeply, so finer cosines weigh more, or a few would decide every bit.
    """
    down, across = np.indices((PATCH, PATCH))
    is_used = ((down + across) % 2 == 1) & (down + across < PATCH)
    weights = is_used * np.exp(WHITENING * np.hypot(down, across))
    spectra = weights * np.random.default_rng(0).standard_normal((HASHES * BITS, PATCH, PATCH))
    return np.stack([cv2.idct(each).ravel() for each in spectra], axis=1, dtype=np.float32)


def _extremes(response: NDArray[Any]) -> NDArray[np.float32]:
    """The (x, y) of the strongest peaks of a response, refined by a parabola along each axis."""
    is_peak = (response >= cv2.dilate(response, np.ones((5, 5)))) & (response > LEAST_CONTRAST)
    y, x = np.array(np.nonzero(is_peak[MARGIN:-MARGIN, MARGIN:-MARGIN])) + MARGIN
    strongest = np.argsort(-response[y, x], kind="stable")[:MOST_ANCHORS]
    y, x = y[strongest], x[strongest]
    before = np.column_stack([response[y, x - 1], response[y - 1, x]])
    after = np.column_stack([response[y, x + 1], response[y + 1, x]])
    curvature = np.maximum(2 * response[y, x, None] - before - after, 1e-6)
    return np.asarray(np.column_stack([x, y]) + (after - before) / (2 * curvature), np.float32)


def find_anchors(tile: NDArray[np.uint8]) -> NDArray[Any]:
    """Up to `MOST_ANCHORS` rows of dtype `ANCHOR`, for a uint8 (H, W, 3) RGB tile."""
    grey = cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY)
    while min(grey.shape) >= 2 * SIDE:
        grey = cv2.pyrDown(grey)
    scale = min(SIDE / math.sqrt(grey.size), MOST_ENLARGED)
    size = [max(round(scale * length), 3 * MARGIN) for length in grey.shape[::-1]]
    image = cv2.resize(grey.astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    fine, coarse = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in SIGMAS)
    places = _extremes(coarse - fine)  # Dark spots, such as nuclei.
    anchors = np.empty(len(places), ANCHOR)
    if len(places):
        grid = (np.indices((PATCH, PATCH)).reshape(2, -1).T[:, ::-1] - (PATCH - 1) / 2) * STEP
        where = places[:, None] + grid.astype(np.float32)
        patches = cv2.remap(fine, where[..., 0], where[..., 1], cv2.INTER_LINEAR)
        signs = (patches @ _projection() > 0).reshape(-1, HASHES, BITS)
        anchors["hashes"] = signs @ (1 << np.arange(BITS, dtype=np.uint32))
        anchors["place"] = np.rint((places + 0.5) / size * SIZE * 256)
    return anchors
