"""Predict every labelled tile with a saved model, and score the val and test rows."""

import numpy as np

from pipeline import paths
from pipeline.console import progress, say
from pipeline.errors import InputError
from pipeline.params import Params
from pipeline.tables import read_rows
from train.dataset import Dataset
from train.results import Predictions, write_results
from train.saved import SavedModel


def run(name: str, params: Params) -> None:
    params.recipe(name)
    model = SavedModel(paths.MODELS / name)
    dataset = Dataset(model.recipe.stores)
    if dataset.fingerprint != model.card["dataset"]:  # It may have trained on today's test tiles.
        raise InputError(f"{model.folder} was fitted on other stores or another split. Refit it.")
    blocks = []
    with progress(f"evaluate {name}", len(dataset.tiles)) as bar:
        for tensors in dataset.blocks():
            blocks.append(model.probabilities(tensors))
            bar.update(len(blocks[-1]))
    patients = dict(read_rows(paths.PATIENTS))
    found = Predictions(
        dataset.tiles,
        dataset.labels,
        dataset.subsets,
        dataset.groups,
        np.concatenate(blocks),
        patients,
    )
    say(f"{name}: {write_results(paths.REPORTS / name, found, model.card, dataset.summary)}")
