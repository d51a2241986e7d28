"""The terms in which every kind of match is put: patches, and where they lie in tiles."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Patches(NamedTuple):
    """Regions of tiles, one to a row.

    Attributes:
        tile: (n,), the tile that holds the patch.
        descriptor: (n, features). Patches that show the same thing are near in Euclidean distance.
        is_query: (n,), whether to look for this patch's neighbour. Any patch can be a neighbour.
        place: (n, ...), where the patch lies in its tile, in the terms of the module that made it.
    """

    tile: NDArray[np.intp]
    descriptor: NDArray[np.float32]
    is_query: NDArray[np.bool_]
    place: NDArray[Any]


class Placement(NamedTuple):
    """A tile, and how a patch that it may share with another tile lies in it.

    Attributes:
        tile: The tile's index.
        frame: (3, 3), takes (x, y, 1) in the patch to pixels from the centre of the tile.
    """

    tile: int
    frame: NDArray[np.float64]


def frame(
    size: tuple[float, float], angle: float = 0, flip: bool = False, x: float = 0, y: float = 0
) -> NDArray[np.float64]:
    """Compose the matrix (3, 3) that flips y, turns by radians, scales each axis, then shifts."""
    cos, sin, sign = np.cos(angle), np.sin(angle), -1 if flip else 1
    width, height = size
    return np.array(
        [[width * cos, -width * sin * sign, x], [height * sin, height * cos * sign, y], [0, 0, 1]]
    )
