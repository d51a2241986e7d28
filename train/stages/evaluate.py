"""Predict every labelled tile with a saved model, and score the val and test rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.tables import read_rows
from histocaps.train.dataset import Dataset, shifted_stores
from histocaps.train.evaluation.results import Predictions, write_results
from histocaps.train.params import Evaluate
from histocaps.train.recipe import Recipe
from histocaps.train.saved import SavedModel


def _predict(
    saved: SavedModel, what: str, blocks: Iterable[Sequence[NDArray[Any]]], count: int
) -> NDArray[np.float64]:
    found = []
    with progress(what, count) as bar:
        for tensors in blocks:
            found.append(saved.probabilities(tensors))
            bar.update(len(found[-1]))
    return np.concatenate(found)


def _predict_shifted(saved: SavedModel, dataset: Dataset) -> dict[str, int]:
    stores = shifted_stores(saved.recipe.tensors)
    names, test = stores[0].tiles, {dataset.tiles[row] for row in dataset.rows("test")}
    if not {name.partition("/")[2] for name in names} <= test or any(
        shifted.tiles != names or shifted.attributes["parameters"] != plain.attributes["parameters"]
        for shifted, plain in zip(stores, dataset.stores.values(), strict=True)
    ):
        raise InputError(f"{paths.SHIFTED} is from other stores or another split. Run `dvc repro`.")
    blocks = zip(*(store.blocks() for store in stores), strict=True)
    predicted = _predict(saved, "stain shifts", blocks, len(names)).argmax(axis=1)
    return dict(zip(names, predicted.tolist(), strict=True))


def run(name: str, recipe: Recipe, settings: Evaluate) -> None:
    """`recipe` is here for the stamp: the model's own file decides how it predicts."""
    saved = SavedModel(paths.MODELS / name)
    dataset = Dataset(saved.recipe.tensors)
    if dataset.fingerprint != saved.card["dataset"]:  # It may have trained on today's test tiles.
        raise InputError(f"{saved.folder} was fitted on other stores or another split. Refit it.")
    found = Predictions(
        tiles=dataset.tiles,
        labels=dataset.labels,
        subsets=dataset.subsets,
        groups=dataset.groups,
        probabilities=_predict(saved, f"evaluate {name}", dataset.blocks(), len(dataset.tiles)),
        patients=dict(read_rows(paths.PATIENTS)),
        shifted=_predict_shifted(saved, dataset) if settings.shifts else {},
    )
    say(f"{name}: {write_results(paths.REPORTS / name, found, saved.card, dataset.summary)}")
