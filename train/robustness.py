"""Predicts tiles again under each stain and brightness shift, through the real transforms."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pipeline.console import progress
from pipeline.transforms.shifts import SHIFTS
from train.classifier import Classifier, Pixels, Tile


def predict_shifted(classifier: Classifier, tiles: Sequence[Tile]) -> dict[str, NDArray[np.intp]]:
    """For each shift, the number of each tile's predicted class."""

    def load(tile: Tile, shift: str) -> Pixels:
        return SHIFTS[shift](classifier.at_working_size(tile))

    shifted = (Tile(tile.name, partial(load, tile, shift)) for tile in tiles for shift in SHIFTS)
    blocks = []
    with progress("stain shifts", len(tiles) * len(SHIFTS)) as bar:
        for block, tensors in classifier.tensors(shifted):
            blocks.append(classifier.model.logits(classifier.inputs(tensors)).argmax(axis=1))
            bar.update(len(block))
    return dict(zip(SHIFTS, np.concatenate(blocks).reshape(len(tiles), -1).T, strict=True))
