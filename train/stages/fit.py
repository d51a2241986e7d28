"""Fit one model on the train rows, calibrate it on the val rows, and save it."""

import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint, publish, read_json, staging_folder
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.stores.check import read_check
from histocaps.train.batches import in_blocks
from histocaps.train.calibration import fit_temperature
from histocaps.train.dataset import Dataset
from histocaps.train.familiarity import colour_statistics, fit_familiarity
from histocaps.train.recipe import Recipe
from histocaps.train.saved import Card, save_model
from histocaps.train.seen import pseudonyms


def run(name: str, recipe: Recipe) -> None:
    dataset = Dataset(recipe.tensors)
    check = read_check(["raw", *recipe.tensors])
    signatures = np.load(paths.SIGNATURES, mmap_mode="r")
    if len(signatures) != len(dataset.labelled):
        raise InputError(f"{paths.SIGNATURES} and the stores disagree. Run `dvc repro`.")
    examples, seen = dataset.examples(), dataset.rows("train", "val")
    # With no test set there are no val rows either, and the cross-validation has calibrated it.
    temperature = (
        None if len(dataset.rows("test")) else read_json(paths.TEMPERATURES / f"{name}.json")
    )
    made_by = fingerprint(stamp(__name__, name, recipe))

    with staging_folder(f"train-{name}", fingerprint(made_by, dataset.fingerprint)) as folder:
        model, record = recipe.fit(name, examples, folder / "checkpoint.npz")
        if len(val := examples.val):
            temperature = fit_temperature(model.logits(examples.arrays, val), dataset.labels[val])
        in_store = np.flatnonzero(dataset.labelled)[seen]
        features = np.concatenate(
            [colour_statistics(signatures[rows]) for rows in in_blocks(in_store)]
        )
        pixels = read_json(paths.PIXELS)
        attributes = [each.attributes for each in dataset.stores.values()]
        card = Card(
            classes=dataset.classes,
            recipe=model.recipe.model_dump(),
            working_size=attributes[0]["working_size"],
            pixels={key: pixels[key] for key in ("fit", "bits")},
            scale=read_json(paths.SCALE),
            preprocessing={
                store: each["parameters"]
                for store, each in zip(recipe.stores, attributes, strict=True)
            },
            temperature=temperature,
            familiarity=fit_familiarity(features, dataset.labels[seen], dataset.groups[seen]),
            synthetic=dataset.summary["synthetic"],
            dataset=dataset.fingerprint,
            patients=sorted(pseudonyms(dataset.summary["seen_patients"], dataset.fingerprint)),
            made_by=made_by,
            **record,
        )
        save_model(folder / "model", card, model, check, signatures[in_store])
        publish(folder / "model", paths.MODELS / name)
    calibration = "" if temperature else " With no val tiles, it is uncalibrated."
    say(f"{card['chosen']}{calibration} Saved {paths.MODELS / name}.")
