"""Predictions for labelled tiles, with their groups."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histocaps.train.evaluation.columns import probability_columns
from histocaps.train.evaluation.estimates import Estimate, estimate_all

Array = NDArray[Any]


class Predictions(NamedTuple):
    """One row per tile, or in repeated cross-validation, per tile and repeat."""

    classes: list[str]
    tiles: Array
    labels: Array  # Numbers of the classes.
    probabilities: Array
    groups: Array
    subsets: Array  # train, val or test; in cross-validation, the repeat.

    @classmethod
    def from_columns(
        cls, columns: Mapping[str, Sequence[str]], groups: Mapping[str, Any]
    ) -> "Predictions":
        """From those of a `predictions.csv` or `cv_predictions.csv`, with each tile's group."""
        classes = [name.removeprefix("p_") for name in columns if name.startswith("p_")]
        numbers = {name: number for number, name in enumerate(classes)}
        return cls(
            classes,
            np.array(columns["tile"], object),
            np.array([numbers[name] for name in columns["label"]], np.intp),
            np.array([columns[name] for name in probability_columns(classes)], np.float64).T,
            np.array([groups[tile] for tile in columns["tile"]]),
            np.array(columns["repeat" if "repeat" in columns else "subset"]),
        )

    def where(self, chosen: Array) -> "Predictions":
        return Predictions(self.classes, *(column[chosen] for column in self[1:]))

    def estimates(self) -> dict[str, Estimate]:
        """With the groups in sorted order, so that those of two models can be paired."""
        names, groups = np.unique(self.groups, return_inverse=True)
        return estimate_all(self.labels, self.probabilities, groups, len(names))[0]
