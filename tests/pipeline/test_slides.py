"""Slides as a source: reading, the tissue mask, annotations, scales and the scan."""

import json
import time

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from histocaps.pipeline.slides import reader
from histocaps.pipeline.slides.annotations import label_grid, read_regions
from histocaps.pipeline.slides.outlines import features
from histocaps.pipeline.slides.reader import Facts, open_slide
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.slides.tiles import MIXED, UNANNOTATED
from histocaps.pipeline.slides.tissue import find_tissue
from histocaps.pipeline.stores.format import Store
from histocaps.pipeline.transforms.resize import shrink_tile
from tests.slides import (
    RING,
    SIDE,
    box,
    cells,
    feature,
    pieced,
    write_annotated,
    write_annotations,
    write_slide,
)
from tests.support import answers, contents, put, rows, run, set_params, stages

ASAP = """<?xml version="1.0"?><ASAP_Annotations><Annotations>
<Annotation Name="_0" Type="Polygon" PartOfGroup="Tumor"><Coordinates>
<Coordinate Order="0" X="0" Y="0"/><Coordinate Order="2" X="127,5" Y="64"/>
<Coordinate Order="1" X="127,5" Y="0"/><Coordinate Order="3" X="0" Y="64"/>
</Coordinates></Annotation></Annotations></ASAP_Annotations>"""
TUMOUR = feature("Tumor", box(0, 0, 2, 1))


@pytest.fixture
def slides(workspace):
    set_params(workspace, {"data.size": SIDE})
    write_annotated(workspace / "tiles")
    return workspace


def labels_of(workspace):
    return {row["tile"]: row["label"] for row in rows(workspace / "data/labels.csv")}


def labelled(path, origin=(0, 0)):
    regions = read_regions(path, Facts(4 * SIDE, SIDE, 0.5, origin))
    classes, numbers = label_grid(regions, Grid(SIDE, SIDE, 4, 1), np.ones((1, 4), bool))
    return [{MIXED: "mixed", UNANNOTATED: ""}.get(n) if n < 0 else classes[n] for n in numbers[0]]


@pytest.mark.parametrize("glass", [(255, 255, 255), (200, 200, 200), (0, 0, 0), (236, 232, 215)])
def test_the_mask_keeps_tissue_and_drops_any_background(tmp_path, glass):
    write_slide(tmp_path / "s.tiff", pieced(RING, zoom=4, glass=glass), compression="jpeg")
    found = find_tissue(open_slide(tmp_path / "s.tiff"), Grid(4 * SIDE, 4 * SIDE, 5, 4))
    assert set(map(tuple, np.argwhere(found.tiles))) == set(cells(RING))


def test_a_region_comes_from_the_coarsest_level_with_the_detail_and_is_white_outside(tmp_path):
    write_slide(tmp_path / "s.tiff", pieced(RING, zoom=6), downsamples=(1, 2, 8))
    slide, levels = open_slide(tmp_path / "s.tiff"), []
    real = slide._slide.read_region
    slide._slide.read_region = lambda at, level, size: levels.append(level) or real(at, level, size)
    assert (slide.region(768, 384, 384, 384, (SIDE, SIDE)) == cells(RING)[1, 2]).all()
    assert (slide.region(2400, 0, 384, 384, (48, 48)) == 255).all()
    assert levels == [1, 2]


@pytest.mark.parametrize(
    "content",
    [
        {"type": "FeatureCollection", "features": [TUMOUR]},
        [TUMOUR, feature("Cell", box(2, 0, 4, 1)) | {"id": "PathCellObject"}],
        TUMOUR | {"properties": {"name": "Tumor"}},
        [TUMOUR, feature("Region*", box(0, 0, 4, 1)), feature("Tumor", box(0.5, 0, 1.5, 1))],
        [feature("Tumor", box(0, 0, 4, 1)), feature("Ignore*", box(2, 0, 4, 1))],
        [TUMOUR, TUMOUR | {"geometry": {"type": "Point", "coordinates": [200, 9]}}],
        ASAP,
    ],
)
def test_annotations_as_they_are_exported(tmp_path, content):
    path = tmp_path / ("s.xml" if content is ASAP else "s.geojson")
    path.write_text(content if content is ASAP else json.dumps(content), "utf-8-sig")
    assert labelled(path) == ["Tumor", "Tumor", "", ""]


def test_a_tile_takes_the_class_over_half_of_it(tmp_path):
    regions = [feature("a", box(0, 0, 1.5, 1)), feature("b", box(1.5, 0, 3.4, 1))]
    write_annotations(tmp_path / "s.geojson", [*regions, feature("c", box(2, 0, 2.6, 1))])
    assert labelled(tmp_path / "s.geojson") == ["a", "mixed", "c", ""]


@given(arrays(np.intp, (4, 5), elements=st.integers(-1, 1)), st.sampled_from([(0, 0), (70, 9)]))
def test_outlines_are_the_tiles_exactly_and_give_their_labels_back(
    tmp_path_factory, labels, origin
):
    grid, path = Grid(SIDE, 48, 5, 4), tmp_path_factory.getbasetemp() / "outlines.geojson"
    found = [
        each
        for number in (0, 1)
        for each in features(labels == number, labels < 0, grid, origin, {"name": str(number)})
    ]
    areas = [shapely.geometry.shape(each["geometry"]) for each in found]
    assert all(each.is_valid for each in areas)
    assert sum(each.area for each in areas) == SIDE * 48 * (labels >= 0).sum()
    if found:  # QuPath counts from the corner of the scanned area.
        assert (
            min(each.bounds[0] for each in areas)
            == SIDE * np.nonzero(labels >= 0)[1].min() - origin[0]
        )
    write_annotations(path, found)
    regions = read_regions(path, Facts(5 * SIDE, 4 * 48, 0.5, origin))
    classes, numbers = label_grid(regions, grid, np.ones((4, 5), bool))
    assert (np.array([*map(int, classes), -1])[numbers] == labels).all()


def test_the_stores_hold_each_slides_tiles_and_slides_stay_apart(slides):
    put(slides / "tiles/s0_label.png", pieced(["a"]))
    write_slide(slides / "tiles/bare.tiff", pieced(["aa"], 90))
    output = stages(slides, "scan", "raw", "group", "split")
    for fact in ("48 used, 6 unannotated", "1 x it has no annotations", "1 x a plain image"):
        assert fact in output
    store, split = Store(slides / "data/stores/raw.zarr"), rows(slides / "data/split.csv")
    expected = shrink_tile(cells(["aaa.", "ccc."], 18)[1, 2], 50)
    assert (store.take([store.tiles.index("s2.tiff/x128_y64")]) == expected).all()
    assert labels_of(slides)["s2.tiff/x128_y64"] == "crowded"
    assert len({(row["tile"].split("/")[0], row["subset"]) for row in split}) == 6
    scale = json.loads((slides / "data/scale.json").read_text())
    assert (scale["mpp"], scale["tile_um"], scale["colour_profile"]) == (0.5, [32, 32], "ignored")


def test_a_repeat_scan_reads_no_slide_and_a_correction_changes_no_store(slides, monkeypatch):
    later = time.time() + 5
    monkeypatch.setattr("histocaps.pipeline.slides.survey.time.time", lambda: later)
    stages(slides, "scan")
    files = (slides / "data/files.csv").read_bytes()
    monkeypatch.setattr(reader.ScannedSlide, "__init__", None)
    monkeypatch.setattr("histocaps.pipeline.slides.files.is_slide", None)
    write_annotations(slides / "tiles/s0.geojson", [feature("airy", box(1, 1, 3, 3))])
    stages(slides, "scan")
    assert (slides / "data/files.csv").read_bytes() == files
    own = {tile: label for tile, label in labels_of(slides).items() if tile.startswith("s0")}
    assert own == {f"s0.tiff/x{x}_y{y}": "airy" for x in (64, 128) for y in (64, 128)}


def test_the_cap_is_seeded_and_keeps_a_small_region(slides):
    write_slide(slides / "tiles/s0.tiff", pieced(["a" * 6] * 4, 100))
    write_annotations(
        slides / "tiles/s0.geojson",
        [feature("airy", box(0, 0, 6, 4)), feature("crowded", box(5, 3, 6, 4))],
    )
    set_params(slides, {"data.tiles_per_slide": 4})
    assert "over the cap" in stages(slides, "scan")
    first = labels_of(slides)
    assert sorted(each for tile, each in first.items() if tile[:2] == "s0") == [
        *3 * ["airy"],
        "crowded",
    ]
    assert len(rows(slides / "data/files.csv")) == len(first) == 24
    stages(slides, "scan")
    assert labels_of(slides) == first


@pytest.mark.parametrize("has_table", [True, False])
def test_slide_labels_and_patients_from_a_table_or_from_folders_and_names(workspace, has_table):
    lines = ["Slide ID,Diagnosis,Patient"]
    for number in range(12):
        kind, name = ("airy", "crowded")[number // 6], f"P{number // 2}7_{'AB'[number % 2]}1"
        name = f"{chr(97 + number)}{number}" if has_table else f"{kind}/{name}"
        write_slide(workspace / f"tiles/{name}.tiff", pieced([kind[0] * 2], 2 * number))
        lines.append(f"{name},{kind},{number // 2}")
    (workspace / "labels.csv").write_text("\n".join(lines))
    set_params(workspace, {"data.size": SIDE, "data.labels": "labels.csv" if has_table else None})
    assert "6 groups" in stages(workspace, "scan", "raw", "group", "split")
    assert list(labels_of(workspace).values()) == 12 * ["airy"] + 12 * ["crowded"]
    assert len({row["patient"] for row in rows(workspace / "data/patients.csv")}) == 12


def test_a_table_beside_annotations_asks_and_then_gives_the_patients(slides):
    (slides / "labels.csv").write_text(
        "slide,patient\n" + "".join(f"s{n},p{n // 2}\n" for n in range(6))
    )
    set_params(slides, {"data.labels": "labels.csv"})
    set_params(slides, answers(run(slides, "pipeline", "scan", fails=True))[0])
    stages(slides, "scan")
    assert len({row["group"] for row in rows(slides / "data/labels.csv")}) == 3


@pytest.mark.parametrize(
    ("mpp", "reason"),
    [(None, "states no scale"), (0.005, "implausible"), (0.25, "different microns per pixel")],
)
def test_a_doubtful_scale_stops_the_scan_with_a_setting_that_works(slides, mpp, reason):
    write_slide(slides / "tiles/s0.tiff", pieced(["aaa.", "ccc.", "fff."], zoom=2), mpp)
    write_annotations(slides / "tiles/s0.geojson", [feature("airy", box(0, 0, 6, 2))])
    message = run(slides, "pipeline", "scan", fails=True)
    assert reason in message
    set_params(slides, answers(message)[0] | {"data.mpp": 0.5})
    stages(slides, "scan", "raw")
    store = Store(slides / "data/stores/raw.zarr")
    expected = shrink_tile(cells(["aaa"])[0, 1], 50)
    assert (store.take([store.tiles.index("s0.tiff/x128_y0")]) == expected).all()
    assert "s1.tiff/x64_y0" in store.tiles


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        (
            "s0.geojson",
            json.dumps([feature("airy", box(3, 0, 9, 1))]),
            "outside its slide of 276 x 201",
        ),
        ("s0.geojson", "[{", "neither QuPath's GeoJSON"),
        ("s0.geojson", json.dumps([TUMOUR | {"properties": {}}]), "has a class or a name"),
        ("s0.xml", ASAP, "several files of annotations"),
        ("s0.tiff", "cut", "s0.tiff: OpenSlide cannot read it"),
    ],
)
def test_bad_files_stop_the_scan_and_lose_nothing(slides, file, content, reason):
    stages(slides, "scan")
    before = contents(slides / "data/slides"), labels_of(slides)
    (slides / "tiles" / file).write_text(content)
    assert reason in run(slides, "pipeline", "scan", fails=True)
    assert (contents(slides / "data/slides"), labels_of(slides)) == before


def test_slides_that_are_too_coarse_or_changed_after_the_scan_are_refused(slides):
    stages(slides, "scan")
    write_slide(slides / "tiles/s3.tiff", pieced(["fff.", "fff.", "fff."]))
    assert "s3.tiff changed after the scan" in run(slides, "pipeline", "raw", fails=True)
    set_params(slides, {"data.mpp": 0.25})
    assert "too coarse for data.mpp" in run(slides, "pipeline", "scan", fails=True)


def test_folders_of_annotated_slides_are_neither_classes_nor_patients(slides):
    for number in range(6):
        for kind, folder in (("tiff", ("tumor", "normal")[number % 2]), ("geojson", "lesions")):
            (slides / "tiles" / folder).mkdir(exist_ok=True)
            (slides / f"tiles/s{number}.{kind}").rename(slides / f"tiles/{folder}/s{number}.{kind}")
    stages(slides, "scan")
    found = rows(slides / "data/labels.csv")
    assert [len({row[each] for row in found}) for each in ("label", "group")] == [3, 6]
