import pytest
from ruamel.yaml import YAML

from histocaps.params import load_params
from tests.support import ROOT, run, set_params


@pytest.mark.parametrize(
    ("key", "value", "shown", "allowed"),
    [
        ("loss.m1_plus", 1.5, "1.5", "from 0 to 1"),
        ("loss.m1_plus", 0.05, "0.05", "above loss.m1_minus"),
        ("loss.m1_pluss", 0.9, "0.9", "m1_plus"),
        ("enhance.gamma", "two", '"two"', "from 0.1 to 5"),
        ("enhance.gamma", float("nan"), "NaN", "from 0.1 to 5"),
        ("enhance.levels", 2.5, "2.5", "whole number"),
        ("enhance.levels", True, "true", "whole number"),
        ("enhance", 3, "3", "a section"),
        ("enhanse", 3, "3", "enhance"),
        ("features.wavelet", "hair", '"hair"', "haar"),
        ("features.channels", ["red", "red"], '["red", "red"]', "each once"),
        ("split.by", "patient", '"patient"', "group or tile or folder"),
        ("split.val", 0.85, "0.85", "at most 0.75"),
        ("split.group_pattern", "(", '"("', "regular expression"),
        ("data.label_level", 0, "0", "folder level"),
        ("models.cnn.epochs", 0, "0", "from 1 to"),
        ("models.cnn.jitter", 0.1, "0.1", "dropout"),
        ("models.cnn.architecture", "os", '"os"', "capsnet or cnn"),
        ("models.capsnet.stores", ["enhanced", "raw"], '["enhanced", "raw"]', "[raw, enhanced]"),
        ("models.cnn.views", 8, "8", "1 or 2 or 4"),
        ("models.cnn.views", True, "true", "1 or 2 or 4"),
        ("data.size", 5, "5", "a whole number from 16 to 4096, or null"),
        ("loss.folds", 0, "0", "from 1 to 3"),
        ("backbone.epoch", 3, "3", "epochs"),
        ("backbone.weights", None, "null", "Hugging Face name"),
        ("evaluate.shifts", "no", '"no"', "true or false"),
        ("cv.models", ["resnet"], '["resnet"]', "capsnet, cnn"),
    ],
)
def test_a_bad_parameter_stops_the_scan_with_one_line(workspace, key, value, shown, allowed):
    set_params(workspace, {key: value})
    (line,) = run(workspace, "pipeline", "scan", fails=True).splitlines()
    assert f"{key} is {shown}; allowed: " in line
    assert allowed in line.partition("allowed")[2]
    assert not (workspace / "data").exists()


def test_numbers_are_read_as_dvc_writes_them(tmp_path):
    text = (
        (ROOT / "params.yaml").read_text().replace("learning_rate: 0.001", "learning_rate: 1e-05")
    )
    (tmp_path / "params.yaml").write_text(text)
    assert load_params(tmp_path / "params.yaml").models["cnn"].learning_rate == 0.00001


def test_broken_or_absent_yaml_gets_a_message(tmp_path):
    assert "workspace" in run(tmp_path, "pipeline", "scan", fails=True)
    (tmp_path / "params.yaml").write_text("data: [")
    assert "not valid YAML" in run(tmp_path, "pipeline", "scan", fails=True)


def test_keys_that_an_older_file_lacks_get_their_defaults(tmp_path):
    values = YAML().load(ROOT / "params.yaml")
    del values["evaluate"], values["backbone"], values["loss"]["folds"], values["version"]
    del values["models"]["capsnet"]["stain"], values["models"]["cnn"]
    YAML().dump(values, tmp_path / "params.yaml")
    found, defaults = load_params(tmp_path / "params.yaml"), load_params(ROOT / "params.yaml")
    assert found.models == {"capsnet": defaults.models["capsnet"]}
    assert found.evaluate == defaults.evaluate


def test_an_older_files_average_is_dropped_if_off_and_else_refused(tmp_path):
    set_params(tmp_path, {"models.cnn.average": 0.0, "backbone.average": 0.0})
    assert load_params(tmp_path / "params.yaml") == load_params(ROOT / "params.yaml")
    set_params(tmp_path, {"models.cnn.average": 0.5})
    assert "unknown parameter models.cnn.average" in run(tmp_path, "pipeline", "scan", fails=True)


def test_in_a_clone_the_missing_keys_are_named(tmp_path, monkeypatch):
    values = YAML().load(ROOT / "params.yaml")
    del values["loss"]["folds"], values["evaluate"], values["models"]["cnn"]["views"]
    YAML().dump(values, tmp_path / "params.yaml")
    monkeypatch.setattr("histocaps.params.TEMPLATE", tmp_path)
    (line,) = run(tmp_path, "pipeline", "scan", fails=True).splitlines()
    assert "add evaluate.shifts, loss.folds, models.cnn.views to params.yaml" in line
