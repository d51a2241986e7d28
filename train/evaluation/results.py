"""Writes a model's results folder, for the workspace's own split or for another cohort."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.files import write_json
from histocaps.pipeline.labels.words import same_identifier
from histocaps.pipeline.split.groups import renumber
from histocaps.pipeline.tables import write_table
from histocaps.train.evaluation.score import score, score_shifts
from histocaps.train.saved import Card

Array = NDArray[Any]

NAMING_TILES = ("unlabelled", "withheld", "conflicts")
HEADLINE = ("balanced_accuracy", "f1", "auc", "log_loss")


@dataclass(frozen=True)
class Predictions:
    tiles: list[str]
    labels: Array  # Numbers of the model's classes.
    subsets: Array
    groups: Array
    probabilities: Array
    patients: dict[str, str]  # By tile; empty where none are known.
    shifted: dict[str, int]  # The class predicted for each SHIFT/TILE; empty if not scored.


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def rounded(probabilities: Array) -> list[float]:
    return [float(f"{value:.9g}") for value in probabilities.tolist()]


def _verdict(probabilities: Array, classes: list[str]) -> list[object]:
    """The predicted class, its confidence, and every probability."""
    values = rounded(probabilities)
    return [classes[probabilities.argmax()], max(values), *values]


def _score_patients(folder: Path, found: Predictions, classes: list[str]) -> dict[str, Any] | None:
    """A case is one patient's test tiles of one class; its probabilities are their mean."""
    header = ["patient", "label", "tiles", "predicted", "confidence", *probability_columns(classes)]
    if not found.patients:
        write_table(folder / "patients.csv", header, [])
        return None
    test = np.flatnonzero(found.subsets == "test")
    patients = [found.patients.get(found.tiles[row], found.tiles[row]) for row in test]
    cases = np.array(
        renumber(list(zip(map(same_identifier, patients), found.labels[test], strict=True)))
    )
    _, firsts, counts = np.unique(cases, return_index=True, return_counts=True)
    means = np.zeros((len(counts), len(classes)))
    np.add.at(means, cases, found.probabilities[test] / counts[cases, None])
    labels = found.labels[test[firsts]]
    rows = (
        [patients[first], classes[label], count, *_verdict(mean, classes)]
        for first, label, count, mean in zip(firsts, labels, counts, means, strict=True)
    )
    write_table(folder / "patients.csv", header, rows)
    return score(labels, means, found.groups[test[firsts]], classes)


def _score_shifted(found: Predictions) -> dict[str, dict[str, Any]]:
    """Each shift, on those tiles that were shifted."""
    pairs = [name.split("/", 1) for name in found.shifted]
    sample = {tile for _, tile in pairs}
    rows = [row for row, tile in enumerate(found.tiles) if tile in sample]
    shifted = {
        shift: np.array([found.shifted[f"{shift}/{found.tiles[row]}"] for row in rows])
        for shift in dict.fromkeys(shift for shift, _ in pairs)
    }
    predicted = found.probabilities[rows].argmax(axis=1)
    return score_shifts(found.labels[rows], predicted, shifted, found.groups[rows])


def _curve_rows(history: list[dict[str, float]]) -> Iterator[list[object]]:
    for epoch in history:
        for key, value in epoch.items():
            if key != "epoch":
                yield [epoch["epoch"], *key.split("_", 1), value]


def _write_plot_data(folder: Path, card: Card, test: dict[str, Any]) -> None:
    """These files are committed, so they hold counts and curves and never a tile."""
    curves = _curve_rows(card["history"])
    write_table(folder / "curves.csv", ("epoch", "subset", "metric", "value"), curves)
    points = ([name, *point] for name, curve in test["roc"].items() for point in curve)
    write_table(folder / "roc.csv", ("label", "false_positive_rate", "true_positive_rate"), points)
    cells = (
        [label, predicted, count]
        for label, row in zip(card["classes"], test["confusion"], strict=True)
        for predicted, count in zip(card["classes"], row, strict=True)
    )
    write_table(folder / "confusion.csv", ("label", "predicted", "tiles"), cells)


def _headline(details: dict[str, Any]) -> dict[str, Any]:
    data, test, metrics = details["data"], details["test"], {}
    if "val" in details:
        metrics["val"] = {
            name: details["val"]["overall"][name] for name in ("accuracy", "log_loss")
        }
    low, high = test["intervals"]["accuracy"]
    metrics["test"] = {
        "accuracy": test["overall"]["accuracy"],
        "accuracy_low": low,
        "accuracy_high": high,
        **{name: test["overall"][name] for name in HEADLINE},
        "patient_accuracy": details["patients"] and details["patients"]["overall"]["accuracy"],
        "leak": data["leak"],
    }
    metrics["test"] = {name: value for name, value in metrics["test"].items() if value is not None}
    if drops := [each["drop"] for each in details["shifts"].values()]:
        metrics["test"] |= {"shift_drop_mean": fmean(drops), "shift_drop_worst": max(drops)}
    metrics["data"] = {
        "fingerprint": data["fingerprint"],
        "kept_apart": data["kept_apart"],
        "searched": data["searched"],
        "cautions": " ".join([data["unknown"], *data["cautions"]]),
        "tiles": "synthetic" if data["synthetic"] else "own",
    }
    return metrics | {"run": details["model"]["run"]}


def write_results(folder: Path, found: Predictions, card: Card, data: dict[str, Any]) -> str:
    """Write every file, and return a line with the main result. `data` describes the split."""
    classes = card["classes"]
    header = ["tile", "label", "subset", "predicted", "confidence", *probability_columns(classes)]
    columns = zip(found.tiles, found.labels, found.subsets, found.probabilities, strict=True)
    rows = (
        [tile, classes[label], subset, *_verdict(p, classes)] for tile, label, subset, p in columns
    )
    write_table(folder / "predictions.csv", header, rows)

    details: dict[str, Any] = {
        "data": {name: value for name, value in data.items() if name not in NAMING_TILES},
        "model": {name: value for name, value in card.items() if name != "familiarity"},
        "patients": _score_patients(folder, found, classes),
        "shifts": _score_shifted(found),
    }
    for subset in ("val", "test"):
        if (chosen := found.subsets == subset).any():
            details[subset] = score(
                found.labels[chosen], found.probabilities[chosen], found.groups[chosen], classes
            )
    _write_plot_data(folder, card, details["test"])
    write_json(folder / "details.json", details)
    write_json(folder / "metrics.json", metrics := _headline(details))
    line = (
        "test accuracy {accuracy:.1%} (95% interval {accuracy_low:.1%} to {accuracy_high:.1%})"
    ).format(**metrics["test"]) + (
        f" on {details['test']['count']}{' synthetic' if data['synthetic'] else ''} tiles. "
        f"Kept apart: {data['kept_apart']}."
    )
    if shifts := details["shifts"]:
        worst = max(shifts, key=lambda shift: shifts[shift]["drop"])
        line += f" The worst stain shift ({worst}) costs {100 * shifts[worst]['drop']:.1f} points."
    return " ".join([line, *data["cautions"]])
