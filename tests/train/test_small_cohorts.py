"""Cross-validation as the main result, results by patient, and the files for a manuscript."""

import json
import shutil
from contextlib import chdir
from xml.etree import ElementTree

import numpy as np
import pytest
from skimage import data
from sklearn.metrics import cohen_kappa_score

from histocaps.params import load_params
from histocaps.pipeline.copies import signatures
from histocaps.pipeline.transforms.resize import shrink_tile
from histocaps.train.dataset import Dataset
from histocaps.train.evaluation.baselines import predict_baselines
from histocaps.train.evaluation.patients import by_patient
from histocaps.train.evaluation.predictions import Predictions
from histocaps.train.familiarity import colour_statistics, fit_familiarity, is_unfamiliar
from histocaps.train.folds import plan_folds
from tests.support import (
    CLASSES,
    TINY,
    contents,
    noise,
    probabilities,
    put,
    rows,
    run,
    set_params,
    stages,
    tissue,
)

PATIENTS = {"airy": 4, "crowded": 4, "fibrous": 2}


def read(folder, name):
    return json.loads((folder / name).read_text())


def write_cohort(folder, patients, first_field=0):
    """Three tiles of each patient, who has one class."""
    for kind, numbers in patients.items():
        for number in numbers:
            for tile in range(3):
                name = f"{kind}/patient_{CLASSES.index(kind) + 7}031{number}_tile{tile}.png"
                put(folder / name, tissue(kind, first_field + 3 * number + tile))


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    """Ten patients, all cross-validated twice."""
    folder = tmp_path_factory.mktemp("validated")
    set_params(folder, TINY | {"split.test": 0, "cv.folds": 3, "cv.repeats": 2})
    capsnet = load_params(folder / "params.yaml").models["capsnet"].model_dump()
    set_params(folder, {"models": {"capsnet": capsnet | {"epochs": 4, "stores": ["raw"]}}})
    write_cohort(folder / "tiles", {kind: range(count) for kind, count in PATIENTS.items()})
    stages(folder, "all")
    output = [run(folder, "train", stage, "capsnet") for stage in ("cv", "fit", "evaluate")]
    run(folder, "train", "report")
    return folder, "".join(output)


@pytest.mark.slow
def test_every_tile_is_scored_once_in_each_repeat_with_its_patient(validated):
    folder, output = validated
    found = rows(folder / "data/reports/capsnet/cv_predictions.csv")
    assert list(found[0])[:7] == [
        *("tile", "label", "repeat", "fold", "predicted", "confidence", "p_airy")
    ]
    assert len({(row["tile"], row["repeat"]) for row in found}) == len(found) == 60
    folds = [
        {(row["tile"].partition("_tile")[0], row["fold"]) for row in found if row["repeat"] == each}
        for each in "12"
    ]
    assert [len(each) for each in folds] == [10, 10]
    assert folds[0] != folds[1]
    metrics = read(folder, "data/reports/capsnet/metrics.json")
    accuracy = np.mean([row["label"] == row["predicted"] for row in found])
    assert (metrics["data"]["headline"], metrics["cv"]["accuracy"]) == ("cv", accuracy)
    assert "test" not in metrics
    assert f"capsnet: cross-validated accuracy {accuracy:.1%}" in output
    assert "Too few groups for every fold to score: fibrous." in output
    assert f"<strong>{accuracy:.1%}</strong>" in (folder / "data/report/index.html").read_text()
    for fold in read(folder, "data/reports/capsnet/cv.json")["cv"]["each_fold"]:
        own = [
            r for r in found if (int(r["repeat"]), int(r["fold"])) == (fold["repeat"], fold["fold"])
        ]
        assert fold["accuracy"] == np.mean([row["label"] == row["predicted"] for row in own])


@pytest.mark.slow
def test_the_saved_model_is_fitted_on_all_and_calibrated_out_of_fold(validated):
    folder, output = validated
    assert output.count(": 30 tiles") == 1
    temperature = read(folder, "data/models/capsnet/model.json")["temperature"]
    assert temperature == read(folder, "data/temperatures/capsnet.json") > 0


@pytest.mark.slow
def test_the_files_for_a_manuscript(validated):
    folder = validated[0] / "data/report"
    found = rows(validated[0] / "data/reports/capsnet/cv_predictions.csv")
    by_tile, by_person = rows(folder / "tables/results.csv")
    pairs = [row["label"] for row in found], [row["predicted"] for row in found]
    assert float(by_tile["kappa"]) == pytest.approx(cohen_kappa_score(*pairs))
    assert (by_person["unit"], by_person["count"]) == ("patient", "10")
    against = {row["against"] for row in rows(folder / "tables/comparisons.csv")}
    assert against == {"the commonest class", "mean colour alone"}
    airy = rows(folder / "tables/classes.csv")[0]
    labels = list(ElementTree.parse(folder / "figures/capsnet_roc.svg").getroot().itertext())
    limits = (float(airy[name]) for name in ("auc", "auc_low", "auc_high"))
    assert "airy: {:.3f} ({:.3f} to {:.3f})".format(*limits) in labels
    methods = (folder / "methods.txt").read_text()
    for fact in ("30 tiles in 3 classes", "10 groups", "3-fold", "repeated 2 times", "epochs 4"):
        assert fact in methods
    assert "patient_" not in methods


@pytest.mark.slow
def test_a_cohort_that_shares_patients_is_also_scored_without_them(validated, tmp_path):
    model = shutil.copytree(validated[0] / "data/models/capsnet", tmp_path / "model")
    assert not any(b"70310" in content for content in contents(model).values())
    write_cohort(tmp_path / "cohort", {"airy": [0, 1, 5, 6], "crowded": [3, 7]}, first_field=40)
    output = run(tmp_path, "evaluate", "--model", model, "cohort", "--out", "out")
    assert "3 of its 6 patients or slides, with 9 tiles" in output
    metrics = read(tmp_path, "out/metrics.json")
    assert (metrics["test"]["shared_patients"], metrics["test"]["leak"]) == (3, 0.5)
    new = [r for r in rows(tmp_path / "out/predictions.csv") if r["tile"][-11] in "567"]
    surprise = [-np.log(probabilities(row)[CLASSES.index(row["label"])]) for row in new]
    assert (len(new), metrics["unseen"]["log_loss"]) == (9, pytest.approx(np.mean(surprise)))


def test_a_small_test_set_says_so_and_gives_way_to_cross_validation(trained):
    metrics = read(trained, "data/reports/cnn/metrics.json")
    assert "too small" in metrics["test"]["too_small"]
    assert "split.test=0" in run(trained, "train", "evaluate", "cnn")
    set_params(trained, {"cv.models": ["cnn"], "cv.folds": 2, "models.cnn.epochs": 1})
    run(trained, "train", "cv", "cnn")
    assert run(trained, "train", "evaluate", "cnn").startswith("cnn: cross-validated accuracy")
    run(trained, "train", "report")
    page = (trained / "data/report/index.html").read_text()
    assert "Go by the cross-validation" in page and "with split.test=0" in page


@pytest.mark.parametrize("count", [2, 100])
def test_folds_keep_groups_whole_and_leave_test_rows_alone(built, count):
    with chdir(built):
        dataset = Dataset(["raw"])
        plan = plan_folds(dataset, count, 1, load_params().split)
    pool = dataset.rows("train", "val").tolist()
    groups = len(set(dataset.groups[pool]))
    assert len(plan) == min(count, groups)
    assert sorted(np.concatenate([fold.scored for fold in plan])) == pool
    for fold in plan:
        parts = fold.train, fold.val, fold.scored
        assert sorted(np.concatenate(parts)) == pool
        assert sum(len(set(dataset.groups[part])) for part in parts) == groups


def test_a_patients_tiles_are_pooled_without_their_labels():
    chances = np.array([[0.9, 0.1], [0.3, 0.7], [0.2, 0.8], [0.4, 0.6], [0.1, 0.9]])
    tiles, labels = np.array(list("abcde")), np.array([0, 0, 1, 0, 1])
    found = Predictions(["x", "y"], tiles, labels, chances, np.arange(5), np.full(5, "test"))
    table, pooled, mixed = by_patient(found, dict(zip(tiles, "PPQRR", strict=True)))
    assert (pooled.tiles.tolist(), mixed) == (["P", "Q"], 1)
    assert pooled.probabilities == pytest.approx(np.array([[0.6, 0.4], [0.2, 0.8]]))
    assert table[2] == ["R", "", 2, 0.5, "", "", "", ""]


def test_the_baselines_learn_from_the_fitted_rows_alone():
    labels = np.array([0, 0, 0, 1, 1, 1, 1, 1, 0])
    colours = np.outer([0, 0, 0, 1, 1, 0, 0, 1, 1], [90, 20, 50])
    found = predict_baselines(colours, labels, 2, [(np.arange(5), np.arange(5, 9))])
    assert found["the commonest class"].argmax(axis=1).tolist() == [0, 0, 0, 0]
    assert found["mean colour alone"].argmax(axis=1).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("slides", [(4, 4, 1), (1, 1, 1)])
def test_a_class_on_one_slide_does_not_make_everything_familiar(slides):
    def described(tiles):
        return colour_statistics(signatures(np.stack([shrink_tile(each, 50) for each in tiles])))

    def of_fields(fields):
        # The last class has another stain, and so lies far from the others.
        tiles = [tissue(kind, field) for kind in CLASSES for field in fields]
        return described(
            tiles[: -len(fields)] + [each[..., ::-1].copy() // 2 for each in tiles[-len(fields) :]]
        )

    labels = np.arange(3).repeat(20)
    groups = 10 * labels + np.arange(60) % np.array(slides)[labels]
    known = fit_familiarity(of_fields(range(20)), labels, groups)
    assert is_unfamiliar(
        described([noise(0, 64, 64), data.astronaut(), data.coffee()]), known
    ).all()
    assert is_unfamiliar(of_fields(range(20, 30)), known).mean() <= 0.1
