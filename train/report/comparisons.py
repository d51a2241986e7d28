"""The report's comparisons: the models with each other, and with two baselines."""

from itertools import combinations
from typing import Any

import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.tables import read_table
from histocaps.train.dataset import Dataset
from histocaps.train.evaluation.baselines import predict_baselines
from histocaps.train.evaluation.comparison import compare, verdict
from histocaps.train.evaluation.predictions import Predictions


def compare_models(dataset: Dataset, names: list[str], part: str) -> list[dict[str, Any]]:
    """On the `test` rows, or on those of the `cv`, whose folds are the same for every model."""
    row_of = {tile: row for row, tile in enumerate(dataset.tiles)}
    groups, found = dict(zip(dataset.tiles, dataset.groups, strict=True)), {}
    for name in names:
        columns = read_table(
            paths.REPORTS / name / ("cv_predictions.csv" if part == "cv" else "predictions.csv")
        )
        whole = Predictions.from_columns(columns, groups)
        found[name] = whole if part == "cv" else whole.where(whole.subsets == "test")
    if not found:
        return []
    rows, pool = (
        np.array([row_of[tile] for tile in found[name].tiles]),
        dataset.rows("train", "val"),
    )
    folds = [(pool, rows)]
    if part == "cv":
        places = list(zip(columns["repeat"], columns["fold"], strict=True))
        starts = [at for at in range(1, len(places)) if places[at] != places[at - 1]]
        folds = [(np.setdiff1d(pool, scored), scored) for scored in np.split(rows, starts)]
    colours = np.load(paths.SIGNATURES, mmap_mode="r")["colour"].mean(axis=(1, 2))[dataset.labelled]
    baselines = predict_baselines(colours, dataset.labels, len(dataset.classes), folds)
    found |= {each: found[name]._replace(probabilities=p) for each, p in baselines.items()}

    estimates, count = (
        {key: each.estimates() for key, each in found.items()},
        len(set(dataset.groups[rows])),
    )
    compared = []
    for pair in (*combinations(names, 2), *((name, each) for name in names for each in baselines)):
        differences = compare(estimates[pair[0]], estimates[pair[1]])
        compared.append(
            {"names": pair, **differences, "verdict": verdict(pair, differences["accuracy"], count)}
        )
    return compared
