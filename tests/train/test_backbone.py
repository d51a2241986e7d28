"""Fine-tuning, with small networks of random weights."""

import json
import shutil
import warnings
from contextlib import chdir

import numpy as np
import pytest
import xarray
from scipy.special import log_softmax
from skimage.transform import resize_local_mean

from histocaps import Classifier
from histocaps.params import load_params
from histocaps.pipeline.errors import InputError
from histocaps.train.dataset import Dataset
from histocaps.train.encoders.loader import build_trunk
from histocaps.train.recipe import Examples
from tests.support import (
    BACKBONE,
    contents,
    probabilities,
    rows,
    run,
    set_params,
    stages,
    tissue,
    write_preset,
    write_weights,
)

pytestmark = pytest.mark.slow
FAMILIES = ["ResNetBackbone", "ViTBackbone", "DINOV2Backbone"]


def turn_on(workspace, changes=None, family="resnet18"):
    write = write_preset if family.endswith("Backbone") else write_weights
    network = write(workspace / "weights", family)
    set_params(workspace, BACKBONE | (changes or {}))
    stages(workspace, "scan", "raw", "shifts@raw")
    return network


def card(workspace):
    return json.loads((workspace / "data/models/backbone/model.json").read_text())


def untrained(workspace, rows=30):
    with chdir(workspace):
        examples = Examples([], np.arange(3), None, np.arange(rows), None)
        return load_params().models["backbone"].untrained(examples, "float32")


def test_the_raw_store_gains_an_array_and_keeps_its_fingerprint(built):
    def state():
        with chdir(built):
            return Dataset(["raw"]).fingerprint, contents(built / "data/stores/raw.zarr/image")

    before = state()
    set_params(built, BACKBONE)
    assert "has no array image_48" in run(built, "train", "fit", "backbone", fails=True)
    turn_on(built)
    assert state() == before
    with warnings.catch_warnings(action="error"):
        store = xarray.open_zarr(built / "data/stores/raw.zarr")
    expected = resize_local_mean(tissue("airy", 2), (48, 48), channel_axis=-1, preserve_range=True)
    assert np.abs(store.image_48.sel(tile="airy/secret2_0.png") - expected).max() <= 0.501
    assert "(48, 48, 48, 3)" in run(built, "inspect", "raw")
    (built / "data/stores/raw.zarr/image_48/c.1.0.0.0").unlink()
    assert "missing" in run(built, "inspect", "raw", fails=True)


@pytest.mark.both_backends
def test_it_learns_and_its_folder_predicts_without_the_first_weights(built, tmp_path):
    turn_on(built, {"backbone.views": 2, "backbone.balance": True})
    run(built, "train", "fit", "backbone")
    run(built, "train", "evaluate", "backbone")
    history = card(built)["history"]
    assert history[-1]["train_loss"] < 0.9 * history[0]["train_loss"]
    shutil.rmtree(built / "weights")
    moved = shutil.move(built / "data/models/backbone", tmp_path / "moved")
    found = {each.tile: each for each in Classifier(moved).predict(built / "tiles")}
    for row in rows(built / "data/reports/backbone/predictions.csv"):
        assert list(found[row["tile"]].probabilities.values()) == pytest.approx(
            probabilities(row), abs=1e-5
        )
    run(built, "predict", "--model", moved, "tiles/airy/secret0_0.png", "--explain", "heat")
    assert list((built / "heat").rglob("*.png"))


@pytest.mark.parametrize("family", FAMILIES)
def test_training_starts_from_the_weights_of_a_preset(built, family):
    changes = {"backbone.epochs": 1, "backbone.learning_rate": 1e-8, "backbone.size": 32}
    original = turn_on(built, changes, family)
    run(built, "train", "fit", "backbone")
    saved = Classifier(built / "data/models/backbone")._predictor.saved.model.weights()
    compared = [each for each in original.trainable_weights if "mask_token" not in each.path]
    assert len(compared) > 10
    for weight in compared:
        assert saved[weight.path] == pytest.approx(weight.numpy(), abs=1e-6)


@pytest.mark.parametrize("family", [*FAMILIES[1:], "phikon"])
def test_a_transformer_takes_another_size_whole_and_its_own_rate(built, family):
    turn_on(built, {"backbone.learning_rate": None}, family)
    found = untrained(built)
    assert found.recipe.crop is None
    assert found.recipe.learning_rate < 1e-4
    _, outputs = build_trunk(json.loads(json.dumps(found.trunk)))
    assert outputs[-1].shape[1] == 1 + (48 // 8) ** 2


def test_every_weight_of_a_transformer_starts_as_given_and_moves(built):
    turn_on(built, {"backbone.epochs": 1, "backbone.learning_rate": 1e-3}, "h-optimus")
    before = untrained(built).weights()
    assert before["block2/mixing_scale"].std() > 0.1
    run(built, "train", "fit", "backbone")
    with np.load(built / "data/models/backbone/weights.npz") as after:
        moved = [np.abs(after[name] - each).max() for name, each in before.items()]
    assert 1e-4 < min(moved) <= max(moved) < 0.01


@pytest.mark.parametrize(
    ("given", "tiles", "epochs"), [(None, 30, 50), (None, 900, 10), (2, 30, 2)]
)
def test_small_data_gets_enough_steps_unless_the_epochs_are_given(built, given, tiles, epochs):
    turn_on(built, {"backbone.epochs": given})
    assert untrained(built, tiles).recipe.epochs == epochs


def test_a_preset_that_cannot_be_used_is_named_in_the_scan(built, monkeypatch):
    set_params(built, BACKBONE)
    write_preset(built / "weights", "VGGBackbone")
    assert "it is a VGGBackbone" in run(built, "pipeline", "scan", fails=True)
    write_preset(built / "weights", "ResNetBackbone")
    (built / "weights/model.weights.h5").write_bytes(b"cut")
    assert "the network in weights cannot be used" in run(built, "pipeline", "scan", fails=True)
    monkeypatch.setattr("histocaps.train.encoders.presets.find_spec", lambda name: None)
    assert "`backbone` extra" in run(built, "pipeline", "scan", fails=True)


def test_a_model_folder_cannot_name_another_class():
    with pytest.raises(InputError, match="allowed: a ResNet"):
        build_trunk({"family": "Backbone", "config": {}})


def test_the_loss_is_cross_entropy_with_smoothed_labels(workspace):
    set_params(workspace, BACKBONE)
    loss = load_params(workspace / "params.yaml").models["backbone"].loss()
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(9, 4)).astype(np.float32), random.integers(4, size=9)
    logs = log_softmax(logits, axis=1)
    expected = -np.mean(0.9 * logs[np.arange(9), labels] + 0.1 * logs.mean(axis=1))
    assert float(loss(labels, logits)) == pytest.approx(expected, rel=1e-5)
