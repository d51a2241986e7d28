"""`histocaps compare` on prediction files and on models."""

import json
import re

import pytest

from tests.support import run


def write(path, right, groups=10, form="{:.2f}", separator=","):
    """Ten tiles per group, of which the first `right` are predicted rightly."""
    lines = [["tile", "label", "group", "p_a", "p_b"]]
    for group in range(groups):
        for tile in range(10):
            label = "ab"[tile % 2]
            first = 0.9 if (label == "a") == (tile < right) else 0.2
            chances = [form.format(each) for each in (first, 1 - first)]
            if separator == ";":
                chances = [each.replace(".", ",") for each in chances]
            lines.append([f"{group}_{tile}.png", label, f"g{group}", *chances])
    path.write_text("\n".join(map(separator.join, lines)))


def test_a_steady_gain_over_ten_groups_is_a_difference(tmp_path):
    write(tmp_path / "one.csv", 9)
    write(tmp_path / "other.csv", 6)
    output = run(tmp_path, "compare", "other.csv", "one.csv")
    assert re.search(r"Accuracy +60.0% +90.0% +-30.0 \(-\d+.\d to -\d+.\d\), p = 0.002", output)
    assert output.endswith("one.csv is more accurate than other.csv, by 30.0 points (p = 0.002).\n")


def test_three_groups_show_no_difference(tmp_path):
    write(tmp_path / "one.csv", 9, groups=3)
    write(tmp_path / "other.csv", 8, groups=3)
    output = run(tmp_path, "compare", "one.csv", "other.csv")
    assert re.search(r"\+10.0 \(-\d+.\d to \+\d+.\d\), p = 0.25", output)
    assert "3 groups cannot show" in output
    assert "30 groups" in run(tmp_path, "compare", "one.csv", "other.csv", "--groups", "none")


def test_a_file_from_a_european_spreadsheet_reads_alike(tmp_path):
    write(tmp_path / "one.csv", 9)
    write(tmp_path / "other.csv", 6)
    expected = run(tmp_path, "compare", "one.csv", "other.csv")
    write(tmp_path / "other.csv", 6, separator=";")
    assert run(tmp_path, "compare", "one.csv", "other.csv") == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0_0.png,a", "0_0.png,b", "not scored on the same tiles and labels"),
        ("0_1.png,b", "0_3.png,b", "lists a tile twice"),
        (",group,", ",other,", "--groups none"),
        ("0.90", "high", "probabilities that cannot be read"),
        ("0_0.png,a", "Total,", "a row with no label: 'Total'"),
        ("p_b", "q", "lacks these columns"),
    ],
)
def test_files_that_cannot_be_paired_are_refused(tmp_path, old, new, message):
    write(tmp_path / "one.csv", 9)
    (tmp_path / "other.csv").write_text((tmp_path / "one.csv").read_text().replace(old, new))
    assert message in run(tmp_path, "compare", "one.csv", "other.csv", fails=True)


def test_two_models_are_compared_on_their_test_tiles_by_the_splits_groups(trained):
    first, second = (
        json.loads((trained / f"data/reports/{model}/details.json").read_text())["test"]
        for model in ("capsnet", "cnn")
    )
    output = run(trained, "compare", "capsnet", "cnn")
    assert f"on {first['tiles']} test tiles in {first['groups']} groups" in output
    areas = (f"{each['overall']['auc']:.1%}" for each in (first, second))
    assert re.search("AUC +{} +{}".format(*areas), output)
    files = [f"data/reports/{model}/predictions.csv" for model in ("capsnet", "cnn")]
    assert run(trained, "compare", *files).splitlines()[1:-1] == output.splitlines()[1:-1]
