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
from histocaps.train.pretrained import build_trunk, resize_positions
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
    write_weights,
)

pytestmark = pytest.mark.slow
FAMILIES = ["ResNetBackbone", "ViTBackbone", "DINOV2Backbone"]


def turn_on(workspace, changes=None, family="ResNetBackbone"):
    network = write_weights(workspace / "weights", family)
    set_params(workspace, BACKBONE | (changes or {}))
    stages(workspace, "scan", "raw", "shifts@raw")
    return network


def card(workspace):
    return json.loads((workspace / "data/models/backbone/model.json").read_text())


def untrained(workspace):
    with chdir(workspace):
        examples = Examples([], np.arange(3), None, None, None)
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
    turn_on(built, {"backbone.views": 2, "backbone.average": 0.3, "backbone.balance": True})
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
def test_training_starts_from_the_weights_given(built, family):
    changes = {"backbone.epochs": 1, "backbone.learning_rate": 1e-8, "backbone.size": 32}
    original = turn_on(built, changes, family)
    run(built, "train", "fit", "backbone")
    saved = Classifier(built / "data/models/backbone")._predictor.saved.model.weights()
    compared = [each for each in original.trainable_weights if "mask_token" not in each.path]
    assert len(compared) > 10
    for weight in compared:
        assert saved[weight.path] == pytest.approx(weight.numpy(), abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_a_transformer_takes_another_size_whole_and_its_own_rate(built, family):
    turn_on(built, {"backbone.learning_rate": None}, family)
    found = untrained(built)
    assert found.recipe.crop is None
    assert found.recipe.learning_rate < 1e-4
    network = build_trunk(json.loads(json.dumps(found.trunk)))
    network.set_weights(found.model.get_weights()[:-2])
    assert network.outputs[0].shape[1] == 1 + (48 // 8) ** 2


def test_resized_positions_keep_their_layout():
    y, x = np.mgrid[:4, :4].astype(np.float32)
    table = np.concatenate([[[7, 9]], np.stack([y, x], -1).reshape(-1, 2)], dtype=np.float32)
    resized = resize_positions(table, 8)
    grid = resized[1:].reshape(8, 8, 2)
    assert resized[0].tolist() == [7, 9]
    assert grid[3:5, 0, 0] == pytest.approx([1.25, 1.75], abs=1e-2)
    assert grid[..., 1] == pytest.approx(grid[..., 0].T, abs=1e-5)


def test_the_gpu_path_compiles_with_crops_and_stains(built, monkeypatch):
    def first_loss(precision):
        set_params(built, {"backbone.precision": precision})
        run(built, "train", "fit", "backbone")
        return card(built)["history"][0]["train_loss"]

    turn_on(built, {"backbone.epochs": 1})
    plain = first_loss("float32")
    monkeypatch.setattr("histocaps.train.engine.on_tensorflow._has_gpu", lambda: True)
    mixed = first_loss("bfloat16")
    assert mixed != plain
    assert mixed == pytest.approx(plain, rel=0.05)


def test_a_hub_name_is_fetched_without_code_and_brings_its_input_scale(built, monkeypatch):
    turn_on(built, {"backbone.weights": "hf://some-lab/tiny.v1@abc123"})
    scale = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.4, 1]}
    (built / "weights/preprocessor_config.json").write_text(json.dumps(scale))
    asked = []

    def download(repository, revision, allow_patterns):
        asked.append((repository, revision, {each.rpartition(".")[2] for each in allow_patterns}))
        return built / "weights"

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    found = untrained(built)
    assert asked == [("some-lab/tiny.v1", "abc123", {"json", "safetensors", "h5"})]
    assert (found.inputs[0]["mean"], found.inputs[0]["deviation"]) == ([127.5] * 3, [51, 102, 255])


def test_weights_that_cannot_be_used_are_named(built, monkeypatch):
    def refusal(*command):
        return run(built, *command, fails=True)

    def unreachable(*_, **__):
        raise OSError("no route")

    turn_on(built, family="VGGBackbone")
    assert "it is a VGGBackbone" in refusal("train", "fit", "backbone")
    write_weights(built / "weights")
    (built / "weights/model.weights.h5").write_bytes(b"cut")
    assert "the network in weights cannot be used" in refusal("train", "fit", "backbone")
    set_params(built, {"backbone.weights": "some-lab/absent"})
    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    assert "did not give it: no route" in refusal("train", "fit", "backbone")
    set_params(built, {"backbone.weights": "./absent"})
    assert "neither a folder" in refusal("pipeline", "scan")
    monkeypatch.setattr("histocaps.train.weights.find_spec", lambda name: None)
    assert "`backbone` extra" in refusal("pipeline", "scan")
    set_params(built, {"backbone.size": 5})
    assert "Error: backbone.size is 5; allowed" in refusal("pipeline", "scan")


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
