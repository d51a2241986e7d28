"""Central ellipses of a tile, and their expansion in ring harmonics.

Two copies share a disc about the centre of their source. In a tile that was cropped unevenly
and resized, that disc is an ellipse along the tile's axes. A view is one guess at it. Seen as
the unit disc, matching views of two copies differ only by a turn and perhaps a flip.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.copies.signature import SIZE

# Neighbouring views differ by these ratios, which the descriptors and alignment can bridge.
ZOOM_STEP = 0.89
STRETCH_STEP = 1.19

# How many zooms go with each stretch. Augmentor's crop after a turn of 25 degrees keeps 0.67 of
# the width and 0.40 of the height, so zooms reach 0.4 and stretches 1.68. A stretched tile has
# been cropped already, and needs fewer zooms to reach the tightest crop.
ZOOMS_BY_STRETCH = (9, 4, 3, 1)


def _list_views() -> NDArray[np.float64]:
    views = set()
    for stretch, zooms in enumerate(ZOOMS_BY_STRETCH):
        for zoom in range(zooms):
            major = ZOOM_STEP**zoom
            minor = major / STRETCH_STEP**stretch
            views |= {(major, minor), (minor, major)}
    return np.array(sorted(views, reverse=True))


# (views, 2): the semi-axes along x and y, as fractions of half the tile.
VIEWS = _list_views()

# The views that touch the tile's border. The largest disc that two copies share is one of these
# in the copy that was cropped more tightly.
IS_FULL = VIEWS.max(axis=1) == 1


def resolved(rings: int, orders: int) -> NDArray[np.bool_]:
    """Mark the harmonics (rings, orders) whose waves are at least two ring spacings long."""
    return np.arange(orders) <= np.pi * (np.arange(rings)[:, None] + 0.5)


@cache
def ring_basis(view: int, rings: int, orders: int, size: int = SIZE) -> NDArray[np.complex64]:
    """Weights that take a flattened image to the ring harmonics of one view.

    With (r, t) the polar coordinates of the view's unit disc, harmonic (k, m) is the mean of
    `image * exp(-i m t)` under a raised cosine in r about ring k. Turning the disc by an angle a
    multiplies it by `exp(-i m a)`, and a flip conjugates it. Harmonics that are not `resolved`
    are left at zero.

    Returns:
        complex64 (size * size, rings, orders).
    """
    axis = (np.arange(size) + 0.5) * 2 / size - 1
    point = (axis / VIEWS[view, 0] + 1j * axis[:, None] / VIEWS[view, 1]).reshape(-1, 1, 1)
    centre = np.arange(rings)[:, None] + 0.5
    order = np.arange(orders)
    offset = np.clip(np.abs(point) * (rings + 0.5) - centre, -1, 1)
    window = np.cos(offset * np.pi / 2) ** 2
    window /= window.sum(axis=0)
    basis = window * np.exp(-1j * order * np.angle(point)) * resolved(rings, orders)
    # On a pixel grid the waves do not quite cancel, and brightness would leak into them.
    basis -= window * basis.sum(axis=0) * (order > 0)
    return np.asarray(basis, np.complex64)


def ring_harmonics(
    grey: NDArray[np.uint8 | np.float32], view: int, rings: int, orders: int
) -> NDArray[np.complex64]:
    """Expand one view of each tile (n, 50, 50) into harmonics (n, rings, orders).

    The view's mean brightness is taken out, and each ring is weighted by the root of its area,
    so that the sum of squares measures the view's contrast.
    """
    basis = ring_basis(view, rings, orders).reshape(SIZE * SIZE, -1).view(np.float32)
    pixels = grey.reshape(-1, SIZE * SIZE).astype(np.float32, copy=False)
    harmonics = (pixels @ basis).view(np.complex64).reshape(-1, rings, orders)
    area = (2 * np.arange(rings, dtype=np.float32) + 1) / rings**2
    harmonics[..., 0] -= (harmonics[..., 0] @ area)[:, None]
    harmonics *= np.sqrt(area)[:, None]
    return harmonics
