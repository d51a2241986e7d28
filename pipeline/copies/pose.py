"""Find the turn and flip that best lay one view over another."""

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from pipeline.copies.views import VIEWS, ring_harmonics

RINGS = 6
ORDERS = 12
ANGLES = 96  # Steps of under 4 degrees, which is under a pixel's error at the tile's border.


def estimate_poses(
    grey: NDArray[np.uint8], pairs: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Correlate pairs of views at every angle, with and without a flip.

    A turn is a cyclic shift of each ring, so one inverse FFT of the harmonics' products gives
    the correlation at all angles.

    Args:
        grey: (tiles, 50, 50).
        pairs: (n, 2) views, each named `tile * len(VIEWS) + view`.

    Returns:
        Matrices (n, 2, 2) that take (x, y), measured from the centre of the second tile, to the
        same point in the first; and the correlations (n,) at those poses.
    """
    tiles, views = np.divmod(pairs, len(VIEWS))
    harmonics = np.empty((*pairs.shape, RINGS, ORDERS), np.complex64)
    for view in np.unique(views).tolist():
        chosen = views == view
        harmonics[chosen] = ring_harmonics(grey[tiles[chosen]], view, RINGS, ORDERS)
    # Low orders are strong and match by chance; this flattens the spectrum of tissue.
    harmonics *= np.sqrt(np.arange(ORDERS, dtype=np.float32))
    harmonics /= np.linalg.norm(harmonics, axis=(2, 3), keepdims=True) + np.finfo(np.float32).eps

    first, second = harmonics[:, 0], harmonics[:, 1]
    spectra = np.stack([(first * second.conj()).sum(axis=1), (first * second).sum(axis=1)], axis=1)
    correlation = scipy.fft.irfft(spectra, ANGLES).reshape(len(pairs), 2 * ANGLES) * (ANGLES / 2)
    flipped, step = np.divmod(correlation.argmax(axis=1), ANGLES)

    angle, sign = step * 2 * np.pi / ANGLES, 1 - 2 * flipped
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.stack([cos, -sin * sign, sin, cos * sign], axis=1).reshape(-1, 2, 2)
    warps = VIEWS[views[:, 0], :, None] * turn / VIEWS[views[:, 1], None, :]
    return warps, correlation.max(axis=1)
