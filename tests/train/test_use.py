"""Predicting, scoring another cohort, and the report."""

import json
import re
import shutil
import sys
from html import unescape

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

from histocaps import Classifier
from histocaps.explain import heat_map
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import checksum
from histocaps.train.saved import SavedModel
from tests.support import (
    CLASSES,
    contents,
    probabilities,
    put,
    rows,
    run,
    set_params,
    shell,
    stages,
    tissue,
    write_tiles,
)

CAPSNET = ("--model", "data/models/capsnet")


@pytest.mark.parametrize(("model", "backend"), [("capsnet", "tensorflow"), ("cnn", "jax")])
def test_a_copied_model_predicts_the_same_in_a_new_process(trained, tmp_path, model, backend):
    shutil.copytree(trained / "data/models" / model, tmp_path / "model")
    shutil.make_archive(tmp_path / "tiles", "zip", trained / "tiles")
    expected = rows(trained / f"data/reports/{model}/predictions.csv")
    shutil.rmtree(trained)
    command = ("histocaps", "predict", "--model", "model", "tiles.zip")
    shell(tmp_path, *command, env={"KERAS_BACKEND": backend})
    found = rows(tmp_path / "predictions.csv")
    assert list(found[0])[:5] == ["tile", "predicted", "confidence", "unfamiliar", "p_airy"]
    for one, other in zip(found, expected, strict=True):
        assert one["tile"] == other["tile"]
        assert probabilities(one) == pytest.approx(probabilities(other), abs=1e-4)


def test_arrays_paths_and_sizes(trained):
    classifier, tile = Classifier(trained / "data/models/capsnet"), tissue("airy", 0)
    doubled = tile.repeat(2, 0).repeat(2, 1)
    found = classifier.predict([trained / "tiles/airy/secret0_0.png", tile, doubled])
    found += classifier.predict(tile) + classifier.predict(np.stack([tile, tile]))
    assert len(found) == 6
    assert all(each.probabilities == pytest.approx(found[0].probabilities) for each in found)
    with pytest.raises(InputError, match=r"(?s)too little detail.*distorted.*expected uint8"):
        classifier.predict([tile[:32, :32], doubled[:64], tile / 255])
    lenient = Classifier(trained / "data/models/capsnet", any_size=True, skip=True)
    assert [each.tile for each in lenient.predict([tile[:32, :32], tile / 255])] == ["0"]
    assert list(lenient.skipped) == ["1"]


@pytest.mark.parametrize("model", ["capsnet", "cnn"])
def test_glass_and_photographs_are_unfamiliar_and_tissue_is_not(trained, model):
    classifier = Classifier(trained / "data/models" / model)
    glass = np.random.default_rng(0).normal(243, 2, (64, 64, 3)).astype(np.uint8)
    strange = [glass, np.full_like(glass, 255), data.astronaut()[::4, ::4]]
    assert all(each.unfamiliar for each in classifier.predict(strange))
    new = [tissue(kind, field) for kind in CLASSES for field in range(8, 20)]
    assert sum(each.unfamiliar for each in classifier.predict(new)) <= 1


def test_a_bad_file_leaves_earlier_predictions_alone(trained):
    put(trained / "tiles/airy/bad.png", b"")
    (trained / "predictions.csv").write_text("earlier")
    assert "airy/bad.png: empty file" in run(trained, "predict", *CAPSNET, "tiles", fails=True)
    assert (trained / "predictions.csv").read_text() == "earlier"
    assert "Skipped 1" in run(trained, "predict", *CAPSNET, "tiles", "--on-error", "skip")
    assert len(rows(trained / "predictions.csv")) == 48


def test_explanations_stay_in_their_folder(trained):
    run(trained, "predict", *CAPSNET, "../work/tiles/airy/secret0_0.png", "--explain", "heat")
    (name,) = contents(trained / "heat")
    with Image.open(trained / "heat" / name) as image:
        assert image.size == (64, 64)
        assert (np.asarray(image) != tissue("airy", 0)).any()
    assert "among the tiles" in run(
        trained, "predict", *CAPSNET, "tiles", "--explain", "tiles/h", fails=True
    )


def test_the_heat_map_points_at_what_the_model_uses(trained, monkeypatch):
    model = SavedModel(trained / "data/models/capsnet")

    def top_right_only(tensors):
        return np.c_[tensors[0][:, :6, -6:].mean((1, 2, 3)), np.zeros(len(tensors[0]))]

    monkeypatch.setattr(model.model, "logits", top_right_only)
    heat = heat_map(model, np.full((64, 64, 3), 255, np.uint8))
    assert heat[0, -1] == 1
    assert not heat[2:].any()
    assert not heat[:, :-2].any()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_loading_a_model_runs_no_code_and_refuses_a_newer_one(trained):
    folder = trained / "data/models/capsnet"
    card = json.loads((folder / "model.json").read_text())

    def refusal(changes):
        (folder / "model.json").write_text(json.dumps(card | changes))
        return run(trained, "predict", *CAPSNET, "tiles", fails=True)

    assert "Upgrade histocaps" in refusal({"format_version": 4})
    assert "allowed: backbone or capsnet or cnn or probe" in refusal(
        {"recipe": card["recipe"] | {"architecture": "os"}}
    )
    with np.load(folder / "weights.npz") as weights:
        names = list(weights)
    np.savez(folder / "weights.npz", **{name: np.array([Trap()]) for name in names})
    assert "damaged" in refusal({})
    files = card["files"] | {"weights.npz": checksum((folder / "weights.npz").read_bytes())}
    assert "not a file of plain arrays" in refusal({"files": files})
    assert not (trained / "sprung").exists()


def test_another_cohort(trained):
    write_tiles(trained / "cohort", range(30, 33), "{kind}-x/p{field}_{copy}.png")
    split = rows(trained / "data/split.csv")
    for number, subset in enumerate(("train", "test")):
        tile = next(row["tile"] for row in split if row["subset"] == subset)
        with Image.open(trained / "tiles" / tile) as image:
            put(trained / f"cohort/airy-x/p9{number}_0.png", np.asarray(image)[::-1])
    command = ("evaluate", *CAPSNET, "cohort", "--out", "out", "--group-pattern", r"p\d+")
    assert "--map THEIRS=OURS" in run(trained, *command, fails=True)
    renames = ("--map", "airy-x=airy", "--map", "crowded-x=crowded", "--map", "fibrous-x=")
    assert "1 of this cohort's 14 tiles copy" in run(trained, *command, *renames)
    assert rows(trained / "out/training_copies.csv") == [{"tile": "airy-x/p90_0.png"}]

    tiles, cases = rows(trained / "out/predictions.csv"), rows(trained / "out/patients.csv")
    metrics = json.loads((trained / "out/metrics.json").read_text())["test"]
    assert metrics["accuracy"] == np.mean([row["label"] == row["predicted"] for row in tiles])
    assert [row["tiles"] for row in cases] == ["4", "4", "4", "1", "1"]
    assert "patient_accuracy" not in metrics  # Most of these patients have two classes.
    assert "tile accuracy" in (trained / "out/index.html").read_text()
    assert "holds other files" in run(
        trained, "evaluate", *CAPSNET, "tiles", "--out", "data", fails=True
    )


@pytest.mark.slow
def test_the_report_is_offline_and_names_stay_text(built):
    names = {"airy": "<script>alert(1)</script>", "crowded": "=1+1", "fibrous": r"$\x$ 腺癌"}
    (built / "tiles/airy/secret0_0.png").rename(built / "tiles/=1+1<img src=x>.png")
    lines = ["tile,label", "=1+1<img src=x>.png," + names["airy"]]
    lines += [
        f"{tile},{names[tile.split('/')[0]]}" for tile in contents(built / "tiles") if "/" in tile
    ]
    (built / "labels.csv").write_text("\n".join(lines[:-1]), "utf-8")
    changes = {"data.labels": "labels.csv", "data.on_error": "skip", "split.by": "tile"}
    set_params(built, changes)
    stages(built, "all")
    for model in ("capsnet", "cnn"):
        run(built, "train", "fit", model)
        run(built, "train", "evaluate", model)
    run(built, "train", "report")

    page = (built / "data/report/index.html").read_text("utf-8")
    metrics = json.loads((built / "data/reports/cnn/metrics.json").read_text())["test"]
    assert f"<strong>{metrics['accuracy']:.1%}</strong>" in page
    assert f"{metrics['leak']:.1%} of test tiles have a copy" in page
    assert "no label or group" in page
    assert "No patients or slides were found" in page
    assert "<script" not in page
    assert "<img src=x" not in page
    assert all(name in unescape(page) for name in names.values())
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    assert len(rows(built / "data/reports/cnn/predictions.csv")) == 47
    for table in built.glob("data/**/*.csv"):
        assert not re.search(r'(^|,)"?=', table.read_text("utf-8"), re.MULTILINE), table


def test_nothing_imports_keras_unless_it_needs_a_model(trained):
    script = (
        "import sys\n"
        "from histocaps.cli import main\n"
        "main(['pipeline', 'scan'], standalone_mode=False)\n"
        "main(['pipeline', 'all'], standalone_mode=False)\n"
        "main(['inspect'], standalone_mode=False)\n"
        "main(['train', 'report'], standalone_mode=False)\n"
        "print('heavy:', sorted({'keras', 'tensorflow', 'jax'} & set(sys.modules)))"
    )
    assert "heavy: []" in shell(trained, sys.executable, "-c", script)


def test_a_model_treats_new_tiles_as_its_own_were_treated(trained):
    tile, path = tissue("airy", 0), trained / "data/models/capsnet/model.json"
    framed = np.pad(tile, ((32, 32), (32, 32), (0, 0)))
    tifffile.imwrite(trained / "deep.tif", 16 * framed.astype(np.uint16), photometric="rgb")
    assert "--bits" in run(trained, "predict", *CAPSNET, "deep.tif", fails=True)
    run(trained, "predict", *CAPSNET, "deep.tif", "--bits", 12)
    (expected,) = Classifier(path.parent).predict(tile)
    set_params(trained, {"data.fit": "crop", "data.bits": 12})
    stages(trained, "scan")
    run(trained, "train", "fit", "capsnet")
    (found,) = Classifier(path.parent).predict(trained / "deep.tif")
    assert found.probabilities == pytest.approx(expected.probabilities)
