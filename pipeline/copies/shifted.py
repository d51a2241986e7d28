"""Match two photographs of one field, taken with the slide moved and perhaps another exposure.

SIFT (Lowe, 2004) gives each keypoint a position, size and angle, so a single pair of matching
keypoints is enough to guess the warp between two tiles.
"""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.copies.patches import Patches, Placement, frame
from histocaps.pipeline.copies.signature import CENTRE

TILES_PER_GROUP = 2  # The widest tile is only estimated, so the runner-up comes too.
KEYPOINTS = 32  # Per tile. Tiles that share half their area have several of these in common.
CONTRAST_THRESHOLD = 0.01  # A quarter of OpenCV's default, which pale tissue does not reach.

# Squared distance between unit descriptors. Pairs further apart are nearly all chance.
MAX_DISTANCE = 0.03


def representatives(grey: NDArray[np.uint8], groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Choose the least cropped tiles of each group, but never more than half of it.

    A wider crop packs more tissue into the thumbnail, so more of its contrast lies between
    neighbouring pixels. Lone tiles are left out: keypoints cost more than all the rest, and it is
    a link missed between two families of copies that leaks many tiles at once.
    """
    sizes = np.bincount(groups)
    tiles = np.flatnonzero(sizes[groups] > 1)
    fineness = np.array([_fineness(grey[tile]) for tile in tiles])
    tiles = tiles[np.lexsort((-fineness, groups[tiles]))]
    rank = np.arange(len(tiles)) - np.searchsorted(groups[tiles], groups[tiles])
    return tiles[rank < np.minimum(sizes[groups[tiles]] // 2, TILES_PER_GROUP)]


def describe(signatures: NDArray[Any], tiles: NDArray[np.intp]) -> Patches:
    """Describe the strongest keypoints of the given tiles by vectors that a flip leaves unchanged.

    Each is a RootSIFT descriptor added to its mirror image. A patch's place is its x and y from
    the centre of the tile, its size, and its angle in radians.
    """
    sift = cv2.SIFT.create(
        KEYPOINTS, contrastThreshold=CONTRAST_THRESHOLD, enable_precise_upscale=True
    )
    owners, places, histograms = [], [], []
    for tile in tiles:
        keypoints, found = sift.detectAndCompute(signatures["grey"][tile], None)
        for index, point in enumerate(keypoints):
            owners.append(tile)
            places.append([*np.subtract(point.pt, CENTRE), point.size, np.radians(point.angle)])
            histograms.append(found[index])
    # Cells across the keypoint's direction, cells along it, and gradient directions.
    cells = np.sqrt(np.array(histograms, np.float32)).reshape(-1, 4, 4, 8)
    mirrored = cells[:, ::-1, :, -np.arange(8)]
    descriptors = (cells + mirrored)[:, :2].reshape(-1, 64)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    return Patches(
        np.array(owners, np.intp),
        descriptors,
        np.ones(len(owners), bool),
        np.array(places).reshape(-1, 4),
    )


def propose(
    signatures: NDArray[Any], patches: Patches, pairs: NDArray[np.intp]
) -> Iterator[tuple[Placement, Placement]]:
    """Lay each pair of keypoints (n, 2) that is near enough over one another, flipped and not."""
    difference = patches.descriptor[pairs[:, 0]] - patches.descriptor[pairs[:, 1]]
    for first, second in pairs[np.square(difference).sum(axis=1) <= MAX_DISTANCE]:
        for flip in (False, True):
            yield _placement(patches, first, flip), _placement(patches, second, flip=False)


def _placement(patches: Patches, row: int, flip: bool) -> Placement:
    x, y, size, angle = patches.place[row]
    return Placement(patches.tile[row], frame((size, size), angle, flip, x, y))


def _fineness(grey: NDArray[np.uint8]) -> float:
    """The root mean square step between pixels along x, times that along y, over the variance."""
    steps = cv2.norm(grey[1:], grey[:-1]) * cv2.norm(grey[:, 1:], grey[:, :-1]) / grey.size
    return float(steps / (cv2.meanStdDev(grey)[1].item() ** 2 + 1))
