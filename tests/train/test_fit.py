"""Fitting and evaluating from stores. The tests marked `both_backends` also run under JAX."""

import json
import os
import resource
import shutil
import signal
import sys
from contextlib import chdir

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_name

from histocaps.params import load_params
from histocaps.pipeline.stores.format import Store
from histocaps.train.dataset import Dataset
from histocaps.train.engine import stepper
from histocaps.train.engine.fit import best_epoch, has_stalled
from histocaps.train.stages.cv import folds
from tests.support import (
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
)

pytestmark = pytest.mark.slow
both_backends = pytest.mark.both_backends
BACKEND = os.environ.get("KERAS_BACKEND", "tensorflow")


def read(workspace, name):
    return json.loads((workspace / "data" / name).read_text())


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
    best = max(epoch["val_accuracy"] for epoch in card["history"])
    assert metrics["val"]["accuracy"] == pytest.approx(best, abs=1e-6)


def test_statistics_come_from_training_rows_alone(trained):
    train = [
        n for n, row in enumerate(rows(trained / "data/split.csv")) if row["subset"] == "train"
    ]
    pixels = Store(trained / "data/stores/raw.zarr").take(train)
    found = read(trained, "models/capsnet/model.json")["inputs"][0]
    assert found["mean"] == pytest.approx(pixels.mean((0, 1, 2)))
    assert found["deviation"] == pytest.approx(pixels.std((0, 1, 2)))


@both_backends
@pytest.mark.parametrize(("model", "budget"), [("capsnet", 0), ("cnn", 200_000)])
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
    before = read(trained, "models/capsnet/model.json")["history"][0]["train_loss"]
    set_params(trained, {"models.capsnet.precision": "bfloat16"})
    assert "bfloat16" in run(trained, "train", "fit", "capsnet")
    after = read(trained, "models/capsnet/model.json")["history"][0]["train_loss"]
    run(trained, "train", "evaluate", "capsnet")
    runs = [read(trained, f"reports/{model}/metrics.json")["run"] for model in ("capsnet", "cnn")]
    assert [each["precision"] for each in runs] == ["bfloat16", "float32"]
    assert get_host_cpu_name() in runs[0]["hardware"]
    assert after != before
    assert after == pytest.approx(before, rel=0.05)


@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_tensorflows_gpu_path_compiles_and_trains(built, monkeypatch, model):
    def first_loss(precision):
        changes = {f"models.{model}.precision": precision, f"models.{model}.epochs": 1}
        set_params(built, changes | {"models.cnn.dropout": 0})  # XLA draws other random numbers.
        run(built, "train", "fit", model)
        return read(built, f"models/{model}/model.json")["history"][0]["train_loss"]

    plain = first_loss("float32")
    monkeypatch.setattr(
        "histocaps.train.engine.on_tensorflow._has_gpu", lambda: True
    )  # So XLA, on this CPU.
    assert first_loss("bfloat16") == pytest.approx(plain, rel=0.1)


@both_backends
def test_interrupted_training_resumes_to_the_same_model(built):
    set_params(built, {"models.cnn.epochs": 40, "models.cnn.patience": None})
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


def test_cross_validation_keeps_groups_whole_and_leaves_test_rows_alone(built):
    set_params(built, {"cv.folds": 2})
    with chdir(built):
        dataset = Dataset(["raw"])
        plan = list(folds(dataset, 2, load_params().split))
    pool = dataset.rows("train", "val").tolist()
    assert sorted(np.concatenate([scored for _, _, scored in plan])) == pool
    for parts in plan:
        assert sorted(np.concatenate(parts)) == pool
        assert sum(len(set(dataset.groups[part])) for part in parts) == len(
            set(dataset.groups[pool])
        )
    output = run(built, "train", "cv", "cnn")
    shown = [float(line.split()[-1][:-2]) / 100 for line in output.splitlines() if "Fold " in line]
    accuracy = read(built, "reports/cnn/cv.json")["cv"]["accuracy"]
    assert accuracy == pytest.approx(
        {"mean": np.mean(shown), "std": np.std(shown, ddof=1)}, abs=2e-3
    )
