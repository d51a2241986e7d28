"""Writes the report's figures and tables as files of their own, for a manuscript."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from histocaps.pipeline.tables import write_table
from histocaps.train.dataset import SUBSETS
from histocaps.train.evaluation.comparison import NAMES

Section = dict[str, Any]

OVERALL = ("f1", "mcc", "kappa", "quadratic_kappa", "log_loss", "calibration_error")
BY_CLASS = ("count", "groups", "precision", "specificity", "f1")
DIFFERENCE = ("first", "second", "difference", "low", "high", "p")


def _with_limits(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


def _results(models: list[Section]) -> Iterator[tuple[list[str], Section]]:
    """Every scored part of every model, by tile and by patient."""
    for model in models:
        for part in (each for each in ("test", "cv", "unseen", "val") if each in model):
            yield [model["name"], part, "tile"], model[part]
            if model[part]["patients"]:
                yield [model["name"], part, "patient"], model[part]["patients"]


def _write_tables(folder: Path, models: list[Section]) -> None:
    keys, results = ["model", "scored_on", "unit"], list(_results(models))
    overall = (
        [*key, each["tiles"], each["groups"]]
        + [value for name in NAMES for value in (each["overall"][name], *each["intervals"][name])]
        + [each["overall"][name] for name in OVERALL]
        for key, each in results
    )
    write_table(
        folder / "results.csv", [*keys, "count", "groups", *_with_limits(*NAMES), *OVERALL], overall
    )
    classes = (
        [*key, label, own["recall"], *own["recall_interval"], own["auc"], *own["auc_interval"]]
        + [own[name] for name in BY_CLASS]
        for key, each in results
        for label, own in each["by_class"].items()
    )
    write_table(
        folder / "classes.csv", [*keys, "class", *_with_limits("recall", "auc"), *BY_CLASS], classes
    )
    for model in models:
        name, result = model["name"], model["result"]
        rows = (
            [label, *row]
            for label, row in zip(result["by_class"], result["confusion"], strict=True)
        )
        write_table(folder / f"{name}_confusion.csv", ["true_class", *result["by_class"]], rows)
        if folds := model["folds"] and model["folds"]["each_fold"]:
            write_table(
                folder / f"{name}_folds.csv", list(folds[0]), (each.values() for each in folds)
            )
        shifts = [
            [shift, each["count"], each["accuracy"], each["drop"], *each["drop_interval"]]
            for shift, each in model["shifts"].items()
        ]
        if shifts:
            write_table(
                folder / f"{name}_shifts.csv",
                ["shift", "count", "accuracy", *_with_limits("drop")],
                shifts,
            )


def write_manuscript_files(
    folder: Path, models: list[Section], compared: list[Section], data: Section | None
) -> None:
    for old in ("figures", "tables"):
        shutil.rmtree(folder / old, ignore_errors=True)
    (folder / "figures").mkdir(parents=True)
    for model in models:
        for name, content in model["figures"].items():
            (folder / "figures" / f"{model['name']}_{name}.svg").write_bytes(content)
    _write_tables(folder / "tables", models)
    if compared:
        rows = (
            [*each["names"], metric, *(each[metric][key] for key in DIFFERENCE)]
            for each in compared
            for metric in NAMES
            if metric in each
        )
        write_table(
            folder / "tables/comparisons.csv", ["model", "against", "metric", *DIFFERENCE], rows
        )
    if data:
        header = [
            "class",
            *(f"{subset}_{unit}" for subset in SUBSETS for unit in ("tiles", "groups")),
        ]
        counts = (
            [label, *(number for cell in cells for number in cell)]
            for label, cells in data["counts"].items()
        )
        write_table(folder / "tables/data.csv", header, counts)
