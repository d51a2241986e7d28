"""An edit must change the stamps of the stages that it can affect, and of no others."""

import json
import sys
from contextlib import chdir

import pytest
from ruamel.yaml import YAML

from histocaps.params import load_params
from histocaps.pipeline import stamps
from histocaps.stages import pipeline_stages, train_stages
from tests.support import ROOT, copy_checkout, shell

CAPSNET = {"train@capsnet", "evaluate@capsnet"}
CNN = {"train@cnn", "evaluate@cnn"}


def all_stages():
    params = load_params(ROOT / "params.yaml")
    return pipeline_stages(params) | train_stages(params)


@pytest.fixture
def restamp(tmp_path, monkeypatch):
    """A function that stamps every stage from a copy of the code."""
    monkeypatch.setattr(stamps, "ROOT", copy_checkout(tmp_path))

    def stamp_all():
        stamps._read.cache_clear()
        return {name: stage.stamp() for name, stage in all_stages().items()}

    yield stamp_all
    stamps._read.cache_clear()


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("pipeline/transforms/features/spectrum.py", {"features", "shifts@features", "report"}),
        ("pipeline/stores/declared/features.py", {"features", "shifts@features", "report"}),
        ("pipeline/transforms/enhance/saliency.py", {"enhance", "shifts@enhance", "report"}),
        (
            "pipeline/transforms/shifts.py",
            {"shifts@raw", "shifts@enhance", "shifts@features", "embed_shifts"},
        ),
        ("pipeline/copies/align.py", {"group"}),
        ("train/models/capsnet.py", CAPSNET),
        ("train/capsules.py", CAPSNET),
        ("train/models/cnn.py", CNN),
        ("train/evaluation/intervals.py", {"evaluate@capsnet", "evaluate@cnn", "report"}),
        ("train/report/model_section.py", {"report"}),
        ("train/report/page.html", {"report"}),
        ("histocaps/cli.py", set()),
    ],
)
def test_an_edit_reaches_exactly_the_stages_that_use_the_file(restamp, tmp_path, file, stages):
    before = restamp()
    with (tmp_path / file).open("a") as opened:
        opened.write("# An edit.\n")
    assert {name for name, stamp in restamp().items() if stamp != before[name]} == stages


def test_line_endings_change_no_stamp(restamp, tmp_path):
    before = restamp()
    for file in (*tmp_path.rglob("*.py"), *tmp_path.rglob("*.html")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert restamp() == before


def test_a_relative_import_is_followed(restamp, tmp_path):
    (tmp_path / "train/extra.py").touch()
    with (tmp_path / "train/models/cnn.py").open("a") as opened:
        opened.write("from .. import extra\n")
    assert "train/extra.py" in restamp()["train@cnn"]["code"]


def test_every_stage_of_dvc_yaml_depends_on_its_stamp_and_on_no_code():
    for name, stage in YAML().load(ROOT / "dvc.yaml")["stages"].items():
        if name != "scan":
            deps = stage.get("do", stage)["deps"]
            assert deps[0].startswith(f"data/stamps/{name}")
            assert all(each.startswith("data/") for each in deps)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["features", "group", "train@capsnet"])
def test_a_stamp_covers_the_modules_that_running_the_stage_loads(built, name):
    script = (
        "import json, sys\n"
        "from histocaps.params import load_params\n"
        "from histocaps.stages import *\n"
        "params = load_params()\n"
        "before = set(sys.modules)\n"
        f"(pipeline_stages(params) | train_stages(params))[{name!r}].run()\n"
        "print(json.dumps([sys.modules[each].__file__ for each in set(sys.modules) - before\n"
        "    if each.startswith('histocaps.')]))"
    )
    loaded = json.loads(shell(built, sys.executable, "-c", script).splitlines()[-1])
    with chdir(built):
        stamped = {str(ROOT / file) for file in all_stages()[name].stamp()["code"]}
    assert len(loaded) > 10
    assert set(loaded) <= stamped
