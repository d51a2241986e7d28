"""Scratch workspaces of linked tiles, and whole processes timed in them."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from histocaps.params import load_params
from tests.support import ROOT, environment, set_params

Row = tuple[str, str]  # What was measured, and the result.


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def _watch_memory(process: psutil.Process, totals: list[int]) -> None:
    """Each second, note the bytes of a process and its children, with shared pages counted once."""
    while process.is_running():
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            totals.append(sum(each.memory_full_info().pss for each in family))
        time.sleep(1)


def measure(folder: Path, *command: str, cores: int | None = None) -> Cost:
    """The wall time and peak memory of a command that may use only the first `cores`."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment(PYTHONPATH=str(ROOT)),
            stdout=log,
            stderr=log,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        totals: list[int] = []
        watched = psutil.Process(process.pid), totals
        threading.Thread(target=_watch_memory, args=watched, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        log.seek(0)
        if status:
            raise click.ClickException(f"{' '.join(command)} failed:\n{log.read()}")
        return Cost(seconds, max([1024 * usage.ru_maxrss, *totals]) / 2**20, log.read())


def python(folder: Path, module: str, *arguments: str, cores: int | None = None) -> Cost:
    return measure(folder, sys.executable, "-m", module, *arguments, cores=cores)


@contextmanager
def fitted_workspace(files: list[Path], changes: dict[str, object]) -> Iterator[Path]:
    """A workspace whose models have hardly been trained. They predict at full cost."""
    with linked_workspace(files, 40) as folder:
        brief = {f"{each}.epochs": 1 for each in ("models.capsnet", "models.cnn", "backbone")}
        set_params(folder, brief | {"evaluate.shifts": False, "split.by": "tile"} | changes)
        python(folder, "histocaps", "pipeline", "all")
        for name in load_params(folder / "params.yaml").models:
            python(folder, "histocaps", "train", "fit", name)
        yield folder


@contextmanager
def linked_workspace(files: list[Path], count: int) -> Iterator[Path]:
    """A workspace whose source is `count` links to `files`, in two arbitrary classes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label in (0, 1):
            (folder / f"tiles/{label}").mkdir(parents=True)
        for number, file in enumerate(islice(cycle(files), count)):
            label = number % len(files) % 2
            (folder / f"tiles/{label}/{number:06}{file.suffix}").symlink_to(file.resolve())
        set_params(folder, {"data.source": "tiles"})
        yield folder
