"""Sources as people download them: the scan reads each rightly, or asks, and its advice works."""

import csv
import json
from collections import Counter
from itertools import count

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from tests.support import answers, encoded, noise, put, rows, run, set_params, stages, tissue


class Source:
    """Writes distinct tiles into a workspace, and scans them."""

    def __init__(self, folder):
        self.folder, self.seeds = folder, count()

    def put(self, *names, content=None):
        for name in names:
            put(
                self.folder / "tiles" / name,
                noise(next(self.seeds)) if content is None else content,
            )

    def table(self, lines, encoding="utf-8"):
        with (self.folder / "labels.csv").open("w", newline="", encoding=encoding) as file:
            csv.writer(file).writerows(lines)
        set_params(self.folder, {"data.labels": "labels.csv"})

    def scan(self, changes=None):
        set_params(self.folder, changes or {})
        self.output = stages(self.folder, "scan")
        return rows(self.folder / "data/labels.csv")

    def ask(self, changes=None):
        """The answers on offer. Nothing may have been written."""
        set_params(self.folder, changes or {})
        self.output = run(self.folder, "pipeline", "scan", fails=True)
        assert not (self.folder / "data/files.csv").exists()
        return answers(self.output)


@pytest.fixture
def source(workspace):
    return Source(workspace)


def tally(labels, column):
    return Counter(row[column] for row in labels)


def mask(number, mode="L"):
    pixels = np.zeros((16, 16), np.uint8)
    pixels[number % 5 : 12, 3:] = number % 4 > 0  # Some masks are empty.
    return Image.fromarray(pixels).convert(mode)


@pytest.mark.parametrize(
    ("image", "companion", "kind"),
    [
        ("{c}/{n}.png", "{c}/{n}_mask.png", "PNG"),
        ("{c}/{n}.bmp", "{c}/{n}_anno.bmp", "BMP"),
        ("{c}/{n}.tif", "{c}/{n}.png", "PNG"),
        ("{c}/{n}.png", "{c}/{n}-m.tif", "TIFF"),
        ("{c}/img_{n}.jpg", "{c}/mask_{n}.jpg", "JPEG"),
        ("images/{c}/{n}.png", "masks/{c}/{n}.png", "JPEG"),
        ("{c}/images/{n}.png", "{c}/ground_truth/{n}.jpg", "JPEG"),
        ("{c}/{n}.png", "nuclei/{n}.png", "PNG"),
        ("{c}/{n}.png", "thumbnails/{n}.png", None),
        ("{c}/{n}.png", "{c}/{n}_thumb.png", None),
    ],
)
def test_masks_and_thumbnails_are_neither_tiles_nor_classes(source, image, companion, kind):
    tiles = [image.format(c="ab"[n % 2], n=n) for n in range(12)]
    source.put(*tiles)
    for n in range(12):
        source.put(companion.format(c="ab"[n % 2], n=n), content=kind and encoded(mask(n), kind))
    labels = source.scan()
    assert sorted(row["tile"] for row in labels) == sorted(tiles)
    assert tally(labels, "label") == {"a": 6, "b": 6}
    assert f"12 x a {'mask' if kind else 'thumbnail'}" in source.output
    assert len(rows(source.folder / "data/files.csv")) == 12


def test_a_blank_class_and_classes_with_such_words_are_kept(source):
    source.put(*(f"tiles_with_masks/{c}/{n}.png" for c in ("seg", "band") for n in range(4)))
    source.put(*(f"tiles_with_masks/empty/{n}.png" for n in range(4)), content=0 * noise(0))
    assert tally(source.scan(), "label") == {"band": 4, "empty": 4, "seg": 4}


@pytest.mark.parametrize("glob", ["extra", "extra/*", "**/extra/**", "*_X.png", "[12]_x.PNG"])
def test_exclude(source, glob):
    source.put("a/1.png", "b/1.png", "a/extra/1_x.png", "extra/2_x.png", "b/extras.png")
    assert len(source.scan({"data.exclude": [glob]})) == 3
    assert f"2 x data.exclude has {glob}" in source.output


def test_a_mistyped_exclude_stops_the_scan(source):
    source.put("a/1.png", "b/1.png")
    source.ask({"data.exclude": ["maks"]})
    assert "matches no file" in source.output


def test_doubled_files_are_counted_once(source):
    for n in range(20):
        name, pixels = f"{10250 + n // 4}/{n % 2}/{n}.png", tissue("airy", n)
        source.put(name, f"all_again/{name}", content=pixels)
        source.put(
            name.replace("png", "jpg"),
            f"all_again/{name.replace('png', 'jpg')}",
            content=encoded(pixels, "JPEG"),
        )
    source.put(name.replace(".", " (1)."), content=pixels)
    labels = source.scan()
    assert tally(labels, "label") == {"0": 10, "1": 10}
    assert all(row["tile"].endswith(".png") and row["tile"][:5] == row["patient"] for row in labels)


def test_different_tiles_with_one_stem_are_both_kept(source):
    source.put("a/1.png", "a/1.bmp", "b/1.png")
    assert len(source.scan()) == 3


def test_a_competitions_unlabelled_test_folder_is_left_out(source):
    source.put(*(f"{folder}/{folder[1]}{n}.tif" for folder in ("train", "test") for n in range(6)))
    source.table([("id", "label"), *((f"r{n}", n % 2) for n in range(6))])
    assert not any(row["subset"] for row in source.scan())
    assert "6 x the folder test has no labels" in source.output
    assert len(rows(source.folder / "data/files.csv")) == 6


@pytest.mark.parametrize(
    "name", ["patient_9{0:02}_node_{1}", "TCGA-ZZ-90{0:02}", "102{0:02}", "P{0}"]
)
def test_patient_folders_are_not_classes(source, name):
    folders = [name.format(n, n % 3) for n in range(10)]
    source.put(*(f"patches/{folder}/patch_{n}.png" for folder in folders for n in range(2)))
    assert source.ask() == [{"data.label_level": 2}]
    assert "Give a table" in source.output
    source.table([("folder", "label"), *((each, "ab"[n % 2]) for n, each in enumerate(folders))])
    assert tally(source.scan(), "patient") == dict.fromkeys(folders, 2)


@pytest.mark.parametrize("name", ["{0}", "class_{0:03}", "{0:02}_{1}"])
def test_numbered_classes_are_classes(source, name):
    source.put(*(name.format(n, "ABCDEFGHIJ"[n]) + "/x.png" for n in range(10)))
    assert len(tally(source.scan(), "label")) == 10


def test_constant_levels_and_magnifications_are_no_patients(source):
    for patient, power in np.ndindex(12, 2):
        label, kind = ("benign", "malignant")[patient % 2], "ABCD"[patient % 4]
        source.put(
            f"{label}/SOB/type_{kind}/SOB_{kind}_14-{7000 + patient}/{(40, 100)[power]}X/1.png"
        )
    for answer, classes in zip(source.ask(), (2, 4), strict=True):
        labels = source.scan(answer)
        assert (len(tally(labels, "label")), len(tally(labels, "group"))) == (classes, 12)


def test_magnification_folders_alone_give_no_patients(source):
    source.put(
        *(f"{c}/{power}/{n}.png" for c in "ab" for power in ("40X", "x100") for n in range(2))
    )
    assert set(tally(source.scan(), "group")) == {""}


def test_a_class_on_one_slide_stops_the_scan(source):
    source.put(*(f"{'ab'[slide > 0]}/K{slide}_x{x}_y0.png" for slide in range(4) for x in range(3)))
    (answer,) = source.ask()
    assert "a: 1" in source.output
    assert set(tally(source.scan(answer), "group")) == {""}


def test_an_external_test_folder_is_never_trained_on(source):
    folders = {"train": "train", "val": "val", "test": "test", "test_external": "test"}
    source.put(*(f"{folder}/{c}/1.png" for folder in folders for c in "ab"))
    assert {row["tile"].split("/")[0]: row["subset"] for row in source.scan()} == folders


@pytest.mark.parametrize("changes", [{}, {"data.label_level": 2}])
@pytest.mark.parametrize("second", ["LAB-VAL-HE-7K", "it's 2 ($HOME)"])
def test_a_second_cohort_must_be_named(source, changes, second):
    source.put(*(f"LAB-HE-100K/{c}/{n}.png" for c in "ab" for n in range(4)))
    source.put(f"{second}/a/1.png", f"{second}/b/1.png")
    found = source.ask(changes)
    for answer, tested in zip(found, (2, 8, 0), strict=False):
        labels = source.scan(answer)
        assert (tally(labels, "subset")["test"], set(tally(labels, "group"))) == (tested, {""})
        assert tally(labels, "label") == {"a": 5, "b": 5}


def test_a_split_in_the_file_names(source):
    source.put(
        *(f"{c}/{name}_{n}.png" for c in "ab" for name in ("train", "testA") for n in range(3))
    )
    assert tally(source.scan(), "subset") == {"train": 6, "test": 6}


@pytest.fixture
def slides(source):
    """40 tiles whose names say nothing, as (file, label, slide, number) in the order of a table."""
    lines = [(f"{4 * s + n}.png", ("bénin", "malin")[s % 2], s, n) for s, n in np.ndindex(10, 4)]
    source.put(*(line[0] for line in lines))
    return lines


def assert_ten_slides(labels, slides):
    found = {row["tile"]: (row["label"], row["group"]) for row in labels}
    assert [found[file][0] for file, *_ in slides] == [line[1] for line in slides]
    assert len({(slide, found[file][1]) for file, _, slide, _ in slides}) == 10
    assert len(tally(labels, "group")) == 10


@pytest.mark.parametrize(
    "heading",
    ["slide_name", "Patient No", "bcr_patient_barcode", "pid", "WSI", "caseId", "Donor #"],
)
def test_any_heading_that_names_a_patient(source, slides, heading):
    source.table([("file", "label", heading), *(line[:3] for line in slides)], "cp1252")
    assert_ten_slides(source.scan(), slides)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (("file", "label", "patient"), lambda f, c, s, n: (f, c, f"{s}.0" if n else s)),
        (("file", "label", "patient", "slide"), lambda f, c, s, n: (f, c, f"p{s}-{n % 2}", s)),
        (("file", "label", "patient", "slide"), lambda f, c, s, n: (f, c, s if n else "", s)),
        (
            ("image_name", "bénin", "malin", "sub", "slide"),
            lambda f, c, s, n: (f, 1 - s % 2, s % 2, int(s == 1), s),
        ),
        (("", "Bild", "Befund", "slide"), lambda f, c, s, n: (39 - 4 * s - n, f, c, s)),
        (
            ("file", "label", "slide", "patient_age", "x", "grade group"),
            lambda f, c, s, n: (f, c, s, 40 + s // 2, 512 * n, s % 3),
        ),
    ],
    ids=["floats", "two patients", "gaps", "one-hot", "row numbers", "measures"],
)
def test_tables_that_all_mean_the_same(source, slides, header, row):
    source.table([header, *(row(*line) for line in slides)], "utf-16")
    assert_ten_slides(source.scan(), slides)


def test_a_table_with_no_header(source, slides):
    source.table([line[:2] for line in slides])
    assert tally(source.scan(), "label") == {"bénin": 20, "malin": 20}


@pytest.mark.parametrize("name", ["{0:04}/{1}.png", "{0}_{1}.png", "{1}{0}F_H-{0}_x{1}_y0.png"])
def test_a_table_with_one_row_for_each_slide(source, name):
    slides = [(name.format(s, n), "ab"[s % 2], s, n) for s, n in np.ndindex(10, 4)]
    source.put(*(line[0] for line in slides))
    cell = "H-{}.svs" if "H" in name else "{}"
    source.table([("slide", "label"), *((cell.format(s), c) for _, c, s, n in slides if not n)])
    assert_ten_slides(source.scan(), slides)


@pytest.mark.parametrize(
    ("heading", "cell"), [("Fall Nr", "{}"), ("Herkunft", "{}"), ("src", "B-{}")]
)
def test_an_unused_identifier_stops_the_scan(source, slides, heading, cell):
    source.table([("file", "label", heading), *((f, c, cell.format(s)) for f, c, s, _ in slides)])
    as_group, ignore = source.ask()
    assert set(tally(source.scan(ignore), "group")) == {""}
    assert f"not used:\n  {heading}" in source.output
    assert_ten_slides(source.scan(as_group | {"data.ignore_columns": []}), slides)


def test_a_split_in_a_column(source, slides):
    header = ("Image Name", "Majority Vote Label", "Number of Annotators", "Partition")
    lines = [(f, c, (3 * s + 5 * n) % 8, "test" if s > 7 else "train") for f, c, s, n in slides]
    source.table([header, *lines])
    assert {row["tile"]: row["subset"] for row in source.scan()} == {
        each[0]: each[3] for each in lines
    }
    assert "Number of Annotators" in source.output


@pytest.mark.parametrize(
    ("heading", "cell", "tested"),
    [("fold", lambda s: s // 2, 8), ("is_test", lambda s: int(s > 6), 12)],
)
def test_a_column_that_may_be_a_split_stops_the_scan(source, slides, heading, cell, tested):
    source.table([("file", "label", heading), *((f, c, cell(s)) for f, c, s, _ in slides)])
    first, *_, ignore = source.ask()
    assert set(tally(source.scan(ignore), "subset")) == {""}
    labels = source.scan(first | {"data.ignore_columns": []})
    assert tally(labels, "subset") == {"test": tested, "train": 40 - tested}


def size_in(source):
    return json.loads((source.folder / "data/pixels.json").read_text())["size"]


def test_a_size_that_tells_the_class_stops_the_scan_and_cropping_hides_it(source):
    for n in range(12):
        source.put(f"{'ab'[n % 2]}/{n}.png", content=noise(n, *2 * [(50, 100)[n % 2]]))
    crop, resize = source.ask()
    source.scan(resize)
    source.scan(crop)
    stages(source.folder, "raw")
    store = zarr.open_group(source.folder / "data/stores/raw.zarr")
    assert np.array_equal(store["image"][6], noise(1, 100, 100)[25:75, 25:75])


def test_a_few_odd_tiles_do_not_set_the_size(source):
    for n in range(40):
        side = 8 + n if n < 4 else 60 + n // 2
        source.put(f"{'ab'[n % 2]}/{n}.png", content=noise(n, side, side))
    source.scan()
    assert 60 < size_in(source)[0] < 70


def test_twelve_bits_stop_the_scan_and_one_dark_tile_does_not(source):
    def write(scales):
        for n, scale in enumerate(scales):
            (path := source.folder / f"tiles/{'ab'[n % 2]}/{n}.tif").parent.mkdir(
                parents=True, exist_ok=True
            )
            tifffile.imwrite(path, scale * noise(n, 50, 50).astype(np.uint16), photometric="rgb")

    def first_tile(changes):
        source.scan(changes)
        stages(source.folder, "raw")
        return zarr.open_group(source.folder / "data/stores/raw.zarr")["image"][0]

    write([16] * 12)
    assert np.array_equal(first_tile(source.ask()[0]), noise(0, 50, 50))
    write([16] + [257] * 11)
    assert first_tile({"data.bits": None}).max() == 16
