"""Writes a model's results folder, for the workspace's own split or for another cohort."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from histocaps.pipeline.files import write_json
from histocaps.pipeline.tables import write_table
from histocaps.train.evaluation import headline
from histocaps.train.evaluation.columns import verdict, verdict_columns
from histocaps.train.evaluation.patients import by_patient, patient_columns
from histocaps.train.evaluation.predictions import Predictions
from histocaps.train.evaluation.score import score, score_shifts
from histocaps.train.saved import Card

NAMING_TILES = ("unlabelled", "withheld", "conflicts", "seen_patients")


def _score(found: Predictions, patients: Mapping[str, str]) -> dict[str, Any]:
    def scores(of: Predictions) -> dict[str, Any]:
        return score(of.labels, of.probabilities, of.groups, of.classes) | {
            "tiles": len(set(of.tiles))
        }

    table, pooled, mixed = by_patient(found, patients)
    by_patients = {
        "patients": pooled and scores(pooled),
        "mixed_patients": mixed,
        "patient_table": table,
    }
    return scores(found) | by_patients


def _score_shifted(found: Predictions, shifted: Mapping[str, int]) -> dict[str, dict[str, Any]]:
    """Each shift, on those tiles that were shifted."""
    pairs = [name.split("/", 1) for name in shifted]
    names = {tile for _, tile in pairs}
    sample = found.where(np.array([tile in names for tile in found.tiles]))
    classes = {
        shift: np.array([shifted[f"{shift}/{tile}"] for tile in sample.tiles])
        for shift in dict.fromkeys(shift for shift, _ in pairs)
    }
    return score_shifts(sample.labels, sample.probabilities.argmax(axis=1), classes, sample.groups)


def _curve_rows(history: list[dict[str, float]]) -> Iterator[list[object]]:
    for epoch in history:
        for key, value in epoch.items():
            if key != "epoch":
                yield [epoch["epoch"], *key.split("_", 1), value]


def _write_plot_data(folder: Path, card: Card, scored: dict[str, Any]) -> None:
    """These files are committed, so they hold counts and curves and never a tile."""
    curves = _curve_rows(card["history"])
    write_table(folder / "curves.csv", ("epoch", "subset", "metric", "value"), curves)
    points = ([name, *point] for name, curve in scored["roc"].items() for point in curve)
    write_table(folder / "roc.csv", ("label", "false_positive_rate", "true_positive_rate"), points)
    cells = (
        [label, predicted, count]
        for label, row in zip(card["classes"], scored["confusion"], strict=True)
        for predicted, count in zip(card["classes"], row, strict=True)
    )
    write_table(folder / "confusion.csv", ("label", "predicted", "tiles"), cells)


def write_results(
    folder: Path,
    found: Predictions,
    card: Card,
    data: dict[str, Any],
    *,
    patients: Mapping[str, str],
    shifted: Mapping[str, int],
    further: Mapping[str, Predictions],
    is_cohort: bool = False,
) -> str:
    """Write every file, and return the main result in words.

    Args:
        data: Describes the split.
        patients: By tile, where they are known.
        shifted: The class predicted for each SHIFT/TILE, if those were scored.
        further: `cv` for out-of-fold predictions, or `unseen` for the clean part of a cohort.
        is_cohort: Whether the tiles are from outside the workspace.
    """
    classes = found.classes
    columns = zip(found.tiles, found.labels, found.subsets, found.probabilities, strict=True)
    rows = (
        [tile, classes[label], subset, *verdict(p, classes)] for tile, label, subset, p in columns
    )
    write_table(
        folder / "predictions.csv", ["tile", "label", "subset", *verdict_columns(classes)], rows
    )

    parts = {name: found.where(found.subsets == name) for name in ("val", "test")} | dict(further)
    details: dict[str, Any] = {
        name: _score(each, patients) for name, each in parts.items() if len(each.tiles)
    }
    small = headline.too_small(details["test"], is_cohort) if "test" in details else ""
    advice = headline.advice_if_too_small(is_cohort, "cv" in details)
    main = "cv" if "cv" in details and (small or "test" not in details) else "test"
    details |= {
        "headline": main,
        "too_small": small and f"{small} {advice}",
        "why_too_small": small,
        "data": {name: value for name, value in data.items() if name not in NAMING_TILES},
        "model": {
            name: value for name, value in card.items() if name not in ("familiarity", "patients")
        },
        "shifts": _score_shifted(found, shifted),
    }
    write_table(folder / "patients.csv", patient_columns(classes), details[main]["patient_table"])
    _write_plot_data(folder, card, details[main])
    write_json(folder / "details.json", details, indent=None if len(classes) > 50 else 2)
    write_json(folder / "metrics.json", headline.metrics(details))
    return headline.summary(details)
