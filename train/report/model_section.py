"""One model's part of the report, from its results folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from histocaps.pipeline.files import read_json
from histocaps.pipeline.tables import read_rows
from histocaps.train.report import charts
from histocaps.train.report.drawing import picture

MISTAKES = 12
CAPTIONS = {
    "roc": "ROC, each class against the rest",
    "confusion": "Confusion matrix",
    "calibration": "Calibration; larger dots hold more tiles",
    "patient_roc": "ROC by patient",
    "patient_confusion": "Confusion matrix by patient",
    "accuracy_curve": "Accuracy in training; the kept epoch is dotted",
    "loss_curve": "Loss in training",
}


def _charts(result: dict[str, Any], card: dict[str, Any]) -> dict[str, bytes]:
    found = {
        "roc": charts.roc_chart(result),
        "confusion": charts.confusion_chart(result),
        "calibration": charts.calibration_chart(result["reliability"]),
    }
    if patients := result["patients"]:
        found |= {
            "patient_roc": charts.roc_chart(patients),
            "patient_confusion": charts.confusion_chart(patients),
        }
    for metric in ("accuracy", "loss") if card["history"] else ():
        found[f"{metric}_curve"] = charts.training_chart(card["history"], metric, card["epoch"])
    return found


def model_section(name: str, folder: Path, load: Callable[[str], NDArray[Any]]) -> dict[str, Any]:
    """What the template needs. `load` gives a tile's pixels by its name."""
    details = read_json(folder / "details.json")
    result = details[details["headline"]]
    file, column, part = (
        ("cv_predictions.csv", "repeat", "1")
        if details["headline"] == "cv"
        else ("predictions.csv", "subset", "test")
    )
    wrong = sorted(
        (-float(confidence), tile, label, predicted)
        for tile, label, subset, predicted, confidence in read_rows(
            folder / file, "tile", "label", column, "predicted", "confidence"
        )
        if subset == part and label != predicted
    )
    drawn = _charts(result, details["model"])
    return {
        **details,
        "name": name,
        "result": result,
        "folds": read_json(folder / "cv.json")["cv"] if "cv" in details else None,
        "figures": drawn,
        "charts": {CAPTIONS[key]: each for key, each in drawn.items()},
        "errors": len(wrong),
        "mistakes": [
            (picture(load(tile)), tile, label, predicted, -confidence)
            for confidence, tile, label, predicted in wrong[:MISTAKES]
        ],
    }
