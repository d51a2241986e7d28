"""A fixed synthetic tile, whose tensors show whether other code computes what a store holds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import replacing
from histocaps.pipeline.stores.format import address
from histocaps.pipeline.stores.recipe import StoreRecipe, Tensors, declaration, joined
from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.resize import resample

TILE = "check tile"  # Kept with its tensors, so that a later release may draw another.
WORKING_SIZE = (128, 112)
# Relative L2 error. Another processor's rounding moves a few values by a level, and stays below it.
TOLERANCE = 0.003


def draw_tile() -> Bytes:
    """Pink and purple, with coarse and fine detail and with no symmetry."""
    random = np.random.default_rng(0)
    stain = sum(
        random.integers(0, 50, (144 // side, 144 // side)).repeat(side, 0).repeat(side, 1)
        for side in (1, 3, 16)
    )
    pixels = [245, 225, 240] - np.multiply.outer(stain, [4, 5, 2]) // 4
    return np.asarray(pixels + random.integers(-8, 9, pixels.shape), np.uint8)


def check_tensors(recipe: StoreRecipe, tile: Bytes) -> Tensors:
    """A batch of one, by the same steps as any other tile."""
    return recipe.finish(joined([recipe.row(resample(tile, WORKING_SIZE))], np.stack))


def agrees(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    if found.shape != expected.shape:
        return False
    size = np.linalg.norm(expected.astype(np.float64))
    return bool(np.linalg.norm(found.astype(np.float64) - expected) <= TOLERANCE * size)


def _path(stage: str) -> Path:
    return paths.CHECKS / f"{stage}.npz"


def write_check(recipe: StoreRecipe) -> None:
    """Record the check tile's tensors as the code that has just built the stores gives them."""
    arrays: dict[str, Any] = {TILE: draw_tile()}
    if recipe.is_wanted:
        arrays |= check_tensors(recipe.started(for_check=True), draw_tile())
    with replacing(_path(recipe.stage())) as partial:
        np.savez(partial, **arrays)


def read_check(tensors: Iterable[str]) -> Tensors:
    """The check tile, and these of its tensors."""
    found: Tensors = {}
    for tensor in tensors:
        path = _path(declaration(address(tensor)[0]).stage())
        try:
            with np.load(path) as arrays:
                found |= {TILE: arrays[TILE], tensor: arrays[tensor]}
        except (FileNotFoundError, KeyError) as error:
            raise InputError(f"{path} is missing or out of date. Run `dvc repro`.") from error
    return found
