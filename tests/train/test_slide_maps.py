"""Predicting whole slides and large images."""

import json

import numpy as np
import pytest
import shapely
import xarray
from PIL import Image

from histocaps import Classifier, InputError
from histocaps.predictor import Predictor
from tests.slides import RING, SIDE, cells, pieced, write_annotated, write_slide
from tests.support import contents, probabilities, put, rows, run, set_params, stages

CAPSNET = ("--model", "data/models/capsnet")
SCALED = (*CAPSNET, "--tile-um", 32)


@pytest.mark.parametrize(("model", "zoom"), [("capsnet", 1), ("cnn", 6)])
def test_each_tissue_cell_gets_its_own_tiles_prediction_in_its_place(trained, model, zoom):
    plan = [line.ljust(18, ".") for line in RING]
    plan[0] = plan[0][:-1] + "c"  # Past the first band of columns.
    write_slide(trained / "s.tiff", pieced(plan, zoom=zoom), 0.5 / zoom, (1, 2, 8))
    options = ("--model", f"data/models/{model}", "--tile-um", 32)
    run(trained, "predict", "s.tiff", *options, "--maps", "maps")
    run(trained, "embed", "s.tiff", *options)
    classifier, tiles = Classifier(trained / "data/models" / model, tile_um=32), cells(plan)
    alone = Classifier(trained / "data/models" / model)
    found, side = rows(trained / "predictions.csv"), SIDE * zoom
    places = [tuple(int(row[each]) for each in ("x", "y", "width", "height")) for row in found]
    assert places == [(column * side, row * side, side, side) for row, column in tiles]
    in_python = classifier.predict(trained / "s.tiff")
    for row, own, each in zip(found, alone.predict(tiles.values()), in_python, strict=True):
        assert probabilities(row) == pytest.approx(list(own.probabilities.values()), abs=1e-5)
        assert (each.x, each.predicted) == (int(row["x"]), row["predicted"])
    stored = xarray.open_zarr(trained / "embeddings.zarr").image.values
    assert stored == pytest.approx(alone.embed(tiles.values()), abs=1e-4)

    regions = json.loads((trained / "maps/s.geojson").read_text())["features"]
    for area in rows(trained / "maps/areas.csv"):
        own = [
            each
            for each, row in zip(places, found, strict=True)
            if row["predicted"] == area["class"]
        ]
        drawn = [
            shapely.geometry.shape(each["geometry"])
            for each in regions
            if each["properties"]["classification"]["name"] == area["class"]
        ]
        boxes = [shapely.box(x, y, x + side, y + side) for x, y, *_ in own]
        assert shapely.union_all(drawn).equals(shapely.union_all(boxes))
        assert float(area["area_mm2"]) == pytest.approx(len(own) * 0.032**2)
    with Image.open(trained / "maps/s.png") as picture:
        assert picture.width == 1500


def test_a_large_image_is_tiled_and_never_shrunk_unasked(trained):
    put(trained / "region.png", pixels := pieced(RING))
    assert "--slide-mpp" in run(trained, "predict", "region.png", *CAPSNET, fails=True)
    assert "states no scale" in run(trained, "predict", "region.png", *SCALED, fails=True)
    run(trained, "predict", "region.png", *SCALED, "--slide-mpp", 0.5)
    found = Classifier(trained / "data/models/capsnet", tile_um=32, slide_mpp=0.5).predict(pixels)
    assert [each.predicted for each in found] == [
        row["predicted"] for row in rows(trained / "predictions.csv")
    ]
    assert len(found) == len(cells(RING))
    run(trained, "predict", "region.png", *CAPSNET, "--any-size")
    assert len(rows(trained / "predictions.csv")) == 1


def test_a_bad_slide_is_named_and_the_others_are_kept(trained):
    for name, mpp in {"good": 0.5, "unscaled": None, "absurd": 0.005, "coarse": 4}.items():
        write_slide(trained / f"slides/{name}.tiff", pieced(RING), mpp)
    write_slide(trained / "slides/glass.tiff", pieced(["..."]))
    put(trained / "slides/broken.svs", b"no slide")
    put(trained / "slides/good_label.png", pieced(RING))
    torn = bytearray((trained / "slides/good.tiff").read_bytes())
    torn[20_000:21_000] = bytes(1000)
    put(trained / "slides/torn.tiff", bytes(torn))
    message = run(trained, "predict", "slides", *SCALED, "--maps", "maps", fails=True)
    for reason in (
        "6 of 7 slides",
        "unscaled.tiff: it states no scale. Give its true microns per pixel with --slide-mpp",
        "absurd.tiff: it states 0.005",
        "coarse.tiff: 4 microns per pixel is too coarse",
        "glass.tiff: no tissue",
        "broken.svs: OpenSlide cannot",
        "torn.tiff: OpenSlide cannot",
    ):
        assert reason in message
    assert {row["slide"] for row in rows(trained / "predictions.csv")} == {"good.tiff"}
    assert set(contents(trained / "maps")) == {"good.png", "good.geojson", "areas.csv"}
    output = run(trained, "predict", "slides", *SCALED, "--slide-mpp", 0.5, "--on-error", "skip")
    assert "coarse.tiff keeps the 4 microns" in output
    assert len({row["slide"] for row in rows(trained / "predictions.csv")}) == 3
    with pytest.raises(InputError, match="6 of 7 slides"):
        Classifier(trained / "data/models/capsnet", tile_um=32).predict(trained / "slides")


def test_an_interruption_keeps_the_finished_slides(trained, monkeypatch):
    real = Predictor.classify

    def classify(self, tiles, tensors):
        if tiles[0].name.startswith("s1"):
            raise KeyboardInterrupt
        return real(self, tiles, tensors)

    write_annotated(trained / "slides", 2)
    monkeypatch.setattr(Predictor, "classify", classify)
    run(trained, "predict", "slides", *SCALED, fails=True)
    assert [row["slide"] for row in rows(trained / "predictions.csv")] == 9 * ["s0.tiff"]


def test_maps_never_replace_a_users_annotations(trained):
    write_annotated(trained / "slides", 1)
    before = contents(trained / "slides")
    assert "would be lost" in run(
        trained, "predict", "slides", *SCALED, "--maps", "slides", fails=True
    )
    assert contents(trained / "slides") == before
    for _ in range(2):
        run(trained, "predict", "slides", *SCALED, "--maps", "maps")


def test_a_model_knows_its_scale_from_data_mpp_and_scores_annotated_slides(trained):
    write_annotated(trained / "slides", 2)
    assert "--tile-um" in run(trained, "predict", "slides", *CAPSNET, fails=True)
    assert "--tile-um" in run(trained, "evaluate", "slides", *CAPSNET, fails=True)
    set_params(trained, {"data.mpp": 0.5, "data.size": 56, "models.capsnet.epochs": 1})
    stages(trained, "scan", "raw", "enhance", "features", "group", "split")
    run(trained, "train", "fit", "capsnet")
    run(trained, "predict", "slides", *CAPSNET)
    predicted = {row["tile"]: row for row in rows(trained / "predictions.csv")}
    assert {row["width"] for row in predicted.values()} == {"64"}
    run(trained, "evaluate", "slides", *CAPSNET, "--out", "out")
    scored = rows(trained / "out/predictions.csv")
    assert len(scored) == 16
    assert all(
        np.allclose(probabilities(row), probabilities(predicted[row["tile"]])) for row in scored
    )
