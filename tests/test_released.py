"""Each zip in `released/` is a small synthetic workspace as that release wrote it."""

import json
import shutil

import pytest

from tests.support import ROOT, probabilities, rows, run
from train.classifier import Classifier


@pytest.fixture(params=sorted((ROOT / "tests/released").glob("*.zip")), ids=lambda path: path.stem)
def released(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_its_stores_open_whole(released):
    assert run(released, "inspect").count("integrity   ok") == 4


@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_its_models_and_parameters_give_the_same_results(released, model):
    folder = released / "data/reports" / model
    before, metrics = rows(folder / "predictions.csv"), (folder / "metrics.json").read_text()
    run(released, "train", "evaluate", model)
    predicted = Classifier(released / "data/models" / model).predict(released / "tiles")
    for old, new, alone in zip(before, rows(folder / "predictions.csv"), predicted, strict=True):
        assert probabilities(new) == pytest.approx(probabilities(old), abs=1e-4)
        assert list(alone.probabilities.values()) == pytest.approx(probabilities(old), abs=0.01)
    for section, values in json.loads((folder / "metrics.json").read_text()).items():
        assert values == pytest.approx(json.loads(metrics)[section], abs=1e-3)
