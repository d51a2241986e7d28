"""Installs the project outside the checkout, and drives real DVC in a workspace from it."""

import json
import os
import re
import shutil
import sys
import sysconfig
import venv

import pytest
from ruamel.yaml import YAML

from tests.support import (
    ROOT,
    TINY,
    contents,
    rows,
    run,
    set_params,
    shell,
    write_tiles,
    write_weights,
)

CAPSNET_ONWARD = {"scan", "train@capsnet", "evaluate@capsnet", "report"}
SHIPPED = ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", "dvc.yaml", "params.yaml")
PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    (folder / ".dvc").mkdir()
    for name in (*SHIPPED, ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, folder / name)
    for name in ("pipeline", "train"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        shell(folder, "git", *command)
    return folder


def install(folder, requirement):
    """A new environment with histocaps alone in it. It borrows this one's other libraries."""
    venv.create(folder)
    python = folder / "bin/python"
    libraries = sysconfig.get_path("purelib", "venv", {"base": folder})
    with open(f"{libraries}/borrowed.pth", "w") as file:
        file.write(sysconfig.get_path("purelib"))
    shell(folder, python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, requirement)
    assert str(folder) in shell(folder, python, "-c", "import train; print(train.__file__)")
    return folder / "bin"


@pytest.fixture(scope="module")
def project(checkout, tmp_path_factory):
    """A workspace from a wheel, with a committed first run, for a user with no git identity."""
    home = tmp_path_factory.mktemp("home")
    shell(home, *PIP, "wheel", *OFFLINE, checkout)
    commands = install(home / "env", next(home.glob("*.whl")))
    path = os.pathsep.join([str(commands), os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {"PATH": path, "HOME": str(home), "DVC_SITE_CACHE_DIR": str(home / "site")}
    shell(home, "histocaps", "init", "work", env=env)
    folder = home / "work"
    write_tiles(folder / "my tiles")
    set_params(folder, TINY | {"data.source": "my tiles"})

    def dvc(*arguments, **options):
        return shell(folder, "dvc", *arguments, env=env, **options)

    dvc("repro")
    shell(folder, "git", "add", "params.yaml", "dvc.lock", "data", env=env)
    shell(folder, "git", "commit", "-m", "Baseline", env=env)
    return folder, dvc


@pytest.fixture
def dvc(project):
    folder, command = project
    yield command
    shell(folder, "git", "checkout", "--", ".")
    command("checkout", "--force")


def ran(output):
    return set(re.findall(r"Running stage '(.*)'", output))


def test_a_second_repro_only_scans(project, dvc):
    assert (project[0] / "data/report/index.html").exists()
    assert ran(dvc("repro")) == {"scan"}
    assert ran(dvc("exp", "run", "-S", "loss.m1_plus=0.9")) == {"scan"}


def test_a_loss_experiment_refits_the_capsule_model_alone(dvc):
    assert ran(dvc("exp", "run", "-S", "loss.m1_plus=0.95")) == CAPSNET_ONWARD
    diff = json.loads(dvc("metrics", "diff", "--json"))
    assert list(diff) == ["data/reports/capsnet/metrics.json"]
    change = diff["data/reports/capsnet/metrics.json"]["test.log_loss"]
    assert change["old"] != change["new"]
    plots = json.loads(dvc("plots", "diff", "--json"))
    assert not plots.get("errors")
    assert len(plots["data"]) == 6


def test_an_enhancement_experiment_in_a_temporary_copy(dvc):
    output = dvc("exp", "run", "--temp", "-S", "enhance.gamma=1.5")
    assert ran(output) == CAPSNET_ONWARD | {"enhance"}


def test_one_setting_turns_the_backbone_on_and_refits_nothing_else(project, dvc):
    write_weights(project[0] / "weights")
    output = dvc(
        "exp", "run", "-S", "++models.backbone=${extras.backbone}", "-S", "backbone.epochs=2"
    )
    assert ran(output) == {"scan", "raw", "train@backbone", "evaluate@backbone", "report"}
    assert "epoch 2/2" in output
    assert (
        "test.shift_drop_worst"
        in json.loads(dvc("metrics", "diff", "--json"))["data/reports/backbone/metrics.json"]
    )
    write_weights(project[0] / "weights", seed=1)  # Other weights under the same name.
    assert ran(dvc("repro", "train@backbone")) == {"scan", "train@backbone"}
    shutil.rmtree(project[0] / "data/reports/backbone")


def test_a_queued_experiment_with_cross_validation(dvc):
    changes = ("-S", "~models.capsnet", "-S", "cv.models=[cnn]", "-S", "cv.folds=2")
    dvc("exp", "run", "--queue", "--name", "queued", *changes)
    assert ran(dvc("exp", "run", "--run-all")) == {"scan", "cv@cnn", "report"}
    assert "cv.accuracy.mean" in dvc("metrics", "diff", "HEAD", "queued")


def test_a_corrected_label_rebuilds_no_store(project, dvc):
    folder, _ = project
    lines = [f"{row['tile']},{row['label']}" for row in rows(folder / "data/split.csv")]
    lines[0] = lines[0].replace(",airy", ",crowded")
    (folder / "labels.csv").write_text("\n".join(["tile,label", *lines]))
    set_params(folder, {"data.labels": "labels.csv"})
    assert ran(dvc("repro", "enhance", "features", "split")) == {"scan", "split"}


def test_a_bad_parameter_stops_before_any_work(dvc):
    output = dvc("exp", "run", "-S", "models.cnn.epochs=0", fails=True)
    assert ran(output) == {"scan"}
    assert "models.cnn.epochs is 0; allowed" in output


def test_no_commit_names_a_tile(project, dvc):
    folder, _ = project
    dvc("exp", "run", "--name", "named", "-S", "~models.cnn")
    history = shell(folder, "git", "log", "--all", "--patch", "--text", "--", ":!*.py")
    assert "metrics.json" in history
    assert "named" in shell(folder, "git", "for-each-ref", "refs/exps")
    assert "secret" not in history
    committed = {path.rpartition("/")[2] for path in re.findall(r"\+\+\+ b/(data/.*)", history)}
    assert committed == {"metrics.json", "confusion.csv", "curves.csv", "roc.csv"} | (
        committed & {"cv.json"}
    )


def test_a_git_url_installs_the_same_workspace(checkout, tmp_path):
    commands = install(tmp_path / "env", f"git+file://{checkout}")
    shell(tmp_path, commands / "histocaps", "init", "installed")
    run(tmp_path, "init", "direct")
    installed, direct = (
        {name: text for name, text in contents(tmp_path / each).items() if name[:5] != ".git/"}
        for each in ("installed", "direct")
    )
    assert installed == direct


def test_init_keeps_the_users_files(tmp_path):
    write_tiles(tmp_path / "work/it's [mine]: #1", [0])
    run(tmp_path, "init", "work", "--source", "work/it's [mine]: #1")
    source = YAML().load(tmp_path / "work/params.yaml")["data"]["source"]
    assert source == str(tmp_path / "work/it's [mine]: #1")
    assert shell(tmp_path / "work", "git", "status", "--porcelain") == ""
    before = contents(tmp_path)
    assert "nothing was written" in run(tmp_path, "init", "work", fails=True)
    assert contents(tmp_path) == before
