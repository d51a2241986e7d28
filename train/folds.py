"""The grouped folds of a cross-validation, over the train and val rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.params import Split
from histocaps.pipeline.split.assignment import group_folds, stratified_group_split
from histocaps.train.dataset import Dataset

Rows = NDArray[np.intp]


class Fold(NamedTuple):
    repeat: int  # Both count from 1.
    number: int
    train: Rows
    val: Rows  # The fold's epoch is chosen on these, and never on the rows that it scores.
    scored: Rows


def plan_folds(dataset: Dataset, count: int, repeats: int, split: Split) -> list[Fold]:
    """With fewer groups than `count`, each group is a fold.

    A fold sets val rows aside only if the saved model does, so that both are fitted alike.
    """
    rows, names = dataset.rows("train", "val"), np.array(dataset.classes)[dataset.labels]
    if (count := min(count, len(set(dataset.groups[rows])))) < 2:
        raise InputError("cross-validation needs two groups or more.")
    val = split.val if len(dataset.rows("val")) else 0
    shares = {"train": 1 - val} | ({"val": val} if val else {})
    plan = []
    for repeat in range(repeats):
        seed = split.seed + repeat
        places = np.array(
            group_folds(dataset.groups[rows].tolist(), names[rows].tolist(), count, seed)
        )
        for number in range(count):
            rest = rows[places != number]
            inner = np.array(
                stratified_group_split(
                    dataset.groups[rest].tolist(), names[rest].tolist(), shares, seed
                )
            )
            plan.append(
                Fold(
                    repeat + 1,
                    number + 1,
                    rest[inner == "train"],
                    rest[inner == "val"],
                    rows[places == number],
                )
            )
    return plan
