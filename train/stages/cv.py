"""Grouped k-fold cross-validation over the train and val rows. Test rows are never used."""

from collections.abc import Iterator
from statistics import mean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.files import fingerprint, staging_folder, write_json
from histocaps.pipeline.params import Split
from histocaps.pipeline.split.assignment import stratified_group_split
from histocaps.pipeline.stamps import stamp
from histocaps.train.dataset import Dataset
from histocaps.train.evaluation.confusion import confusion_matrix, summarise
from histocaps.train.recipe import Recipe

Rows = NDArray[np.intp]
METRICS = ("accuracy", "balanced_accuracy", "f1")


def folds(dataset: Dataset, count: int, split: Split) -> Iterator[tuple[Rows, Rows, Rows]]:
    """(train, val, scored) rows. A fold's epoch is chosen on its own val rows, not those scored."""

    def deal(rows: Rows, shares: dict[str, float]) -> NDArray[Any]:
        labels = [dataset.classes[label] for label in dataset.labels[rows]]
        return np.array(
            stratified_group_split(dataset.groups[rows].tolist(), labels, shares, split.seed)
        )

    rows, val = dataset.rows("train", "val"), split.val
    shares = {f"fold {number + 1}": 1 / count for number in range(count)}
    places = deal(rows, shares)
    for fold in shares:
        rest = rows[places != fold]
        inner = deal(rest, {"train": 1 - val} | ({"val": val} if val else {}))
        yield rest[inner == "train"], rest[inner == "val"], rows[places == fold]


def run(name: str, recipe: Recipe, count: int, split: Split) -> None:
    dataset = Dataset(recipe.tensors)
    plan, examples, results = list(folds(dataset, count, split)), dataset.examples(), []
    key = fingerprint(stamp(__name__, name, recipe, count, split), dataset.fingerprint)
    with staging_folder(f"cv-{name}", key) as folder:
        for fold, (train, val, scored) in enumerate(plan, 1):
            own = examples._replace(train=train, val=val)
            model, _ = recipe.fit(name, own, folder / f"{fold}.npz")
            predicted = model.logits(examples.arrays, scored).argmax(axis=1)
            confusion = confusion_matrix(dataset.labels[scored], predicted, len(dataset.classes))
            results.append(summarise(confusion))
            say(f"Fold {fold} of {len(plan)}: accuracy {results[-1]['accuracy']:.1%}.")
        values = {metric: [float(each[metric]) for each in results] for metric in METRICS}
        metrics = {
            metric: {"mean": mean(each), "std": stdev(each)} for metric, each in values.items()
        }
        write_json(paths.REPORTS / name / "cv.json", {"cv": {"folds": len(plan), **metrics}})
