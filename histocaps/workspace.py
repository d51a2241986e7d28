"""`histocaps init` and `upgrade`: a git and DVC workspace, which holds settings and no code."""

import getpass
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from histocaps import __version__
from histocaps.params import PARAMS, TEMPLATE, read_yaml, update_keys
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import replacing
from histocaps.pipeline.settings import RefusalError

OURS = ("dvc.yaml", *(f".dvc/plots/{name}.json" for name in ("confusion", "curves", "roc")))
RULES = (".gitattributes", ".gitignore", ".dvcignore", ".dvc/.gitignore")  # Users add lines.
SETTINGS = (*OURS, *RULES, ".dvc/config", PARAMS.name)


def _git(folder: Path, *arguments: str, check: bool = True) -> bool:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise InputError(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()}")
    return not done.returncode


def _editor() -> YAML:
    """Reads and writes YAML with its comments."""
    yaml = YAML()
    yaml.width, yaml.allow_unicode = 4096, True
    yaml.representer.add_representer(
        type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def _write_params(folder: Path, values: Any) -> None:
    values["version"] = __version__
    with replacing(folder / PARAMS) as partial:
        _editor().dump(values, partial)


def _copy(name: str, folder: Path) -> None:
    with replacing(folder / name) as partial:
        partial.write_bytes((TEMPLATE / name).read_bytes().replace(b"\r\n", b"\n"))


def _add_lines(path: Path, lines: Sequence[str]) -> None:
    present = path.read_text("utf-8").splitlines() if path.exists() else []
    with replacing(path) as partial:
        kept = [*present, *(line for line in lines if line not in present)]
        partial.write_bytes("".join(f"{line}\n" for line in kept).encode())


def _choose_models(values: Any, models: Sequence[str]) -> None:
    offered = {**values["models"], **values["extras"]}
    for name in models:
        if name not in offered:
            raise RefusalError("--model", name, " or ".join(offered))
    # A model that is left out moves to `extras`, from where it can be turned on.
    for name in [name for name in values["models"] if name not in models]:
        values["extras"][name] = values["models"].pop(name)
    for name in models:
        values["models"].setdefault(name, dict(offered[name]))


def create_workspace(folder: Path, given: dict[str, Path], models: Sequence[str]) -> None:
    """`given` has the paths for `data.source` and `data.labels`, where the user named any."""
    names = (*SETTINGS, ".git", ".dvc", "dvc.lock", "data")
    if taken := [
        name for name in names if (folder / name).exists() or (folder / name).is_symlink()
    ]:
        raise InputError(f"{folder} already has these, and nothing was written:{listing(taken)}")
    if not shutil.which("git"):
        raise InputError("git is not installed, and DVC needs it.")
    values = read_yaml(TEMPLATE / PARAMS, _editor())
    values["data"].update({key: str(path.absolute()) for key, path in given.items()})
    if models:
        _choose_models(values, models)

    for name in SETTINGS:
        _copy(name, folder)
    _write_params(folder, values)
    for path in given.values():
        if path.resolve().is_relative_to(folder.resolve()):  # File names can identify patients.
            inside = path.resolve().relative_to(folder.resolve()).as_posix()
            _add_lines(folder / ".gitignore", ["/" + re.sub(r"([*?\[\\ ])", r"\\\1", inside)])

    _git(folder, "init")
    for key, suffix in (("user.name", ""), ("user.email", "@localhost")):
        if not _git(folder, "config", key, check=False):  # `dvc exp run` commits, so needs one.
            _git(folder, "config", key, getpass.getuser() + suffix)
            say(f"git had no {key}; this workspace uses {getpass.getuser()}{suffix}.")
    _git(folder, "add", *SETTINGS)
    _git(folder, "commit", "--message", f"Start a histocaps {__version__} workspace")
    say(f"{folder} is ready. Run `dvc repro` in it.")


def upgrade_workspace(folder: Path) -> None:
    if (folder / "histocaps/__init__.py").exists():
        raise InputError("this is a clone, which `git pull` upgrades.")
    values = read_yaml(folder / PARAMS, _editor())
    update_keys(values)
    stages = folder / "dvc.yaml"
    if stages.exists() and stages.read_text("utf-8") != (TEMPLATE / "dvc.yaml").read_text("utf-8"):
        kept = stages.with_name(f"dvc.yaml.before-{__version__}")
        if kept.exists():
            raise InputError(f"{kept} is in the way, and nothing was written. Move or delete it.")
        shutil.copyfile(stages, kept)
        say(f"The old stages are in {kept}, in case you had edited them.")
    for name in OURS:
        _copy(name, folder)
    for name in RULES:
        _add_lines(folder / name, (TEMPLATE / name).read_text("utf-8").splitlines())
    _write_params(folder, values)
    say(f"The workspace is at {__version__}. Look at `git diff`, then run `dvc repro`.")
