"""The table of public data sets in docs/own-data.md, on invented names in their layouts."""

from itertools import product

import pytest
from openpyxl import Workbook

from tests.pipeline.test_reading import Source, tally

KINDS = {
    "benign": ("adenosis", "fibroadenoma"),
    "malignant": ("ductal_carcinoma", "lobular_carcinoma"),
}
EACH = list(product(range(10), range(4)))  # Ten slides of four tiles, which alternate in class.

# The files, the settings, and then the numbers of classes, of groups and of given test tiles.
FOLDERS = {
    "NCT-CRC": (
        [
            f"{'CRC-VAL-HE-7K' if s < 2 else 'NCT-CRC-HE-100K'}/{c}/{c}-"
            f"{'TCGA-' * (s < 2)}{'ACDEFGHIKL'[s]}{'MNPQ'[n]}STVWY.png"
            for s, n in EACH
            for c in [("ADI", "TUM")[n % 2]]
        ],
        {"data.test_set": "CRC-VAL-HE-7K"},
        (2, 0, 8),
    ),
    "Kather": (
        [
            f"0{n % 2 + 1}_{('TUMOR', 'STROMA')[n % 2]}/{s * 977 + n * 31:X}_CRC-Prim-HE-"
            f"{s + 1:02}_00{n}.tif_Row_{150 * n + 1}_Col_1.png"
            for s, n in EACH
        ],
        {},
        (2, 10, 0),
    ),
    **{
        f"BreakHis level {level}": (
            [
                f"{kind}/SOB/{KINDS[kind][s // 2 % 2]}/SOB_B_A_14-2254{s}AB/{zoom}X/"
                f"SOB_B_A-14-2254{s}AB-{zoom}-00{n}.png"
                for s, n in EACH
                for kind, zoom in [(list(KINDS)[s % 2], (40, 100)[n % 2])]
            ],
            {"data.label_level": level},
            (classes, 10, 0),
        )
        for level, classes in ((1, 2), (3, 4))
    },
    "BACH": (
        [f"{('Benign/b', 'InSitu/is')[n % 2]}{2 * s + n // 2 + 1:03}.png" for s, n in EACH],
        {},
        (2, 0, 0),
    ),
    "Kaggle IDC": (
        [f"102{s}3/{n % 2}/102{s}3_idx5_x{50 * n + 1}_y1101_class{n % 2}.png" for s, n in EACH],
        {},
        (2, 10, 0),
    ),
    "QuPath": (
        [
            f"{('Tumor', 'Stroma')[n % 2]}/H-{s}.svs [d=2,x={512 * n},y=0,w=512,h=512].png"
            for s, n in EACH
        ],
        {},
        (2, 10, 0),
    ),
}


def summary(labels):
    groups = set(tally(labels, "group")) - {""}
    return len(labels), (len(tally(labels, "label")), len(groups), tally(labels, "subset")["test"])


@pytest.mark.parametrize("name", FOLDERS)
def test_those_with_class_folders(workspace, name):
    (files, settings, expected), source = FOLDERS[name], Source(workspace)
    source.put(*files)
    if name == "Kaggle IDC":  # The download holds everything twice.
        for file in files:
            source.put(
                f"IDC_regular_ps50_idx5/{file}", content=(workspace / "tiles" / file).read_bytes()
            )
    assert summary(source.scan(settings)) == (40, expected)


def test_mhist(workspace):
    source, names = Source(workspace), [f"MHIST_a{'abcdefghij'[s]}{'wxyz'[n]}.png" for s, n in EACH]
    source.put(*names)
    header = [
        "Image Name",
        "Majority Vote Label",
        "Number of Annotators who Selected SSA (Out of 7)",
        "Partition",
    ]
    lines = [
        [name, ("HP", "SSA")[n % 2], n % 2 * 4 + n // 2 % 4, "test" if n < 9 else "train"]
        for n, name in enumerate(names)
    ]
    source.table([header, *lines])
    assert summary(source.scan()) == (40, (2, 0, 9))


def test_sicap(workspace):
    source, book = Source(workspace), Workbook()
    book.active.append(["image_name", "NC", "G3", "G4", "G5", "G4C"])
    for s, n in EACH:
        source.put(name := f"16B00018{s:02}_Block_Region_1_0_{n}_xini_{512 * n}_yini_59786.png")
        if s < 8:
            book.active.append(
                [name, *(int(n == each) for each in range(4)), int(n == 2 and s < 3)]
            )
    book.save(workspace / "Train.xlsx")
    assert summary(source.scan({"data.labels": "Train.xlsx", "data.on_error": "skip"})) == (
        32,
        (4, 8, 0),
    )


def test_kaggles_cancer_detection(workspace):
    source, names = (
        Source(workspace),
        [f"{n * 2654435761 * 40503:040x}"[::-1] for n in range(1, 51)],
    )
    source.put(*(f"{'train' if n < 40 else 'test'}/{name}.png" for n, name in enumerate(names)))
    source.table([["id", "label"], *([name, n % 2] for n, name in enumerate(names[:40]))])
    assert summary(source.scan()) == (40, (2, 0, 0))
