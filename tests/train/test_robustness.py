import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import color, exposure

from histocaps import Classifier
from histocaps.pipeline.transforms.shifts import SHIFTS
from histocaps.train.evaluation.score import score_shifts
from tests.support import SHIFT_STAGES, noise, rows, run, set_params, stages

CHROMA = {"paler": 0.7, "deeper": 1.3, "bluer": 1j ** (-1 / 6), "redder": 1j ** (1 / 6)}


def plain_shift(tile, name):
    if name not in CHROMA:
        return 255 * exposure.adjust_gamma(tile / 255, {"brighter": 1 / 1.3, "darker": 1.3}[name])
    luma, blue, red = np.moveaxis(color.rgb2ypbpr(tile), -1, 0)
    chroma = (blue + 1j * red) * CHROMA[name]
    return 255 * color.ypbpr2rgb(np.stack([luma, chroma.real, chroma.imag], -1)).clip(0, 1)


def results(folder):
    return [json.loads((folder / name).read_text()) for name in ("metrics.json", "details.json")]


@given(st.integers(0, 1000), st.sampled_from(list(SHIFTS)))
def test_each_shift_is_its_plain_definition(seed, name):
    tile = noise(seed, 7, 9)
    assert SHIFTS[name](tile) == pytest.approx(plain_shift(tile, name), abs=0.9)


def test_a_drop_and_its_interval_compare_the_same_tiles():
    labels, groups = np.zeros(400, int), np.arange(400) // 2
    before = (groups < 50).astype(int)
    found = score_shifts(labels, before, {"same": before, "worse": (groups < 70) * 1}, groups)
    assert found["same"] == {
        "count": 400,
        "accuracy": 0.75,
        "drop": 0,
        "drop_interval": pytest.approx([0, 0], abs=0.002),
    }
    assert (found["worse"]["accuracy"], found["worse"]["drop"]) == (0.65, 0.1)
    margin = 1.96 * np.sqrt(0.1 * 0.9 / 200)
    assert found["worse"]["drop_interval"] == pytest.approx([0.1 - margin, 0.1 + margin], abs=0.007)


@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_evaluation_scores_what_predict_gives_for_shifted_test_tiles(trained, model):
    metrics, details = results(trained / "data/reports" / model)
    test = [row for row in rows(trained / "data/split.csv") if row["subset"] == "test"]
    tiles = [np.asarray(Image.open(trained / "tiles" / row["tile"])) for row in test]
    classifier, drops = Classifier(trained / "data/models" / model), []
    for name, shift in SHIFTS.items():
        found = classifier.predict(map(shift, tiles))
        hits = [each.predicted == row["label"] for each, row in zip(found, test, strict=True)]
        assert details["shifts"][name]["accuracy"] == np.mean(hits)
        drops.append(metrics["test"]["accuracy"] - np.mean(hits))
    assert metrics["test"]["shift_drop_worst"] == pytest.approx(max(drops))
    assert metrics["test"]["shift_drop_mean"] == pytest.approx(np.mean(drops))


def test_a_cohort_is_shifted_on_request(trained):
    run(trained, "evaluate", "tiles", "--model", "data/models/cnn", "--out", "out", "--shifts")
    assert list(results(trained / "out")[1]["shifts"]) == list(SHIFTS)
    assert "Under stain and brightness shifts" in (trained / "out/index.html").read_text()


def test_the_stores_alone_give_every_figure(trained):
    expected = results(trained / "data/reports/cnn")[0]
    shutil.rmtree(trained / "tiles")
    run(trained, "train", "evaluate", "cnn")
    assert results(trained / "data/reports/cnn")[0] == expected
    del expected["test"]["shift_drop_mean"], expected["test"]["shift_drop_worst"]
    set_params(trained, {"evaluate.shifts": False})
    stages(trained, *SHIFT_STAGES)
    run(trained, "train", "evaluate", "cnn")
    assert results(trained / "data/reports/cnn")[0] == expected


def test_a_large_test_set_is_sampled_and_compared_with_the_same_tiles(trained, monkeypatch):
    monkeypatch.setattr("histocaps.pipeline.stages.shifts.MOST_TILES", 5)
    stages(trained, "shifts@features")
    run(trained, "train", "evaluate", "cnn")
    sample = json.loads((trained / "data/shifted/features/sample.json").read_text())["tiles"]
    found = [
        row for row in rows(trained / "data/reports/cnn/predictions.csv") if row["tile"] in sample
    ]
    assert [row["subset"] for row in found] == 5 * ["test"]
    unshifted = np.mean([row["label"] == row["predicted"] for row in found])
    for shift in results(trained / "data/reports/cnn")[1]["shifts"].values():
        assert (shift["count"], shift["accuracy"] + shift["drop"]) == pytest.approx((5, unshifted))


def test_shifted_stores_of_other_parameters_are_refused(trained):
    set_params(trained, {"features.amount": 1})
    stages(trained, "shifts@features")
    assert "data/shifted is from other" in run(trained, "train", "evaluate", "cnn", fails=True)
