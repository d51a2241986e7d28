"""`histocaps init`: a git and DVC workspace with its own copy of the stages' code."""

import getpass
import json
import re
import shutil
import subprocess
from pathlib import Path

from pipeline.console import say
from pipeline.errors import InputError, listing

CODE = Path(__file__).parent.parent.parent
SETTINGS = ("dvc.yaml", "params.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
PACKAGES = ("pipeline", "train")  # DVC hashes these copies, and an experiment may edit them.


def _git(folder: Path, *arguments: str, check: bool = True) -> bool:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise InputError(f"git {arguments[0]} failed in {folder}: {done.stderr.strip()}")
    return not done.returncode


def create_workspace(folder: Path, source: Path | None) -> None:
    names = (*SETTINGS, *PACKAGES, ".git", ".dvc", "dvc.lock", "data")
    if taken := [
        name for name in names if (folder / name).exists() or (folder / name).is_symlink()
    ]:
        raise InputError(f"{folder} already has these, and nothing was written:{listing(taken)}")
    if not shutil.which("git"):
        raise InputError("git is not installed, and DVC needs it.")

    # A wheel keeps the root files in a package of their own; a checkout has them at its root.
    settings = next(each for each in (CODE / "histocaps_workspace", CODE) if each.is_dir())
    (folder / ".dvc").mkdir(parents=True)
    for name in SETTINGS:
        shutil.copyfile(settings / name, folder / name)
    for name in PACKAGES:
        shutil.copytree(CODE / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    if source:
        line = f"source: {json.dumps(str(source.absolute()), ensure_ascii=False)}"
        params = folder / "params.yaml"
        text = re.sub("source: demo", lambda _: line, params.read_text("utf-8"), count=1)
        params.write_text(text, "utf-8")
        if source.resolve().is_relative_to(folder.resolve()):  # File names can identify patients.
            inside = source.resolve().relative_to(folder.resolve()).as_posix()
            with (folder / ".gitignore").open("a", encoding="utf-8") as file:
                file.write("/" + re.sub(r"([*?\[\\ ])", r"\\\1", inside) + "\n")

    _git(folder, "init")
    for key, suffix in (("user.name", ""), ("user.email", "@localhost")):
        if not _git(folder, "config", key, check=False):  # `dvc exp run` commits, so needs one.
            _git(folder, "config", key, getpass.getuser() + suffix)
            say(f"git had no {key}; this workspace uses {getpass.getuser()}{suffix}.")
    _git(folder, "add", *SETTINGS, *PACKAGES)
    _git(folder, "commit", "--message", "Start a histocaps workspace")
    say(f"{folder} is ready. Run `dvc repro` in it.")
