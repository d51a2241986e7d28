"""Fit one model on the train rows, calibrate it on the val rows, and save it."""

from dataclasses import asdict

import numpy as np

from pipeline import paths
from pipeline.console import say
from pipeline.errors import InputError
from pipeline.files import publish, side_folder
from pipeline.params import Params
from train.calibration import fit_temperature
from train.dataset import Dataset
from train.engine.backend import start
from train.engine.fit import fit, loss_settings, run_key
from train.familiarity import describe, fit_familiarity
from train.network import in_blocks
from train.saved import Card, save_model


def run(name: str, params: Params) -> None:
    recipe = params.recipe(name)
    dataset = Dataset(recipe.tensors)
    signatures = np.load(paths.SIGNATURES, mmap_mode="r")
    if len(signatures) != len(dataset.labelled):
        raise InputError(f"{paths.SIGNATURES} and the stores disagree. Run `dvc repro`.")
    arrays, labels = dataset.arrays(), dataset.labels
    train, val, seen = dataset.rows("train"), dataset.rows("val"), dataset.rows("train", "val")

    with side_folder(f"train-{name}", run_key(name, params, dataset.fingerprint)) as folder:
        fitted = fit(name, params, arrays, labels, train, val, folder / "checkpoint.npz")
        network, temperature = fitted.network, None
        if len(val):
            logits = network.architecture.logits(network.scores(arrays, val))
            temperature = fit_temperature(logits, labels[val])
        in_store = np.flatnonzero(dataset.labelled)[seen]
        features = np.concatenate([describe(signatures[rows]) for rows in in_blocks(in_store)])
        stores = zip(recipe.stores, dataset.stores.values(), strict=True)
        attributes = {store: each.attributes for store, each in stores}
        card = Card(
            classes=dataset.classes,
            recipe=asdict(network.recipe),
            loss=loss_settings(name, params),
            working_size=attributes[recipe.stores[0]]["working_size"],
            preprocessing={store: each["parameters"] for store, each in attributes.items()},
            inputs=network.inputs,
            trunk=network.trunk,
            temperature=temperature,
            familiarity=fit_familiarity(features, labels[seen], dataset.groups[seen]),
            epoch=fitted.epoch,
            history=fitted.history,
            device=start()[1].name,
            synthetic=dataset.summary["synthetic"],
            dataset=dataset.fingerprint,
        )
        save_model(folder / "model", card, network, signatures[in_store])
        publish(folder / "model", paths.MODELS / name)
    why = "the best on validation" if len(val) else "the last; uncalibrated, as there is no val"
    say(f"Saved epoch {fitted.epoch} ({why}) in {paths.MODELS / name}.")
