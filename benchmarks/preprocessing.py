"""All four stores, whole stage processes included, beside the plain definition."""

import shutil
import statistics
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.harness import Cost, Row, linked_workspace, python
from histocaps.pipeline.sources.images import decode
from histocaps.pipeline.sources.survey import SETTLED
from histocaps.pipeline.transforms.resize import shrink_tile
from tests import oracle
from tests.support import set_params

STAGES = ("scan", "raw", "enhance", "features")
BASELINE_TILES = 12
SMALL = 48


def baseline_seconds(files: list[Path]) -> float:
    """The median CPU time of `tests/oracle.py` for one tile."""
    seconds = []
    for file in files[:BASELINE_TILES]:
        began = time.thread_time()
        oracle.tensors(decode(file.read_bytes()))
        seconds.append(time.thread_time() - began)
    return statistics.median(seconds)


def build(folder: Path, cores: int | None = None) -> list[Cost]:
    shutil.rmtree(folder / "data", ignore_errors=True)
    return [python(folder, "histocaps", "pipeline", stage, cores=cores) for stage in STAGES]


def _total(costs: list[Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def _summary(costs: list[Cost], count: int) -> str:
    parts = ", ".join(f"{n} {c.seconds:.1f}" for n, c in zip(STAGES, costs, strict=True))
    return (
        f"{_total(costs):.1f} s ({parts}); {1000 * _total(costs) / count:.2f} ms a tile; "
        f"peak {max(cost.megabytes for cost in costs):.0f} MB"
    )


def speed(files: list[Path], count: int) -> Iterator[Row]:
    with linked_workspace(files, 4) as folder:
        build(folder)  # Compiles the kernels, if this is their first use.
    plain = baseline_seconds(files)
    yield "Plain float64 definition, one core", f"{1000 * plain:.0f} ms a tile"
    with linked_workspace(files, count) as folder:
        one = build(folder, cores=1)
        ratio = plain * count / _total(one)
        yield f"{count:,} tiles, one core", f"{_summary(one, count)}; **{ratio:.1f}x** plain"
        two = build(folder, cores=2)
        ratio = _total(one) / _total(two)
        yield f"{count:,} tiles, two cores", f"{_summary(two, count)}; **{ratio:.2f}x** one core"
        with zipfile.ZipFile(
            folder / "t.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as packed:
            for file in (folder / "tiles").glob("*/*"):
                packed.write(file, file.relative_to(folder))
        set_params(folder, {"data.source": "t.zip"})
        yield "The same from a zip, two cores", _summary(build(folder, cores=2), count)


def adding(files: list[Path], count: int) -> Iterator[Row]:
    """Every stage up to the split, on tiles that all differ, and again with a hundredth more."""

    def put(numbers: range) -> None:
        for number in numbers:  # Decoders pass over what follows the image.
            file = files[number % len(files)]
            path = (
                folder / f"tiles/{number % len(files) % 2}/{number * 7919 % 10**6:06}{file.suffix}"
            )
            path.write_bytes(file.read_bytes() + str(number).encode())

    def run() -> list[Cost]:
        return [
            python(folder, "histocaps", "pipeline", each) for each in (*STAGES, "group", "split")
        ]

    with linked_workspace(files, 0) as folder:
        put(range(count))
        time.sleep(SETTLED)
        first = _total(run())
        put(range(count, count + count // 100))
        again = run()
        yield (
            f"{count // 100:,} tiles more than {count:,}, all cores",
            f"{_total(again):.1f} s, of which grouping {again[-2].seconds:.1f}; "
            f"**{_total(again) / first:.1%}** of the first {first:.0f} s",
        )


def scale(files: list[Path], count: int) -> Iterator[Row]:
    """Small tiles, so that what grows with their number is not hidden by the transforms."""
    with tempfile.TemporaryDirectory() as name:
        small = [Path(name, f"{number}.jpg") for number in range(min(len(files), 200))]
        for file, path in zip(files, small, strict=False):
            Image.fromarray(shrink_tile(decode(file.read_bytes()), SMALL)).save(path)
        for each in (count, 10 * count, 100 * count):
            with linked_workspace(small, each) as folder:
                yield f"{each:,} tiles of {SMALL} px, all cores", _summary(build(folder), each)
