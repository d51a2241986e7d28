"""Synthetic tiles, and the parameters and strategies that the transforms' tests share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from scipy import ndimage

ENHANCE = {"alpha": 1.0, "gamma": 2.0, "sigma": 5.0, "levels": 5, "delta": 0.1}
FEATURES = {"radius": 2.0, "amount": 2.0, "threshold": 0.1, "wavelet": "haar", "channels": (0, 1)}
COLOURS = [(0, 0, 0), (255, 255, 255), (128, 128, 128), (230, 150, 200), (0, 0, 255), (1, 0, 2)]

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def tissue(height, width, seed=0):
    """Return a read-only tile of grainy purple blobs on pink and white, like an H&E stain."""
    random = np.random.default_rng(seed)
    density = ndimage.gaussian_filter(random.normal(size=(height, width, 1)), (2, 2, 0)) * 4 + 0.4
    tile = 255 - density * [110, 190, 80] + random.normal(0, 6, (height, width, 3))
    tile = tile.clip(0, 255).astype(np.uint8)
    tile.flags.writeable = False
    return tile


def noise(height, width, seed=0):
    """Return a tile of independent colours from the whole gamut."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def constant(height, width, colour):
    """Return a tile of one colour."""
    return np.full((height, width, 3), colour, np.uint8)


sides = st.integers(1, 6) | st.integers(1, 70)
tiles = st.builds(
    lambda make, *arguments: make(*arguments),
    st.sampled_from([tissue, noise]),
    sides,
    sides,
    st.integers(0, 1000),
)
