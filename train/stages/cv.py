"""Repeated grouped cross-validation over the train and val rows. Test rows are never used."""

from statistics import mean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.files import fingerprint, staging_folder, write_json
from histocaps.pipeline.params import Split
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.tables import write_table
from histocaps.train.calibration import fit_temperature, probabilities
from histocaps.train.dataset import Dataset
from histocaps.train.evaluation.columns import verdict, verdict_columns
from histocaps.train.evaluation.confusion import count, summarise
from histocaps.train.folds import Fold, plan_folds
from histocaps.train.recipe import Recipe

Array = NDArray[Any]

METRICS = ("accuracy", "balanced_accuracy", "f1")


def _scarce_classes(dataset: Dataset, plan: list[Fold]) -> str:
    """A sentence on the classes that some folds cannot score, or cannot learn."""

    def lacking(part: str) -> str:
        present = set.intersection(
            *(set(dataset.labels[getattr(each, part)].tolist()) for each in plan)
        )
        return ", ".join(
            name for number, name in enumerate(dataset.classes) if number not in present
        )

    unscored, unlearned = lacking("scored"), lacking("train")
    sentences = [
        unscored
        and f"Too few groups for every fold to score: {unscored}. The pooled figures include them.",
        unlearned and f"In one group only, and so never learned when it is scored: {unlearned}.",
    ]
    return " ".join(filter(None, sentences))


def _calibrated(plan: list[Fold], logits: list[Array], labels: Array) -> list[Array]:
    """Each fold's probabilities, by a temperature from the other folds of its repeat."""
    found = []
    for fold, own in zip(plan, logits, strict=True):
        others = [
            at for at, each in enumerate(plan) if each.repeat == fold.repeat and each is not fold
        ]
        found.append(
            probabilities(
                own,
                _temperature([plan[at] for at in others], [logits[at] for at in others], labels),
            )
        )
    return found


def _temperature(plan: list[Fold], logits: list[Array], labels: Array) -> float:
    return fit_temperature(
        np.concatenate(logits), labels[np.concatenate([each.scored for each in plan])]
    )


def _write(
    name: str,
    dataset: Dataset,
    plan: list[Fold],
    logits: list[Array],
    figures: list[dict[str, float]],
    scarce: str,
) -> None:
    classes, labels, folder = dataset.classes, dataset.labels, paths.REPORTS / name
    rows = (
        [
            dataset.tiles[row],
            classes[labels[row]],
            fold.repeat,
            fold.number,
            *verdict(each, classes),
        ]
        for fold, found in zip(plan, _calibrated(plan, logits, labels), strict=True)
        for row, each in zip(fold.scored, found, strict=True)
    )
    write_table(
        folder / "cv_predictions.csv",
        ["tile", "label", "repeat", "fold", *verdict_columns(classes)],
        rows,
    )
    values = {metric: [each[metric] for each in figures] for metric in METRICS}
    summary = {
        "folds": plan[-1].number,
        "repeats": plan[-1].repeat,
        **{metric: {"mean": mean(each), "std": stdev(each)} for metric, each in values.items()},
        "scarce_classes": scarce,
        "each_fold": figures,  # As a list, it stays out of `dvc metrics diff`.
    }
    write_json(folder / "cv.json", {"cv": summary})
    # With no test set the saved model has no val rows either, and takes its temperature from here.
    is_needed = not len(dataset.rows("test"))
    write_json(
        paths.TEMPERATURES / f"{name}.json",
        _temperature(plan, logits, labels) if is_needed else None,
    )


def run(name: str, recipe: Recipe, folds: int, repeats: int, split: Split) -> None:
    dataset = Dataset(recipe.tensors)
    plan, examples = plan_folds(dataset, folds, repeats, split), dataset.examples()
    if scarce := _scarce_classes(dataset, plan):
        say(scarce)
    key = fingerprint(stamp(__name__, name, recipe, folds, repeats, split), dataset.fingerprint)
    logits, figures = [], []
    with staging_folder(f"cv-{name}", key) as folder:
        for repeat, number, train, val, scored in plan:
            own = examples._replace(train=train, val=val)
            model, _ = recipe.reseeded(repeat - 1).fit(name, own, folder / f"{repeat}-{number}.npz")
            logits.append(model.logits(examples.arrays, scored))
            scores = summarise(
                count(dataset.labels[scored], logits[-1].argmax(axis=1), examples.classes)
            )
            sizes = {"tiles": len(scored), "groups": len(set(dataset.groups[scored]))}
            figures.append(
                {"repeat": repeat, "fold": number}
                | sizes
                | {each: scores[each] for each in METRICS}
            )
            say(f"Fold {len(logits)} of {len(plan)}: accuracy {scores['accuracy']:.1%}.")
        _write(name, dataset, plan, logits, figures, scarce)
