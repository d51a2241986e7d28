import pytest
from ruamel.yaml import YAML

from histocaps import __version__
from histocaps.params import load_params
from tests.support import ROOT, contents, run, shell, write_tiles


def test_init_keeps_the_users_files(tmp_path):
    write_tiles(tmp_path / "work/it's [mine]: #1", [0])
    (tmp_path / "work/labels.txt").write_text("tile,label")
    run(tmp_path, "init", "work", "--source", "work/it's [mine]: #1", "--labels", "work/labels.txt")
    written = YAML().load(tmp_path / "work/params.yaml")
    assert written["data"]["source"] == str(tmp_path / "work/it's [mine]: #1")
    assert written["data"]["labels"] == str(tmp_path / "work/labels.txt")
    assert written["version"] == __version__
    assert shell(tmp_path / "work", "git", "status", "--porcelain") == ""
    before = contents(tmp_path)
    assert "nothing was written" in run(tmp_path, "init", "work", fails=True)
    assert contents(tmp_path) == before


def test_init_writes_the_defaults_with_their_comments(tmp_path):
    run(tmp_path, "init", "work")
    assert (tmp_path / "work/params.yaml").read_text() == (ROOT / "params.yaml").read_text()


@pytest.mark.parametrize("models", [["backbone"], ["cnn", "backbone"], ["capsnet"]])
def test_init_takes_models_in_place_of_the_default_two(tmp_path, models):
    run(tmp_path, "init", "work", *(f"--model={name}" for name in models))
    assert list(load_params(tmp_path / "work/params.yaml").models) == models


@pytest.mark.parametrize(
    ("option", "message"), [("--model=vgg", "capsnet or cnn"), ("--labels=x.csv", "does not exist")]
)
def test_a_bad_option_writes_nothing(tmp_path, option, message):
    assert message in run(tmp_path, "init", "work", option, fails=True)
    assert not (tmp_path / "work").exists()
