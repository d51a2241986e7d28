"""Predict every labelled tile with a saved model, and score the val and test rows."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.console import progress, say
from pipeline.errors import InputError
from pipeline.inputs.reread import tile_reader
from pipeline.params import Params
from pipeline.tables import read_rows
from train.classifier import Classifier, Tile
from train.dataset import Dataset
from train.results import Predictions, write_results
from train.robustness import predict_shifted


def _shifted(classifier: Classifier, dataset: Dataset, source: str) -> dict[str, NDArray[np.intp]]:
    """A shift comes before the transforms, so this alone needs the source as well as the stores."""
    try:
        read, names = tile_reader(source), (dataset.tiles[row] for row in dataset.rows("test"))
        return predict_shifted(classifier, [Tile(name, partial(read, name)) for name in names])
    except InputError as error:
        say(f"Stain shifts are not scored, as they need the source's tiles: {error}")
        return {}


def run(name: str, params: Params) -> None:
    params.recipe(name)
    classifier = Classifier(paths.MODELS / name, any_size=True)
    model = classifier.model
    dataset = Dataset(model.recipe.tensors)
    if dataset.fingerprint != model.card["dataset"]:  # It may have trained on today's test tiles.
        raise InputError(f"{model.folder} was fitted on other stores or another split. Refit it.")
    blocks = []
    with progress(f"evaluate {name}", len(dataset.tiles)) as bar:
        for tensors in dataset.blocks():
            blocks.append(model.probabilities(tensors))
            bar.update(len(blocks[-1]))
    found = Predictions(
        dataset.tiles,
        dataset.labels,
        dataset.subsets,
        dataset.groups,
        np.concatenate(blocks),
        dict(read_rows(paths.PATIENTS)),
        _shifted(classifier, dataset, params.data.source) if params.evaluate.shifts else {},
    )
    say(f"{name}: {write_results(paths.REPORTS / name, found, model.card, dataset.summary)}")
