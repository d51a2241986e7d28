"""How long the commands take when they have nothing to do."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, linked_workspace, measure
from tests.support import set_params

# The models only have to exist, and the stores only have to hold this many tiles.
QUICK = {"data.source": "../tiles", "data.size": 32, "evaluate.shifts": False} | {
    f"models.{model}.{key}": value
    for model in ("capsnet", "cnn")
    for key, value in {"epochs": 1, "filters": 1, "batch_size": 256}.items()
}


def _typical(folder: Path, *command: str) -> str:
    return f"{median(measure(folder, *command).seconds for _ in range(5)):.2f} s"


def waits(files: list[Path], count: int) -> Iterator[Row]:
    with linked_workspace(files[:200], 10 * count) as folder:
        yield "`histocaps --help`", _typical(folder, "histocaps", "--help")
        measure(folder, "histocaps", "init", "work")
        set_params(folder / "work", QUICK)
        measure(folder / "work", "dvc", "repro")
        what = f"`dvc repro` with {10 * count:,} tiles and nothing to do"
        yield what, _typical(folder / "work", "dvc", "repro")
