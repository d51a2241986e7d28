"""The frozen encoder with a linear head, and taking any model's results elsewhere."""

import json
import shutil
from contextlib import chdir

import numpy as np
import onnxruntime
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from histocaps import Classifier, InputError, open_stores
from histocaps.pipeline.stores.format import Store
from histocaps.pipeline.transforms.resize import resample, to_side
from histocaps.pipeline.transforms.shifts import SHIFTS
from histocaps.train import discriminant, linear_probe
from histocaps.train.discriminant import Moments, Setting
from histocaps.train.encoders.pooling import load_encoder
from tests.support import (
    BACKBONE,
    PROBE,
    contents,
    probabilities,
    put,
    rows,
    run,
    set_params,
    stages,
    tissue,
    write_weights,
)

MODEL = ("--model", "data/models/probe")


def read(folder, name):
    return json.loads((folder / "data" / name).read_text())


def fit(folder, changes, *first):
    set_params(folder, changes)
    stages(folder, *first)
    return "".join(run(folder, "train", stage, "probe") for stage in ("fit", "evaluate"))


@pytest.fixture(scope="module")
def _probed(_built, tmp_path_factory):
    folder = shutil.copytree(_built, tmp_path_factory.mktemp("probed"), dirs_exist_ok=True)
    write_weights(folder / "encoder", "h-optimus")
    fit(folder, {"models": {"probe": PROBE["models.probe"]}}, "scan", "embed", "embed_shifts")
    return folder


@pytest.fixture
def probed(_probed, tmp_path):
    return shutil.copytree(_probed, tmp_path / "work")


def assert_predicts_as_evaluated(folder, model, tolerance=1e-4):
    expected = rows(folder / "data/reports/probe/predictions.csv")
    for found, row in zip(Classifier(model).predict(folder / "tiles"), expected, strict=True):
        chances = list(found.probabilities.values())
        assert chances == pytest.approx(probabilities(row), abs=tolerance)


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0.01, 1), st.sampled_from([(0, 9), (0, 4), (6, 9)]))
def test_the_head_is_the_plain_shrunk_discriminant(seed, shrinkage, span):
    random, labels = np.random.default_rng(seed), np.arange(40) % 5 % 3
    features = (random.normal(size=(40, 9)) + labels[:, None]) @ random.normal(size=(9, 9)) + 5
    whole, fold = (Moments.of(features, labels, np.arange(each, 40), 3) for each in (0, 30))
    both = [Setting(*span, shrinkage), Setting(span[0], 9, shrinkage)]
    found = discriminant.fit(whole.without(fold), both)[both[0]].logits(features)

    own, known = features[:30, slice(*span)], labels[:30]
    means = np.array([own[known == each].mean(axis=0) for each in range(3)])
    within = np.cov((own - means[known]).T, bias=True)
    variances = within.diagonal() + 1e-3 * own.var(axis=0)
    precision = np.linalg.inv((1 - shrinkage) * within + shrinkage * np.diag(variances))
    offsets = features[:, None, slice(*span)] - means
    expected = (
        np.log(np.bincount(known)) - np.einsum("tci,ij,tcj->tc", offsets, precision, offsets) / 2
    )
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-6)


def test_features_that_only_know_the_group_are_not_chosen():
    random, groups = np.random.default_rng(0), np.arange(300) // 10
    labels = groups % 2
    features = np.c_[labels + random.normal(0, 0.4, 300), random.normal(size=(30, 60))[groups]]
    folds = [np.flatnonzero(groups // 2 % 5 == each) for each in range(5)]
    offered = [Setting(0, 61, 0.01), Setting(0, 1, 0.01)]
    assert discriminant.fit_best(features, labels, folds, 2, offered, (groups[:0], features[:0]))[
        1:
    ] == (offered[1], True)


def test_the_head_learns_to_ignore_what_restaining_changes_in_its_own_rows():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    features = labels[:, None] + random.normal(0, 0.3, (200, 2))
    changes = np.c_[random.normal(0, 3, 200), np.zeros(200)]

    def reliance(rows):
        folds, offered = np.split(np.arange(100), 2), [Setting(0, 2, 0.01)]
        head, *_ = discriminant.fit_best(features, labels, folds, 2, offered, (rows, changes[rows]))
        return np.divide(*np.diff(head.kernel)[:, 0])

    assert reliance(np.arange(100)) < 0.1 < 0.5 < reliance(np.arange(100, 200))


def test_a_class_without_tiles_is_never_predicted_and_one_group_per_class_still_fits():
    labels = np.repeat([0, 2], 4)
    features = np.c_[labels - 1, np.zeros(8)]  # The missing class would lie between the others.
    folds = np.split(np.arange(8), 2)
    head, _, was_scored = discriminant.fit_best(
        features, labels, folds, 3, [Setting(0, 2, 0.1)], (labels[:0], features[:0])
    )
    assert head.logits(np.c_[[-1, -0.1, 0.1, 1], np.zeros(4)]).argmax(axis=1).tolist() == [
        0,
        0,
        2,
        2,
    ]
    assert not was_scored


@pytest.mark.parametrize("shape", [(64, 64), (20, 31), (90, 40)])
def test_an_encoders_tile_is_resized_as_others_are(shape):
    tile = resample(tissue("airy", 0), shape)
    assert np.abs(to_side(tile, 48).clip(0, 255) - resample(tile, (48, 48))).max() <= 1.3


def test_without_a_probe_nothing_is_embedded_or_downloaded(built):
    assert not xarray.open_zarr(built / "data/stores/embedding.zarr", consolidated=False).data_vars
    assert "no model used it" in run(built, "inspect", "embedding", fails=True)
    assert set(open_stores(built).data_vars) == {"raw", "enhanced", "fft", "dwt"}


@pytest.mark.slow
class TestWithAnEncoder:
    def test_the_store_holds_each_tiles_features_whatever_its_batch(self, probed):
        store = xarray.open_zarr(probed / "data/stores/embedding.zarr")
        with chdir(probed):
            alone = load_encoder("encoder", 48, "float32")(to_side(tissue("airy", 3), 48)[None])
        assert (store.image.sel(tile="airy/secret3_0.png").values == alone).all()
        assert "(48, 72) (tile, feature)" in run(probed, "inspect", "embedding")

    def test_its_folder_predicts_and_explains_without_the_first_weights(self, probed, tmp_path):
        found = rows(probed / "data/reports/probe/predictions.csv")
        assert np.mean([row["label"] == row["predicted"] for row in found]) > 0.7
        shutil.rmtree(probed / "encoder")
        moved = shutil.move(probed / "data/models/probe", tmp_path / "moved")
        assert_predicts_as_evaluated(probed, moved)
        run(probed, "predict", "--model", moved, "tiles/airy/secret0_0.png", "--explain", "heat")
        assert (
            np.asarray(Image.open(next(probed.glob("heat/**/*.png")))) != tissue("airy", 0)
        ).any()

    def test_the_saved_network_stops_at_the_deepest_layer_in_use(self, probed, monkeypatch):
        monkeypatch.setattr(linear_probe, "_settings", lambda *_: [Setting(0, 24, 0.1)])
        assert "features of encoder: block 1 mean." in fit(probed, {})
        with np.load(probed / "data/models/probe/weights.npz") as weights:
            assert {name.split("/")[0] for name in weights} == {"head", "tokens", "block1", "norm"}
        assert_predicts_as_evaluated(probed, probed / "data/models/probe")

    def test_restained_copies_reach_the_head(self, probed, monkeypatch):
        before = contents(probed / "data/models/probe")["weights.npz"]
        copies, plain = (
            Store(probed / f"data/{each}/embedding.zarr") for each in ("restained", "stores")
        )
        assert copies.tiles[:5] == [
            *(f"{n}/{plain.tiles[0]}" for n in range(4)),
            f"0/{plain.tiles[1]}",
        ]
        assert len(np.unique(np.r_[copies.take(range(4)), plain.take([0])], axis=0)) == 5
        monkeypatch.setattr(linear_probe, "RESTAINED_SHARE", 0)
        run(probed, "train", "fit", "probe")
        assert contents(probed / "data/models/probe")["weights.npz"] != before

    def test_test_rows_have_no_say(self, probed):
        before = contents(probed / "data/models/probe")["weights.npz"]
        path = probed / "data/split.csv"
        lines = path.read_text().splitlines()
        path.write_text(
            "\n".join(e.replace(",airy,", ",crowded,") if e.endswith("test") else e for e in lines)
        )
        run(probed, "train", "fit", "probe")
        assert contents(probed / "data/models/probe")["weights.npz"] == before

    def test_the_usual_probe_and_a_given_shrinkage(self, probed):
        output = fit(probed, {"probe.layers": "last", "probe.shrinkage": 0.5})
        assert "shrinkage 0.5, on these features of encoder: class token. Saved" in output
        with np.load(probed / "data/models/probe/weights.npz") as weights:
            assert weights["head/kernel"].any(axis=1).tolist() == [False] * 48 + [True] * 24

    def test_a_store_in_bfloat16_gives_a_model_that_predicts_in_float32(self, probed):
        plain = Store(probed / "data/stores/embedding.zarr").block(0)
        fit(probed, {"probe.precision": "bfloat16"}, "embed", "embed_shifts")
        rounded = Store(probed / "data/stores/embedding.zarr").block(0)
        assert 0 < np.abs(rounded - plain).max() < 0.1
        assert read(probed, "reports/probe/metrics.json")["run"]["precision"] == "bfloat16"
        assert_predicts_as_evaluated(probed, probed / "data/models/probe", 0.05)

    def test_another_split_scores_its_own_test_tiles_from_the_same_shifted_store(self, probed):
        fit(probed, {"split.seed": 3}, "split")
        test = [row for row in rows(probed / "data/split.csv") if row["subset"] == "test"]
        tiles = [np.asarray(Image.open(probed / "tiles" / row["tile"])) for row in test]
        classifier = Classifier(probed / "data/models/probe")
        for name, found in read(probed, "reports/probe/details.json")["shifts"].items():
            predicted = [each.predicted for each in classifier.predict(map(SHIFTS[name], tiles))]
            hits = np.array(predicted) == [row["label"] for row in test]
            assert (found["count"], found["accuracy"]) == (len(test), hits.mean())

    def test_cross_validation_and_the_report(self, probed):
        set_params(probed, {"split.test": 0, "cv.folds": 100})
        stages(probed, "split")
        run(probed, "train", "cv", "probe")
        assert "cross-validated accuracy" in fit(probed, {})
        run(probed, "train", "report")
        assert "linear discriminant" in (probed / "data/report/methods.txt").read_text()
        figures = contents(probed / "data/report/figures")
        assert figures["probe_map.svg"] != figures["probe_map_by_slide.svg"]

    def test_other_weights_than_the_stores_are_not_saved_with_its_head(self, probed):
        write_weights(probed / "encoder", "lunit")
        assert "from other files than encoder" in run(probed, "train", "fit", "probe", fails=True)

    def test_the_stores_and_the_split_as_one_dataset(self, probed):
        tiles, split = open_stores(probed), rows(probed / "data/split.csv")
        for name in ("tile", "label", "group", "subset"):
            assert list(map(str, tiles[name].values)) == [row[name] for row in split]
        stored = xarray.open_zarr(probed / "data/stores/embedding.zarr").image.values
        assert (tiles.embedding.isel(feature=tiles.part == "class token") == stored[:, 48:]).all()
        (probed / "data/stores/raw.zarr/image/c.1.0.0.0").unlink()
        with pytest.raises(InputError, match="missing"):
            open_stores(probed).raw.compute()

    @pytest.mark.parametrize("size", [48, 80])
    def test_an_exported_probe_gives_the_same_probabilities(self, probed, size):
        fit(probed, {"probe.size": size}, "embed", "embed_shifts")
        assert_exports(probed, "probe")

    def test_an_exported_backbone_gives_the_same_probabilities(self, built):
        write_weights(built / "weights")
        set_params(built, BACKBONE | {"backbone.views": 8, "backbone.epochs": 3})
        stages(built, "scan", "raw")
        run(built, "train", "fit", "backbone")
        assert_exports(built, "backbone")

    def test_an_export_that_fails_its_check_is_not_written(self, probed, monkeypatch):
        real = linear_probe.LinearProbe.symbolic_logits
        monkeypatch.setattr(linear_probe.LinearProbe, "symbolic_logits", lambda *a: 1.02 * real(*a))
        assert "nothing was written" in run(probed, "export", *MODEL, fails=True)
        assert not (probed / "model.onnx").exists()


def assert_exports(folder, name):
    run(folder, "export", "--model", f"data/models/{name}", "--out", "m.onnx")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    stated = {
        key: json.loads(each) for key, each in session.get_modelmeta().custom_metadata_map.items()
    }
    tiles = np.stack([tissue(kind, field) for kind in stated["classes"] for field in (20, 21)])
    assert stated["tile_size"] == [64, 64]
    (found,) = session.run(None, {"tiles": tiles})
    expected = Classifier(folder / "data/models" / name).predict(tiles)
    assert found == pytest.approx(
        np.array([list(e.probabilities.values()) for e in expected]), abs=1e-4
    )


def test_the_papers_models_say_why_they_cannot_be_exported(trained):
    output = run(trained, "export", "--model", "data/models/cnn", fails=True)
    assert "fft and dwt tensors are Numba and OpenCV code" in output


@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_embeddings_are_what_the_last_layer_reads(trained, model):
    put(trained / "tiles/airy/bad.png", b"")
    command = ("embed", "--model", f"data/models/{model}", "tiles", "--on-error", "skip")
    run(trained, *command)
    run(trained, *command)  # Its own store may be replaced, and no other.
    assert "something else" in run(trained, *command, "--out", "data/stores/raw.zarr", fails=True)
    store, expected = (
        xarray.open_zarr(trained / "embeddings.zarr"),
        rows(trained / f"data/reports/{model}/predictions.csv"),
    )
    assert store.tile.values.tolist() == [row["tile"] for row in expected]
    classifier = Classifier(trained / "data/models" / model, skip=True)
    features = classifier.embed(trained / "tiles")
    assert (features == store.image.values).all()
    with np.load(trained / "data/models" / model / "weights.npz") as weights:
        logits = (
            features @ weights["classes/kernel"] + weights["classes/bias"]
            if model == "cnn"
            else np.log(np.linalg.norm(features.reshape(48, 3, 16), axis=2))
        )
    temperature = read(trained, f"models/{model}/model.json")["temperature"]
    chances = np.exp((logits - logits.max(axis=1, keepdims=True)) / temperature)
    assert chances / chances.sum(axis=1, keepdims=True) == pytest.approx(
        np.array(list(map(probabilities, expected))), abs=1e-3
    )
