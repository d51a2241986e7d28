"""Every weight of every model learns, and every option of every model changes its result."""

import json
import shutil

import numpy as np
import pytest

from tests.support import BACKBONE, run, set_params, stages, write_weights

pytestmark = pytest.mark.slow

SECTIONS = {"capsnet": "models.capsnet", "cnn": "models.cnn", "backbone": "backbone"}
# An untrained capsule is shorter than the default lower margins, which would then have no effect.
BASE = {f"loss.m{fold}_minus": 0.0 for fold in (1, 2, 3)} | {
    f"{section}.{key}": value
    for section in SECTIONS.values()
    for key, value in {
        "epochs": 2,
        "batch_size": 16,
        "precision": "float32",
        "balance": False,
    }.items()
}
COMMON = {
    "epochs": 1,
    "batch_size": 8,
    "learning_rate": 0.02,
    "schedule": "constant",
    "warmup": 0.5,
    "augment": False,
    "balance": True,
    "views": 2,
    "precision": "bfloat16",
    "seed": 1,
}
COLOUR = {"optimizer": "rmsprop", "jitter": 0.3, "stain": 0.4}
OPTIONS = {
    "capsnet": COMMON | COLOUR | {"stores": ["raw"], "filters": 4, "routings": 1},
    "cnn": COMMON | {"optimizer": "adam", "filters": 4, "dropout": 0.6},
    "backbone": COMMON | COLOUR | {"weights": "other", "size": 44, "crop": 32},
}
LOSS = {"folds": 1} | {
    key.format(fold): value
    for fold in (1, 2, 3)
    for key, value in {"m{}_plus": 0.5, "m{}_minus": 0.4, "lambda{}": 5}.items()
}
CHANGES = [
    *((model, f"{SECTIONS[model]}.{k}", v) for model in OPTIONS for k, v in OPTIONS[model].items()),
    *(("capsnet", f"loss.{key}", value) for key, value in LOSS.items()),
]


@pytest.fixture(scope="module")
def fitted(_built, tmp_path_factory):
    """A function from a model and changed parameters to its card and weights."""
    base = shutil.copytree(_built, tmp_path_factory.mktemp("base"), dirs_exist_ok=True)
    write_weights(base / "weights")
    write_weights(base / "other", seed=1)
    set_params(base, BACKBONE | BASE)
    stages(base, "scan", "raw")
    done = {}

    def fit(model, changes):
        if (key := (model, str(changes))) not in done:
            folder = shutil.copytree(base, tmp_path_factory.mktemp(model), dirs_exist_ok=True)
            set_params(folder, changes)
            if "backbone.size" in changes:
                stages(folder, "scan", "raw")
            run(folder, "train", "fit", model)
            saved = folder / "data/models" / model
            with np.load(saved / "weights.npz") as weights:
                done[key] = json.loads((saved / "model.json").read_text()), dict(weights)
        return done[key]

    return fit


@pytest.mark.parametrize("model", SECTIONS)
def test_every_weight_moves(fitted, model):
    _, start = fitted(model, {f"{SECTIONS[model]}.learning_rate": 1e-8})
    _, end = fitted(model, {})
    assert len(start) > 8
    assert not [name for name in start if np.abs(end[name] - start[name]).max() < 1e-4]


@pytest.mark.parametrize(("model", "key", "value"), CHANGES, ids=[key for _, key, _ in CHANGES])
def test_every_option_changes_the_result(fitted, model, key, value):
    def result(changes):
        """The last epoch's scores, and the temperature, which follows from the predictions."""
        card, _ = fitted(model, changes)
        return card["history"][-1], card["temperature"]

    assert result({key: value}) != result({})


@pytest.mark.parametrize("model", SECTIONS)
def test_patience_stops_a_model_that_does_not_improve(fitted, model, monkeypatch):
    curves = {"val_loss": 1.0, "val_accuracy": 0.5}
    monkeypatch.setattr("histocaps.train.engine.fit._curves", lambda *_: curves)
    card, _ = fitted(model, {f"{SECTIONS[model]}.epochs": 5, f"{SECTIONS[model]}.patience": 1})
    assert len(card["history"]) == 2


@pytest.mark.parametrize("model", SECTIONS)
def test_no_option_goes_untested(fitted, model):
    untested = set(fitted(model, {})[0]["recipe"]) - {*OPTIONS[model], *LOSS, "patience"}
    assert untested <= {"architecture", "uses", "stores"}  # These have one allowed value.
