"""One model's part of the report, from its results folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from histocaps.pipeline.files import read_json
from histocaps.pipeline.tables import read_rows
from histocaps.train.report.drawing import add_legend, chart, new_axes, picture

MISTAKES = 12


@chart
def roc_chart(curves: dict[str, list[list[float]]]) -> Axes:
    axes = new_axes("False positive rate", "True positive rate")
    shown = {name: np.array(points) for name, points in curves.items() if points}
    add_legend(axes, [axes.plot(*points.T)[0] for points in shown.values()], list(shown))
    return axes


@chart
def calibration_chart(bins: list[dict[str, float]]) -> Axes:
    axes = new_axes("Confidence", "Accuracy")
    confidence, accuracy, tiles = (
        np.array([each[name] for each in bins]) for name in ("confidence", "accuracy", "tiles")
    )
    axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    axes.scatter(confidence, accuracy, 10 + 150 * tiles / tiles.max())
    return axes


@chart
def training_chart(history: list[dict[str, float]], metric: str, kept: int) -> Axes:
    axes = new_axes("Epoch", metric.capitalize())
    subsets = [subset for subset in ("train", "val") if f"{subset}_{metric}" in history[0]]
    epochs = range(1, len(history) + 1)
    curves = ([each[f"{subset}_{metric}"] for each in history] for subset in subsets)
    add_legend(axes, [axes.plot(epochs, curve, ".-", markersize=3)[0] for curve in curves], subsets)
    axes.axvline(kept, color="0.7", linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return axes


def model_section(name: str, folder: Path, load: Callable[[str], NDArray[Any]]) -> dict[str, Any]:
    """What the template needs. `load` gives a tile's pixels by its name."""
    details = read_json(folder / "details.json")
    rows = read_rows(
        folder / "predictions.csv", "tile", "label", "subset", "predicted", "confidence"
    )
    wrong = sorted(
        (-float(confidence), tile, label, predicted)
        for tile, label, subset, predicted, confidence in rows
        if subset == "test" and label != predicted
    )
    history, kept = details["model"]["history"], details["model"]["epoch"]
    return {
        **details,
        "name": name,
        "charts": {
            "ROC, each class against the rest": roc_chart(details["test"]["roc"]),
            "Calibration; larger dots hold more tiles": calibration_chart(
                details["test"]["reliability"]
            ),
            "Accuracy in training; the kept epoch is dotted": training_chart(
                history, "accuracy", kept
            ),
            "Loss in training": training_chart(history, "loss", kept),
        },
        "errors": len(wrong),
        "mistakes": [
            (picture(load(tile)), tile, label, predicted, -confidence)
            for confidence, tile, label, predicted in wrong[:MISTAKES]
        ],
    }
