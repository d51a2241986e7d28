"""Predict every labelled tile with a saved model, and score the val and test rows."""

from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import replacing
from histocaps.pipeline.stores.recipe import declaration
from histocaps.pipeline.tables import read_rows, read_table
from histocaps.train.dataset import Dataset, shifted_stores
from histocaps.train.evaluation.predictions import Predictions
from histocaps.train.evaluation.results import write_results
from histocaps.train.params import Evaluate
from histocaps.train.recipe import Recipe
from histocaps.train.saved import SavedModel

FEWEST_MAPPED, MOST_MAPPED = 100, 500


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
    is_test = [name.partition("/")[2] in test for name in names]
    for_any_split = all(declaration(store).runs_network for store in saved.recipe.stores)
    if not (for_any_split or all(is_test)) or any(
        shifted.tiles != names or shifted.attributes["parameters"] != plain.attributes["parameters"]
        for shifted, plain in zip(stores, dataset.stores.values(), strict=True)
    ):
        raise InputError(f"{paths.SHIFTED} is from other stores or another split. Run `dvc repro`.")
    blocks = zip(*(store.blocks() for store in stores), strict=True)
    predicted = _predict(saved, "stain shifts", blocks, len(names)).argmax(axis=1)
    return dict(compress(zip(names, predicted.tolist(), strict=True), is_test))


def _write_features(path: Path, saved: SavedModel, dataset: Dataset) -> None:
    """Of a sample for the report's map: tiles that were held out, if there are enough."""
    held_out = dataset.rows("val", "test")
    pool = held_out if len(held_out) >= FEWEST_MAPPED else np.arange(len(dataset.tiles))
    rows = np.sort(np.random.default_rng(0).permutation(pool)[:MOST_MAPPED])
    in_store = np.flatnonzero(dataset.labelled)[rows]
    features = saved.model.features([store.take(in_store) for store in dataset.stores.values()])
    with replacing(path) as partial:
        np.savez(partial, rows=rows, features=features)


def _out_of_fold(folder: Path, dataset: Dataset) -> Predictions:
    columns = read_table(folder / "cv_predictions.csv")
    if set(columns["tile"]) != {dataset.tiles[row] for row in dataset.rows("train", "val")}:
        raise InputError(f"the cross-validation in {folder} is not of this split. Run `dvc repro`.")
    return Predictions.from_columns(columns, dict(zip(dataset.tiles, dataset.groups, strict=True)))


def run(name: str, recipe: Recipe, settings: Evaluate, is_validated: bool) -> None:
    """`recipe` is here for the stamp: the model's own file decides how it predicts."""
    saved = SavedModel(paths.MODELS / name)
    dataset = Dataset(saved.recipe.tensors)
    if dataset.fingerprint != saved.card["dataset"]:  # It may have trained on today's test tiles.
        raise InputError(f"{saved.folder} was fitted on other stores or another split. Refit it.")
    probabilities = _predict(saved, f"evaluate {name}", dataset.blocks(), len(dataset.tiles))
    tiles, folder = np.array(dataset.tiles, object), paths.REPORTS / name
    found = Predictions(
        dataset.classes, tiles, dataset.labels, probabilities, dataset.groups, dataset.subsets
    )
    result = write_results(
        folder,
        found,
        saved.card,
        dataset.summary,
        patients=dict(read_rows(paths.PATIENTS)),
        shifted=_predict_shifted(saved, dataset) if settings.shifts else {},
        further={"cv": _out_of_fold(folder, dataset)} if is_validated else {},
    )
    _write_features(folder / "features.npz", saved, dataset)
    say(f"{name}: {result}")
