"""Describe every view of a tile by a vector that turns and flips leave unchanged."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.copies.signature import COLOUR_SIZE
from pipeline.copies.views import VIEWS, ring_basis, ring_harmonics

# Coarse, so that a view half a step from the true one still has much the same descriptor.
RINGS = 4
ORDERS = 6

# RGB to brightness and two colour differences, scaled so that each varies between matching
# views about as much as one element of the pattern does.
COLOUR_AXES = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]], np.float32).T / [90, 14, 24]
CONTRAST_WEIGHT = 0.5
CONTRAST_FLOOR = 0.1  # Grey levels. Keeps the pattern of a flat view finite.


def describe(signatures: NDArray[Any]) -> NDArray[np.float32]:
    """Compute descriptors (n, views, features), to be compared by Euclidean distance.

    Each holds the view's mean colour, its log contrast, and its pattern at unit contrast.
    """
    grey = signatures["grey"].astype(np.float32)
    colour = signatures["colour"].reshape(-1, COLOUR_SIZE**2, 3) @ COLOUR_AXES
    descriptors = []
    for view in range(len(VIEWS)):
        disc = ring_basis(view, 1, 1, COLOUR_SIZE).real.ravel()
        pattern = _invariants(ring_harmonics(grey, view, RINGS, ORDERS))
        contrast = np.linalg.norm(pattern, axis=1, keepdims=True) + CONTRAST_FLOOR
        parts = [disc @ colour, CONTRAST_WEIGHT * np.log(contrast), pattern / contrast]
        descriptors.append(np.concatenate(parts, axis=1, dtype=np.float32))
    return np.stack(descriptors, axis=1)


def _invariants(harmonics: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Take harmonics (n, rings, orders) to what a turn or flip preserves, in grey levels.

    That is each ring's mean, each wave's amplitude, and the cosine of the phase between a wave
    and that of the next ring out, weighted by their amplitudes.
    """
    waves = harmonics[..., 1:]
    used = ring_basis(0, RINGS, ORDERS)[..., 1:].any(axis=0)
    products = (waves[:, :-1] * waves[:, 1:].conj())[:, used[:-1]]
    phases = products.real / np.sqrt(np.abs(products) + CONTRAST_FLOOR**2)
    return np.concatenate([harmonics[..., 0].real, np.abs(waves[:, used]), phases], axis=1)
