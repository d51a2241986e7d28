"""A new store and a new model, each one file and its YAML entries, in a clone under real DVC."""

import json

import pytest
import xarray
from ruamel.yaml import YAML

from tests.support import (
    TINY,
    commit_all,
    copy_checkout,
    edit,
    probabilities,
    ran,
    rows,
    set_params,
    shell,
    write_tiles,
)

pytestmark = pytest.mark.slow

STORE = """
import numpy as np

from histocaps.pipeline.stores.recipe import Layout, StoreRecipe


class Histogram(StoreRecipe):
    stores = {"levels": Layout(dimensions=("bin", "channel"))}

    bins: int

    def row(self, tile):
        counts = [np.histogram(tile[..., c], self.bins, (0, 256))[0] for c in range(3)]
        return {"levels": np.float32(counts).T / tile[..., 0].size}
"""
MODEL = """
from histocaps.train.recipe import NetworkRecipe


class Linear(NetworkRecipe):
    def build(self, shapes, classes, trunk=None):
        from keras import Input, Model, layers

        inputs = [Input(shape) for shape in shapes]
        joined = layers.Concatenate()([layers.Flatten()(each) for each in inputs])
        return Model(inputs, layers.Dense(classes, name="classes")(joined))
"""
STAGE = {
    "cmd": "python -m histocaps pipeline histogram",
    "deps": ["data/stamps/histogram.json", "data/tiles.csv", "data/pixels.json"],
    "params": ["histogram"],
    "outs": ["data/stores/levels.zarr", "data/checks/histogram.npz"],
}
REBUILT = {
    "scan",
    "histogram",
    "shifts@histogram",
    "inputs",
    "cv@linear",
    "train@linear",
    "evaluate@linear",
    "report",
}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The new store is the middle one of the new model's three."""
    folder, yaml = copy_checkout(tmp_path_factory.mktemp("clone")), YAML()
    (folder / "pipeline/stores/declared/histogram.py").write_text(STORE)
    (folder / "train/models/linear.py").write_text(MODEL)
    stages = yaml.load(folder / "dvc.yaml")
    stages["stages"]["histogram"] = STAGE
    stages["stages"]["shifts"]["foreach"].append("histogram")
    yaml.dump(stages, folder / "dvc.yaml")
    entry = YAML(typ="safe").load(folder / "params.yaml")["models"]["cnn"]
    del entry["filters"], entry["dropout"]
    entry |= {"architecture": "linear", "stores": ["raw", "levels", "dwt"], "uses": "models.linear"}
    set_params(folder, TINY | {"data.source": "data/tiles"})
    set_params(
        folder, {"histogram": {"bins": 8}, "models": {"linear": entry | {"epochs": 2, "views": 1}}}
    )
    write_tiles(folder / "data/tiles")
    commit_all(folder)
    shell(folder, "dvc", "repro")
    commit_all(folder)
    return folder


def test_every_command_knows_them(clone):
    store = xarray.open_zarr(clone / "data/stores/levels.zarr")
    assert dict(store.image.sizes) == {"tile": 48, "bin": 8, "channel": 3}
    assert "levels 0" in (clone / "data/report/index.html").read_text()
    command = ("python", "-m", "histocaps")
    assert "(tile, bin, channel)" in shell(clone, *command, "inspect", "levels")
    shell(clone, *command, "inspect", "--sample", 1, "--out", "tile.png")
    shell(clone, *command, "predict", "--model", "data/models/linear", "data/tiles")
    expected = rows(clone / "data/reports/linear/predictions.csv")
    for found, row in zip(rows(clone / "predictions.csv"), expected, strict=True):
        assert probabilities(found) == pytest.approx(probabilities(row), abs=1e-4)


def test_a_queued_experiment_runs_its_own_edit_of_the_middle_store(clone):
    file = clone / "pipeline/stores/declared/histogram.py"
    edit(file, "(0, 256)", "(100, 256)")
    shell(clone, "dvc", "exp", "run", "--queue", "--name", "edited")
    edit(file, "(100, 256)", "(0, 256)")
    assert ran(shell(clone, "dvc", "exp", "run", "--run-all")) == REBUILT
    diff = json.loads(shell(clone, "dvc", "metrics", "diff", "HEAD", "edited", "--json"))
    assert "test.log_loss" in diff["data/reports/linear/metrics.json"]
