"""Temperature scaling (Guo et al., 2017), which leaves the predicted class as it is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

LOG_RANGE = (-4.0, 4.0)


def probabilities(logits: NDArray[Any], temperature: float | None) -> NDArray[np.float64]:
    return np.asarray(np.exp(log_softmax(logits / (temperature or 1), axis=1)))


def fit_temperature(logits: NDArray[Any], labels: NDArray[Any]) -> float:
    """The temperature with the least log loss on held-out tiles.

    As in Platt scaling, the targets allow for one error more than was seen. Otherwise a
    validation set with no errors would drive every confidence to 1.
    """
    doubt = 1 / (len(labels) + 2)
    targets = np.full(logits.shape, doubt / (logits.shape[1] - 1))
    targets[np.arange(len(labels)), labels] = 1 - doubt

    def log_loss(log_temperature: float) -> float:
        return float(-(targets * log_softmax(logits / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(log_loss, bounds=LOG_RANGE, method="bounded").x))
