"""Grouped k-fold cross-validation over the train and val rows. Test rows are never used."""

from collections.abc import Iterator
from statistics import mean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.console import say
from pipeline.files import side_folder, write_json
from pipeline.params import Params
from pipeline.splitting import share_out
from train.dataset import Dataset
from train.engine.fit import fit, run_key
from train.scoring.confusion import confusion_matrix, summarise

Rows = NDArray[np.intp]
METRICS = ("accuracy", "balanced_accuracy", "f1")


def folds(dataset: Dataset, params: Params) -> Iterator[tuple[Rows, Rows, Rows]]:
    """(train, val, scored) rows. A fold's epoch is chosen on its own val rows, not those scored."""

    def deal(rows: Rows, shares: dict[str, float]) -> NDArray[Any]:
        labels = [dataset.classes[label] for label in dataset.labels[rows]]
        return np.array(share_out(dataset.groups[rows].tolist(), labels, shares, params.split.seed))

    rows, count, val = dataset.rows("train", "val"), params.cv.folds, params.split.val
    shares = {f"fold {number + 1}": 1 / count for number in range(count)}
    places = deal(rows, shares)
    for fold in shares:
        rest = rows[places != fold]
        inner = deal(rest, {"train": 1 - val} | ({"val": val} if val else {}))
        yield rest[inner == "train"], rest[inner == "val"], rows[places == fold]


def run(name: str, params: Params) -> None:
    dataset = Dataset(params.recipe(name).tensors)
    plan, arrays, results = list(folds(dataset, params)), dataset.arrays(), []
    key = run_key(name, params, dataset.fingerprint, [[r.tolist() for r in each] for each in plan])
    with side_folder(f"cv-{name}", key) as folder:
        for fold, (train, val, scored) in enumerate(plan, 1):
            fitted = fit(name, params, arrays, dataset.labels, train, val, folder / f"{fold}.npz")
            predicted = fitted.network.scores(arrays, scored).argmax(axis=1)
            confusion = confusion_matrix(dataset.labels[scored], predicted, len(dataset.classes))
            results.append(summarise(confusion))
            say(f"Fold {fold} of {len(plan)}: accuracy {results[-1]['accuracy']:.1%}.")
        values = {metric: [float(each[metric]) for each in results] for metric in METRICS}
        metrics = {
            metric: {"mean": mean(each), "std": stdev(each)} for metric, each in values.items()
        }
        write_json(paths.REPORTS / name / "cv.json", {"cv": {"folds": len(plan), **metrics}})
