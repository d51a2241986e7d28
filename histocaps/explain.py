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


def _occluded(tensor: Array, fill: Any) -> Array:
    """The tensor, and then a copy with each patch filled in turn, unless `fill` is None."""
    variants = np.repeat(tensor[None], 1 + (CELLS - 1) ** 2, axis=0)
    if fill is not None:
        variants[1:][_patches(len(tensor))] = fill
    return variants


def heat_map(saved: SavedModel, tile: Array) -> Array:
    """(CELLS, CELLS) in [0, 1]: the fall in the predicted class's log odds with a cell hidden."""
    recipe = saved.recipe
    variants: dict[str, Array] = {}
    fills = {
        name: each["mean"]
        for name, layout, each in zip(
            recipe.tensors, recipe.layouts, saved.card["inputs"], strict=True
        )
        if layout.spatial
    }
    if not fills and not any(each.runs_network for each in saved.transforms):
        raise InputError("--explain hides places in a tile, and this model's stores have none.")
    for transform in saved.transforms:
        variants |= transform.finish(
            {
                name: _occluded(
                    row, row.mean((0, 1)) if transform.runs_network else fills.get(name)
                )
                for name, row in transform.row(tile).items()
            }
        )
    logits = saved.model.logits([variants[name] for name in recipe.tensors])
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
