"""Writing that survives a crash: whole files, and locked staging folders for long work."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from threading import get_ident
from typing import Any

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.paths import WORK


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def fingerprint(*parts: object) -> str:
    """A checksum of anything that JSON can hold."""
    return checksum(json.dumps(parts, sort_keys=True).encode())


def numeric_fingerprint(*parts: object) -> int:
    """Nine digits of a fingerprint, which `dvc metrics diff` can show."""
    return int(fingerprint(*parts), 16) % 10**9


def inside(folder: Path, name: str) -> Path:
    """A path for `name` that stays in `folder`, whatever path the name holds."""
    parts = PurePosixPath(name.replace(":", "_").lstrip("/")).parts
    return folder.joinpath(*("__" if part == ".." else part for part in parts))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}-{get_ident()}.partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    with replacing(path) as partial:
        partial.write_bytes(json.dumps(value, indent=indent, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}).") from error


@contextmanager
def staging_folder(name: str, key: str | None = None) -> Iterator[Path]:
    """A locked folder for the job `name`, kept if the block fails and removed if it finishes.

    `key` stands for the job's inputs, parameters and code: what an interrupted run left is
    found again under the same key, and deleted under any other. Without a key it is deleted.
    """
    from filelock import FileLock, Timeout

    folder = WORK / name / (key or "new")
    WORK.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(WORK / f"{name}.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is working on {name} here. Wait for it to end.") from None
    with held:
        for other in folder.parent.glob("*"):
            if other != folder or not key:
                shutil.rmtree(other)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        shutil.rmtree(folder)


def publish(folder: Path, target: Path) -> None:
    """Move a folder out of a staging folder, into place. `target` is never seen half written."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():  # The staging folder takes the old one with it when it goes.
        target.rename(Path(tempfile.mkdtemp(dir=folder.parent), target.name))
    folder.rename(target)
