"""The columns with which every table of predictions ends."""

from typing import Any

from numpy.typing import NDArray


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def verdict_columns(classes: list[str]) -> list[str]:
    return ["predicted", "confidence", *probability_columns(classes)]


def verdict(probabilities: NDArray[Any], classes: list[str]) -> list[object]:
    """The predicted class, its confidence, and every probability."""
    values = [float(f"{value:.9g}") for value in probabilities.tolist()]
    return [classes[probabilities.argmax()], max(values), *values]
