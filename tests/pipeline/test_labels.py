import openpyxl
import pytest

from histocaps.params import load_params
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.labels.names import find_by_pattern
from histocaps.pipeline.labels.reading import label_tiles
from tests.support import ROOT

DEFAULTS = load_params(ROOT / "params.yaml").data


def labelled(tiles, table=None, **changes):
    return label_tiles(tiles, [], DEFAULTS.model_copy(update=changes), None, table).labels


def in_folders(*folders):
    return [f"{folder}/x.png" for folder in folders]


@pytest.mark.parametrize(
    ("folders", "classes", "subsets"),
    [
        (["a", "b"], "a b", ""),
        (["deep/er/still/a", "deep/er/still/b"], "a b", ""),
        (["a/images", "b/images"], "a b", ""),
        (["a/a_tiles", "b/b_tiles"], "a b", ""),
        (["normal", "test"], "normal test", ""),
        (["train/a", "train/b", "Valid/a", "test/b"], "a b a b", "train train val test"),
        (["w/train/images/a", "w/test/images/b"], "a b", "train test"),
        (["a/train", "a/test", "b/train"], "a a b", "train test train"),
        (["s/Train and Validation Set/a", "s/Test Set/b"], "a b", "train test"),
        (
            [
                "s/colon_image_sets/colon_n",
                "s/colon_image_sets/colon_aca",
                "s/lung_image_sets/lung_n",
            ],
            "colon_n colon_aca lung_n",
            "",
        ),
    ],
)
def test_class_folders(folders, classes, subsets):
    labels = labelled(in_folders(*folders))
    assert [each.label for each in labels] == classes.split()
    assert [each.subset for each in labels if each.subset] == subsets.split()
    assert not any(each.patient for each in labels)


@pytest.mark.parametrize(("pattern", "level"), [("{0}/{1}", 1), ("{1}/{0}", 2), ("{1}/{0}", -1)])
def test_a_layout_with_two_readings_shows_both_and_then_gives_patients(pattern, level):
    pairs = [("a", "p1"), ("a", "p2"), ("b", "p1"), ("b", "p3")]
    tiles = in_folders(*(pattern.format(*pair) for pair in pairs))
    with pytest.raises(InputError, match=r"data\.label_level") as caught:
        labelled(tiles)
    assert "2 classes: a, b" in str(caught.value)
    assert "3 classes: p1, p2, p3" in str(caught.value)
    assert [each[1:3] for each in labelled(tiles, label_level=level)] == pairs
    assert not any(each.patient for each in labelled(tiles, label_level=level, group_level="none"))


def test_tiles_outside_class_folders_are_listed():
    tiles = ["overview.png", "train/a/x.png", "train/b/x.png", "val/y.png"]
    with pytest.raises(InputError, match=r"(?s)overview\.png.*val/y\.png"):
        labelled(tiles)
    assert [each.label for each in labelled(tiles, on_error="skip")] == ["a", "b"]


TILES = ["s1/é one.png", "s1/two.v2.JPG", "s2/=3.png"]
CLEAN = "tile,label,group\ns1/é one.png,NA,007\ns1/two.v2.JPG,01,007\ns2/=3.png,1,8\n"


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


EXPECTED = [(TILES[0], "NA", "007"), (TILES[1], "01", "007"), (TILES[2], "1", "8")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("tile,label,group", "File Name,CLASS,Patient ID"),
        CLEAN.replace("\n", "\n,,\n\n"),
        "Labels, March export\n\n" + CLEAN,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("s1/", "").replace("s2/", "'"),
        CLEAN.replace(".png", "").replace(".JPG", ""),
        CLEAN.replace("\ns", "\nC:\\Users\\me\\s"),
        CLEAN.replace("é", "e\u0301").replace("JPG", "jpg"),
        CLEAN + "s2/=3.png,1,8\n",
    ],
)
def test_tables_as_spreadsheets_save_them(table, text):
    assert [each[:3] for each in labelled(TILES, table(text))] == EXPECTED


def test_columns_can_be_named(table):
    path = table(CLEAN.replace("tile,label,group", "Bild,Befund,Fall"))
    with pytest.raises(InputError, match=r"data\.label_column=Befund"):
        labelled(TILES, path)
    named = {"tile_column": "bild", "label_column": "Befund"}
    assert labelled(TILES, path, **named, group_column="Fall")[2][1:3] == ("1", "8")
    with pytest.raises(InputError, match=r"data\.group_column is 'Case'"):
        labelled(TILES, path, **named, group_column="Case")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "gone.png,1,8\n", "line 5: gone.png is not in the source"),
        (CLEAN + "s2/=3.png,01,8\n", "line 5: s2/=3.png is also on line 4"),
        (CLEAN.replace("s2/=3.png,1,8\n", ""), "s2/=3.png has no label"),
        (CLEAN.replace(",1,8", ",,8"), "s2/=3.png has no label"),
        (CLEAN.replace(",1,8", ",1,"), "s2/=3.png has no group"),
        (CLEAN.replace(",1,8", ",na,8"), "'NA' and 'na'"),
        (CLEAN.replace(",1,8", ",1,5,8"), "line 4 has more cells"),
        (CLEAN.replace("tile,label,group", "file,class,label"), "data.label_column=class"),
        (CLEAN.replace(",1,8", ",#N/A,8"), "s2/=3.png has no label"),
    ],
)
def test_faults_in_a_table_are_named(table, text, message):
    with pytest.raises(InputError) as caught:
        labelled(TILES, table(text))
    assert message in str(caught.value)


def test_a_name_in_two_folders_is_not_guessed(table):
    with pytest.raises(InputError, match=r"could be a/x\.png or b/x\.png"):
        labelled(in_folders("a", "b"), table("tile,label\nx,1\n"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_read_alike(table, encoding):
    assert [each[:3] for each in labelled(TILES, table(CLEAN, encoding))] == EXPECTED


def test_a_workbook_with_notes_on_its_first_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on the study"])
    sheet = book.create_sheet()
    for row in [["A title"], [], ["tile", "label", "group"], *EXPECTED[:2], [TILES[2], 1.0, 8]]:
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert [each[:3] for each in labelled(TILES, tmp_path / "labels.xlsx")] == EXPECTED


def test_patterns():
    def patients_by_pattern(tiles, pattern):
        return list(find_by_pattern(tiles, pattern).names.values())

    assert patients_by_pattern(["a/P12_3.png", "b/P7_1.png"], r"P(\d+)_") == ["12", "7"]
    assert patients_by_pattern(["a/P12_3.png"], r"P\d+") == ["P12"]
    with pytest.raises(InputError, match=r"b/x\.png"):
        patients_by_pattern(["a/P12_3.png", "b/x.png"], r"P\d+")
