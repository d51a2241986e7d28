"""Installs the project outside the checkout, and drives real DVC in a workspace from it."""

import json
import os
import re
import shutil
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support import (
    TINY,
    commit_all,
    contents,
    copy_checkout,
    edit,
    ran,
    rows,
    run,
    set_params,
    shell,
    write_tiles,
    write_weights,
)

CAPSNET_ONWARD = {"scan", "train@capsnet", "evaluate@capsnet", "report"}
pytestmark = pytest.mark.slow
PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = copy_checkout(tmp_path_factory.mktemp("checkout"))
    commit_all(folder)
    return folder


def install(folder, requirement):
    """A new environment with histocaps alone in it. It borrows this one's other libraries."""
    venv.create(folder)
    python = folder / "bin/python"
    libraries = sysconfig.get_path("purelib", "venv", {"base": folder})
    with open(f"{libraries}/borrowed.pth", "w") as file:
        file.write(sysconfig.get_path("purelib"))
    shell(folder, python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, requirement)
    assert str(folder) in shell(
        folder, python, "-c", "import histocaps.train as t; print(t.__file__)"
    )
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

    def dvc(*arguments, folder=folder, **options):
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


def test_the_wheel_holds_one_package_and_a_workspace_no_code(project):
    with zipfile.ZipFile(next(project[0].parent.glob("*.whl"))) as wheel:
        assert {re.split("[/-]", name)[0] for name in wheel.namelist()} == {"histocaps"}
    assert not list(project[0].rglob("*.py"))


def test_an_upgrade_of_the_package_reruns_what_it_changed(project, dvc):
    (page,) = project[0].parent.glob("env/**/histocaps/train/report/page.html")
    edit(page, "histocaps report.", "A newer report.")
    try:
        assert ran(dvc("repro")) == {"scan", "report"}
        assert "A newer report." in (project[0] / "data/report/index.html").read_text()
    finally:
        edit(page, "A newer report.", "histocaps report.")


def test_a_colleague_without_the_tiles(project, dvc, tmp_path):
    dvc("remote", "add", "--local", "--default", "--force", "shared", tmp_path / "remote")
    dvc("push")
    folder = tmp_path / "colleague"
    shell(tmp_path, "git", "clone", "--config", "core.autocrlf=true", project[0], folder)
    shutil.copy(project[0] / ".dvc/config.local", folder / ".dvc")
    for key in ("user.name", "user.email"):
        shell(folder, "git", "config", key, "colleague")
    dvc("pull", folder=folder)
    pulled = contents(folder / "data")
    for change, reason in {
        "data.source=mistyped": "Check data.source",
        "enhance.gamma=1.5": "enhance: its parameters differ",
        "split.seed=1": "evaluate.shifts=false",
    }.items():
        assert reason in dvc("exp", "run", "-S", change, folder=folder, fails=True)
        assert contents(folder / "data") == pulled
        shell(folder, "git", "checkout", "params.yaml")
    output = dvc("exp", "run", "-S", "loss.m1_plus=0.96", folder=folder)
    assert ran(output) == CAPSNET_ONWARD
    assert "Using the list of tiles that was pulled" in output
    name = "reports/capsnet/metrics.json"
    before, after = json.loads(pulled[name]), json.loads((folder / "data" / name).read_text())
    assert after["test"].keys() == before["test"].keys() > {"shift_drop_worst"}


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


def test_experiments_are_compared_by_name(project, dvc):
    folder, _ = project
    dvc("exp", "run", "--temp", "--name", "brief", "-S", "models.capsnet.epochs=1")
    diff = json.loads(dvc("metrics", "diff", "HEAD", "brief", "--all", "--json"))
    accuracy = diff["data/reports/capsnet/metrics.json"]["test.accuracy"]
    assert accuracy["old"] != accuracy["new"]
    output = run(folder, "compare", "HEAD", "brief")
    assert re.search(rf"Accuracy +{accuracy['old']:.1%} +{accuracy['new']:.1%}", output)
    assert "A is HEAD:cnn and B is brief:cnn" in output
    assert "B is cnn," in run(folder, "compare", "brief:capsnet", "cnn")
    assert "no experiment" in run(folder, "compare", "HEAD", "mistyped", fails=True)


def test_an_enhancement_experiment_in_a_temporary_copy(dvc):
    output = dvc("exp", "run", "--temp", "-S", "enhance.gamma=1.5")
    assert ran(output) == CAPSNET_ONWARD | {"enhance", "shifts@enhance", "inputs", "cv@capsnet"}


def test_one_setting_turns_the_backbone_on_and_refits_nothing_else(project, dvc):
    write_weights(project[0] / "weights")
    output = dvc(
        "exp", "run", "-S", "++models.backbone=${extras.backbone}", "-S", "backbone.epochs=2"
    )
    assert ran(output) == {
        "scan",
        "raw",
        "shifts@raw",
        "inputs",
        "cv@backbone",
        "train@backbone",
        "evaluate@backbone",
        "report",
    }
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
    expected = {"scan", "inputs", "cv@cnn", "evaluate@cnn", "report"}
    assert ran(dvc("exp", "run", "--run-all")) == expected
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
    assert committed == {"metrics.json", "confusion.csv", "curves.csv", "roc.csv", "cv.json"}


def test_a_git_url_installs_the_same_workspace(checkout, tmp_path):
    commands = install(tmp_path / "env", f"git+file://{checkout}")
    shell(tmp_path, commands / "histocaps", "init", "installed")
    run(tmp_path, "init", "direct")
    installed, direct = (
        {name: text for name, text in contents(tmp_path / each).items() if name[:5] != ".git/"}
        for each in ("installed", "direct")
    )
    assert installed == direct
