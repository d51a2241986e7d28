"""Heat maps by occlusion (Zeiler & Fergus, 2014): hide a patch, and see how the answer weakens."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray
from scipy.special import logsumexp
from skimage.transform import resize

from histocaps.pipeline.errors import InputError
from histocaps.train.saved import SavedModel

Array = NDArray[Any]

CELLS = 8  # A patch is 2 x 2 cells of this grid, and moves a cell at a time.
OPACITY = 0.6


def _patches(size: int) -> Array:
    """bool (patch, size, size)."""
    cells, starts = np.arange(size) * CELLS // size, np.arange(CELLS - 1)[:, None]
    bands = (cells >= starts) & (cells <= starts + 1)
    return np.asarray(bands[:, None, :, None] & bands[None, :, None, :]).reshape(-1, size, size)


def heat_map(saved: SavedModel, tensors: list[Array]) -> Array:
    """(CELLS, CELLS) in [0, 1]: the fall in the predicted class's log odds with a cell hidden."""
    batches, layouts = [], saved.recipe.layouts
    if not any(each.spatial for each in layouts):
        raise InputError("--explain hides places in a tile, and this model's stores have none.")
    for layout, tensor, each in zip(layouts, tensors, saved.card["inputs"], strict=True):
        variants = np.repeat(tensor[None], (CELLS - 1) ** 2, axis=0)
        if layout.spatial:
            variants[_patches(len(tensor))] = each["mean"]
        batches.append(np.concatenate([tensor[None], variants]))
    logits = saved.model.logits(batches)
    predicted = logits[0].argmax()
    odds = logits[:, predicted] - logsumexp(np.delete(logits, predicted, axis=1), axis=1)
    cover = _patches(CELLS)
    heat = (np.tensordot(odds[0] - odds[1:], cover, 1) / cover.sum(0)).clip(0)
    return np.asarray(heat / (heat.max() or 1))


def overlay(pixels: Array, heat: Array) -> Array:
    """The tile, turning from clear through green to yellow where it matters most."""
    heat = resize(heat, pixels.shape[:2], order=3, mode="edge")
    cover = OPACITY * heat[..., None]
    colours = 255 * colormaps["viridis"](heat)[..., :3]
    return np.asarray(np.rint((1 - cover) * pixels + cover * colours), np.uint8)
