"""The charts of one model's results, for the page and for a manuscript."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from histocaps.train.report.drawing import LEGEND_ENTRIES, add_legend, chart, new_axes, shortened

MOST_NAMED = 40  # Classes on the axes of a confusion matrix.
MOST_COUNTED = 15  # Classes for which its cells have room for numbers.


@chart
def roc_chart(scored: dict[str, Any]) -> Axes:
    shown = {name: np.array(points) for name, points in scored["roc"].items() if points}
    has_legend = 0 < len(shown) <= LEGEND_ENTRIES
    axes = new_axes(
        "False positive rate", "True positive rate", (3.4, 3 + has_legend * 0.17 * (len(shown) + 1))
    )
    axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
    lines = [
        axes.plot(*points.T, linestyle="--" if number >= 8 else "-")[0]
        for number, points in enumerate(shown.values())
    ]
    if has_legend:
        labels = [
            "{}: {auc:.3f} ({auc_interval[0]:.3f} to {auc_interval[1]:.3f})".format(
                shortened(name), **scored["by_class"][name]
            )
            for name in shown
        ]
        figure: Any = axes.figure
        figure.legend(
            lines,
            labels,
            loc="outside lower center",
            title="AUC (95% interval)",
            fontsize=8,
            frameon=False,
        )
    return axes


@chart
def confusion_chart(scored: dict[str, Any]) -> Axes:
    """Shaded by the share of each true class."""
    counts, names = np.array(scored["confusion"]), list(map(shortened, scored["by_class"]))
    shares, side = (
        counts / counts.sum(axis=1, keepdims=True).clip(1),
        min(2.4 + 0.25 * len(names), 9),
    )
    axes = new_axes("Predicted class", "True class", (side, side))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, rasterized=len(names) > MOST_NAMED)
    axes.set(aspect="equal", ylim=(len(names), 0))
    if len(names) <= MOST_NAMED:
        axes.set_xticks(
            np.arange(len(names)) + 0.5, names, rotation=45, ha="right", rotation_mode="anchor"
        )
        axes.set_yticks(np.arange(len(names)) + 0.5, names)
    for (y, x), count in np.ndenumerate(counts if len(names) <= MOST_COUNTED else []):
        colour = "white" if shares[y, x] > 0.6 else "black"
        axes.text(x + 0.5, y + 0.5, str(count), ha="center", va="center", color=colour, fontsize=8)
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
