"""Fitting and evaluating from stores. The tests marked `both_backends` also run under JAX."""

import json
import os
import re
import resource
import shutil
import signal
import sys
from contextlib import chdir
from importlib import import_module
from unittest import mock

import keras
import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_name

from histocaps.pipeline.stores.format import Store
from histocaps.train.dataset import Dataset
from histocaps.train.engine import stepper
from histocaps.train.engine.fit import best_epoch, has_stalled, is_clearly_better
from histocaps.train.saved import SavedModel
from tests.support import (
    BACKBONE,
    ROOT,
    contents,
    probabilities,
    put,
    rows,
    run,
    set_params,
    shell,
    spawn,
    stages,
    tissue,
    wait_for,
    write_weights,
)

pytestmark = pytest.mark.slow
both_backends = pytest.mark.both_backends
BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")
AS_ON_A_GPU = """
from histocaps.cli import run
from histocaps.train.engine.backend import start
start()[0]._has_gpu = lambda: True
run()
"""


def read(workspace, name):
    return json.loads((workspace / "data" / name).read_text())


def losses(workspace, model):
    history = read(workspace, f"models/{model}/model.json")["history"]
    return [each["train_loss"] for each in history]


def test_under_jax():
    tests = ("tests/train", "-m", "both_backends")
    output = shell(ROOT, sys.executable, "-m", "pytest", "-q", *tests, env={"KERAS_BACKEND": "jax"})
    assert " passed" in output


@both_backends
@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_training_learns_and_the_metrics_follow_from_the_predictions(trained, model):
    card = read(trained, f"models/{model}/model.json")
    assert BACKEND in card["run"]["libraries"].lower()
    assert card["history"][-1]["train_accuracy"] > 0.6
    predictions = rows(trained / f"data/reports/{model}/predictions.csv")
    metrics = read(trained, f"reports/{model}/metrics.json")
    assert len(predictions) == 48
    assert all(probabilities(row).sum() == pytest.approx(1) for row in predictions)
    for subset in ("val", "test"):
        hits = [row["label"] == row["predicted"] for row in predictions if row["subset"] == subset]
        assert metrics[subset]["accuracy"] == sum(hits) / len(hits)
    kept = card["history"][card["epoch"] - 1]["val_accuracy"]
    assert metrics["val"]["accuracy"] == pytest.approx(kept, abs=1e-6)


def test_statistics_come_from_training_rows_alone(trained):
    train = [
        n for n, row in enumerate(rows(trained / "data/split.csv")) if row["subset"] == "train"
    ]
    pixels = Store(trained / "data/stores/raw.zarr").take(train)
    found = read(trained, "models/capsnet/model.json")["inputs"][0]
    assert found["mean"] == pytest.approx(pixels.mean((0, 1, 2)))
    assert found["deviation"] == pytest.approx(pixels.std((0, 1, 2)))


@pytest.mark.parametrize(
    ("model", "budget"), [("capsnet", 0), pytest.param("cnn", 200_000, marks=both_backends)]
)
def test_streaming_gives_the_same_model(trained, monkeypatch, model, budget):
    before, card = contents(trained / "data/models"), f"models/{model}/model.json"
    history = read(trained, card)["history"]
    monkeypatch.setattr(stepper, "CPU_BUDGET", budget)
    assert "streamed" in run(trained, "train", "fit", model)
    if BACKEND == "tensorflow":
        assert contents(trained / "data/models") == before
    # XLA rounds a loop of another length differently.
    for found, expected in zip(read(trained, card)["history"], history, strict=True):
        assert found["train_loss"] == pytest.approx(expected["train_loss"], abs=0.005)


@both_backends
def test_mixed_precision_trains_alike(trained):
    before = losses(trained, "capsnet")[0]
    set_params(trained, {"models.capsnet.precision": "bfloat16"})
    assert "bfloat16" in run(trained, "train", "fit", "capsnet")
    after = losses(trained, "capsnet")[0]
    run(trained, "train", "evaluate", "capsnet")
    runs = [read(trained, f"reports/{model}/metrics.json")["run"] for model in ("capsnet", "cnn")]
    assert [each["precision"] for each in runs] == ["bfloat16", "float32"]
    assert get_host_cpu_name() in runs[0]["hardware"]
    assert after != before
    assert after == pytest.approx(before, rel=0.05)


@both_backends
@pytest.mark.skipif(BACKEND != "jax", reason="`test_under_jax` runs it")
def test_jaxs_gpu_loop_trains_alike(trained):
    expected, jax = losses(trained, "cnn"), import_module("jax")
    with mock.patch("histocaps.train.engine.on_jax.jax", wraps=jax) as on_a_gpu:
        on_a_gpu.default_backend.return_value = "gpu"
        run(trained, "train", "fit", "cnn")
    assert on_a_gpu.lax.scan.called
    assert losses(trained, "cnn") == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("model", ["capsnet", "cnn", "backbone"])
def test_tensorflows_gpu_path_trains_alike_and_compiles_once(built, model):
    """The GPU path is XLA in bfloat16, which runs on a CPU too. XLA dumps each compilation."""
    section = "backbone" if model == "backbone" else f"models.{model}"
    write_weights(built / "weights")
    # XLA draws other random numbers for dropout, and large steps would amplify the rounding.
    changes = {f"{section}.epochs": 3, f"{section}.learning_rate": 3e-4, "models.cnn.dropout": 0}
    set_params(built, BACKBONE | changes | {f"{section}.precision": "float32"})
    stages(built, "scan", "raw")
    run(built, "train", "fit", model)
    plain = losses(built, model)
    set_params(built, {f"{section}.precision": "bfloat16"})
    flags = {"XLA_FLAGS": "--xla_dump_to=compiled --xla_dump_hlo_module_re=steps"}
    shell(built, sys.executable, "-c", AS_ON_A_GPU, "train", "fit", model, env=flags)
    mixed = losses(built, model)
    assert plain != mixed == pytest.approx(plain, rel=0.05)
    # One to learn, and one to renew the statistics of a model that has any.
    compiled = list(built.glob("compiled/*before_optimizations.txt"))
    assert len(compiled) == (1 if model == "capsnet" else 2)


def test_a_card_is_opened_with_memory_growth_before_it_is_measured(monkeypatch):
    tf = mock.MagicMock(__version__="2")
    tf.config.list_physical_devices.return_value = ["card"]
    tf.config.experimental.get_device_details.return_value = {"compute_capability": (9, 0)}
    tf.list_local_devices.return_value = [mock.Mock(device_type="GPU", memory_limit=7)]
    monkeypatch.setattr("histocaps.train.engine.on_tensorflow.tf", tf)
    monkeypatch.setattr("histocaps.train.engine.on_tensorflow.device_lib", tf)
    assert import_module("histocaps.train.engine.on_tensorflow").start()[2:] == (7, True)
    calls = [name.rpartition(".")[2] for name, *_ in tf.mock_calls]
    order = ["set_memory_growth", "list_logical_devices", "list_local_devices"]
    assert [name for name in calls if name in order] == order


def test_a_card_that_goes_unused_is_explained(built):
    put(built / "bin/nvidia-smi", b"")
    (built / "bin/nvidia-smi").chmod(0o755)
    set_params(built, {"models.cnn.epochs": 1})
    env = {"PATH": f"{built / 'bin'}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "9"}
    output = shell(built, sys.executable, "-m", "histocaps", "train", "fit", "cnn", env=env)
    assert re.search(r"no GPU can be used.*\n  .*(cuda|gpu)", output, re.IGNORECASE)


@both_backends
def test_the_saved_batch_norm_statistics_are_those_of_the_saved_weights(built):
    changes = {"epochs": 1, "batch_size": 64, "augment": False, "precision": "float32"}
    set_params(built, {f"models.cnn.{key}": value for key, value in changes.items()})
    run(built, "train", "fit", "cnn")
    network = SavedModel(built / "data/models/cnn").model
    with chdir(built):
        examples = Dataset(["fft", "dwt"]).examples()
    norm = network.model.get_layer("dwt0_norm")
    inputs = network.standardise([each[examples.train] for each in examples.arrays])
    maps = np.asarray(keras.Model(network.model.inputs, norm.input)(inputs))
    assert norm.moving_mean.numpy() == pytest.approx(maps.mean((0, 1, 2)), abs=1e-4)
    assert norm.moving_variance.numpy() == pytest.approx(maps.var((0, 1, 2)), abs=1e-4)


@pytest.mark.parametrize(
    ("won", "lost", "per_group", "is_clear"),
    [(1, 0, 1, False), (12, 1, 1, True), (12, 8, 1, False), (15, 0, 15, False), (90, 0, 15, True)],
)
def test_an_earlier_epoch_is_clearly_better_only_by_many_groups(won, lost, per_group, is_clear):
    gains = np.r_[np.ones(won), -np.ones(lost), np.zeros(600 - won - lost)]
    assert is_clearly_better(gains, np.arange(600) // per_group) == is_clear


@pytest.mark.parametrize("is_clear", [False, True])
def test_the_kept_weights_are_those_of_the_kept_epoch(built, monkeypatch, is_clear):
    monkeypatch.setattr("histocaps.train.engine.fit.best_epoch", lambda history: 1)
    monkeypatch.setattr("histocaps.train.engine.fit.is_clearly_better", lambda *_: is_clear)
    set_params(built, {"models.capsnet.epochs": 2, "models.capsnet.precision": "float32"})
    run(built, "train", "fit", "capsnet")
    saved = SavedModel(built / "data/models/capsnet")
    with chdir(built):
        examples = Dataset(saved.recipe.tensors).examples()
    scores = saved.model.scores(examples.arrays, examples.val).astype(np.float32)
    loss = float(saved.recipe.loss()(examples.labels[examples.val], scores))
    assert saved.card["epoch"] == (1 if is_clear else 2)
    assert loss == pytest.approx(
        saved.card["history"][saved.card["epoch"] - 1]["val_loss"], abs=1e-5
    )


@both_backends
def test_interrupted_training_resumes_to_the_same_model(built):
    set_params(built, {"models.cnn.epochs": 20, "models.cnn.patience": None})
    unbroken = shutil.copytree(built, built.with_name("unbroken"))
    run(unbroken, "train", "fit", "cnn")
    for how in (signal.SIGKILL, signal.SIGINT):
        process = spawn(built, sys.executable, "-m", "histocaps", "train", "fit", "cnn")
        lines = []
        while sum("train_loss" in line for line in lines) < 2:
            lines.append(process.stdout.readline())
            wait_for(lambda: lines[-1], process)  # noqa: B023
        process.send_signal(how)
        assert "Traceback" not in process.communicate(timeout=60)[0]
        assert lines[0].startswith("Training cnn on ")  # No library's log lines come first.
        assert not (built / "data/models").exists()
    assert "Resuming after epoch" in run(built, "train", "fit", "cnn")
    assert contents(built / "data/models") == contents(unbroken / "data/models")


def test_a_disk_that_takes_no_more_stops_training_cleanly(built):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = (sys.executable, "-m", "histocaps", "train", "fit", "cnn")
    assert "Free some space" in shell(built, *command, preexec_fn=limit, fails=True)
    assert not (built / "data/models").exists()


def test_nan_stops_the_run_and_its_checkpoint_serves_no_other_recipe(built, monkeypatch):
    real = stepper.Stepper.run_epoch

    def diverge(self, epoch, advance):
        if epoch == 2:
            self.model.weights[0].assign(self.model.weights[0] * np.nan)
        return real(self, epoch, advance)

    monkeypatch.setattr(stepper.Stepper, "run_epoch", diverge)
    assert "Lower models.capsnet.learning_rate" in run(built, "train", "fit", "capsnet", fails=True)
    monkeypatch.undo()
    set_params(built, {"loss.m1_plus": 0.95})
    assert "Resuming" not in run(built, "train", "fit", "capsnet")


def test_early_stopping_and_the_kept_epoch():
    scores = [(0.5, 1.0), (0.8, 0.7), (0.8, 0.6), (0.7, 0.5), (0.7, 0.9), (0.6, 0.9)]
    history = [
        {"epoch": number, "val_accuracy": accuracy, "val_loss": loss}
        for number, (accuracy, loss) in enumerate(scores, 1)
    ]
    assert best_epoch(history) == 3
    assert [has_stalled(history[:end], 2) for end in (4, 5, 6)] == [False, False, True]
    assert not has_stalled(history, None)


def test_without_validation_the_last_epoch_is_kept_uncalibrated(built):
    set_params(built, {"split.val": 0, "models.cnn.patience": 1})
    stages(built, "split", "shifts@features")
    run(built, "train", "fit", "cnn")
    run(built, "train", "evaluate", "cnn")
    card = read(built, "models/cnn/model.json")
    assert (card["epoch"], card["temperature"]) == (6, None)
    assert "val" not in read(built, "reports/cnn/metrics.json")


def test_stores_and_a_split_that_disagree_are_refused(built):
    path = built / "data/split.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-1]))
    assert "disagree" in run(built, "train", "fit", "cnn", fails=True)
    put(built / "tiles/airy/secret0_0.png", tissue("airy", 20))  # Same names, other pixels.
    stages(built, "scan", "raw", "group", "split")
    assert "disagree" in run(built, "train", "fit", "cnn", fails=True)


def test_a_model_is_not_scored_on_another_split(trained):
    set_params(trained, {"split.seed": 1})
    stages(trained, "split")
    assert "another split" in run(trained, "train", "evaluate", "cnn", fails=True)
