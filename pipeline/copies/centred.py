"""Match copies that share their centre: turned, flipped, cropped and stretched about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from histocaps.pipeline.copies.patches import Patches, Placement, frame
from histocaps.pipeline.copies.signature import COLOUR_SIZE
from histocaps.pipeline.copies.views import IS_FULL, VIEWS, resolved, ring_basis, ring_harmonics

# Rings and orders. Descriptors are coarse, so that a view half a step from the true one still has
# much the same descriptor. Finding the angle and rejecting chance neighbours takes more.
DESCRIPTOR_HARMONICS = (4, 6)
ANGLE_HARMONICS = (6, 12)

# RGB to brightness and two colour differences. The divisors, in grey levels, and the weight of
# contrast let a slight change of exposure count for less than a change of pattern.
COLOUR_AXES = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]).T / [90, 14, 24]
CONTRAST_WEIGHT = 0.5
CONTRAST_FLOOR = 0.1  # Grey levels. Keeps the pattern of a flat view finite.

ANGLES = 96  # The nearest is then within a pixel at the tile's border.

# The best views of two copies correlate above 0.8, and 99% of chance neighbours below 0.6.
MIN_CORRELATION = 0.6


def describe(signatures: NDArray[Any], tiles: NDArray[np.intp]) -> Patches:
    """Describe each view of the given tiles by a vector that turns and flips leave unchanged.

    It holds the view's mean colour, its log contrast, and its pattern at unit contrast. A patch's
    place is its index in `VIEWS`.
    """
    grey = signatures["grey"][tiles].astype(np.float32)
    colour = signatures["colour"][tiles].reshape(-1, COLOUR_SIZE**2, 3) @ COLOUR_AXES
    descriptors = []
    for view in range(len(VIEWS)):
        disc = ring_basis(view, 1, 1, COLOUR_SIZE).real.ravel()
        pattern = _invariants(ring_harmonics(grey, view, *DESCRIPTOR_HARMONICS))
        contrast = np.linalg.norm(pattern, axis=1, keepdims=True) + CONTRAST_FLOOR
        parts = [disc @ colour, CONTRAST_WEIGHT * np.log(contrast), pattern / contrast]
        descriptors.append(np.concatenate(parts, axis=1, dtype=np.float32))
    views = np.repeat(np.arange(len(VIEWS)), len(tiles))
    return Patches(np.tile(tiles, len(VIEWS)), np.concatenate(descriptors), IS_FULL[views], views)


def propose(
    signatures: NDArray[Any], patches: Patches, pairs: NDArray[np.intp]
) -> Iterator[tuple[Placement, Placement]]:
    """Find the turn and flip that lay each pair of views (n, 2) over one another, if any does.

    A turn is a cyclic shift of each ring, so one inverse FFT of the harmonics' products gives
    the correlation at all angles.
    """
    tiles, views = patches.tile[pairs], patches.place[pairs]
    first, second = _unit_harmonics(signatures["grey"], tiles, views).swapaxes(0, 1)
    spectra = np.stack([first * second.conj(), first * second], axis=1).sum(axis=2)
    correlation = scipy.fft.irfft(spectra, ANGLES).reshape(-1, 2 * ANGLES) * (ANGLES / 2)
    for pair in np.flatnonzero(correlation.max(axis=1) >= MIN_CORRELATION):
        flip, step = divmod(correlation[pair].argmax(), ANGLES)
        turned = frame(VIEWS[views[pair, 0]], 2 * np.pi * step / ANGLES, flip)
        upright = frame(VIEWS[views[pair, 1]])
        yield Placement(tiles[pair, 0], turned), Placement(tiles[pair, 1], upright)


def _invariants(harmonics: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Take harmonics (n, rings, orders) to what a turn or flip preserves, in grey levels.

    That is each ring's mean, each wave's amplitude, and the cosine of the phase between a wave
    and that of the next ring out, weighted by their amplitudes.
    """
    waves = harmonics[..., 1:]
    used = resolved(*DESCRIPTOR_HARMONICS)[:, 1:]
    products = (waves[:, :-1] * waves[:, 1:].conj())[:, used[:-1]]
    phases = products.real / np.sqrt(np.abs(products) + CONTRAST_FLOOR**2)
    return np.concatenate([harmonics[..., 0].real, np.abs(waves[:, used]), phases], axis=1)


def _unit_harmonics(
    grey: NDArray[np.uint8], tiles: NDArray[np.intp], views: NDArray[np.intp]
) -> NDArray[np.complex64]:
    """Expand pairs of views (n, 2) into harmonics (n, 2, rings, orders) of unit norm."""
    harmonics = np.empty((*views.shape, *ANGLE_HARMONICS), np.complex64)
    for view in np.unique(views).tolist():
        chosen = views == view
        harmonics[chosen] = ring_harmonics(grey[tiles[chosen]], view, *ANGLE_HARMONICS)
    # Low orders are strong in tissue and match by chance, so the spectrum is flattened.
    harmonics *= np.sqrt(np.arange(harmonics.shape[-1], dtype=np.float32))
    harmonics /= np.linalg.norm(harmonics, axis=(2, 3), keepdims=True) + CONTRAST_FLOOR
    return harmonics
