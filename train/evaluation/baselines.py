"""Two models that know no histology, which a result has to beat to mean anything."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Array = NDArray[Any]


def predict_baselines(
    colours: Array, labels: Array, classes: int, folds: Iterable[tuple[Array, Array]]
) -> dict[str, Array]:
    """Each baseline's probabilities for the scored rows of each (fitted, scored) fold in turn."""
    commonest, by_colour = [], []
    for fitted, scored in folds:
        present = np.bincount(labels[fitted], minlength=classes)
        commonest.append(np.eye(classes)[np.full(len(scored), present.argmax())])
        by_colour.append(commonest[-1].copy())
        if np.count_nonzero(present) > 1:
            model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            model.fit(colours[fitted], labels[fitted])
            by_colour[-1][:, present > 0] = model.predict_proba(colours[scored])
    return {
        "the commonest class": np.concatenate(commonest),
        "mean colour alone": np.concatenate(by_colour),
    }
