"""All four stores by `dvc repro`, beside the plain definition."""

import shutil
import statistics
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.harness import Cost, Row, linked_workspace, measure
from histocaps.pipeline.sources.images import decode
from histocaps.pipeline.sources.survey import SETTLED
from histocaps.pipeline.transforms.resize import shrink_tile
from tests import oracle

STORES = ("enhance", "features")  # DVC runs `scan` and `raw` for them.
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


def _new_workspace(folder: Path, source: str = "tiles") -> Path:
    shutil.rmtree(folder / "work", ignore_errors=True)
    measure(folder, "histocaps", "init", "work", "--source", source)
    return folder / "work"


def build(folder: Path, cores: int | None = None, source: str = "tiles") -> Cost:
    return measure(_new_workspace(folder, source), "dvc", "repro", *STORES, cores=cores)


def _summary(cost: Cost, count: int) -> str:
    return (
        f"{cost.seconds:.1f} s; {1000 * cost.seconds / count:.2f} ms a tile; "
        f"peak {cost.megabytes:.0f} MB"
    )


def speed(files: list[Path], count: int) -> Iterator[Row]:
    with linked_workspace(files, 4) as folder:
        build(folder)  # Compiles the kernels, if this is their first use.
    plain = baseline_seconds(files)
    yield "Plain float64 definition, one core", f"{1000 * plain:.0f} ms a tile"
    with linked_workspace(files, count) as folder:
        one = build(folder, cores=1)
        ratio = plain * count / one.seconds
        yield f"{count:,} tiles, one core", f"{_summary(one, count)}; **{ratio:.1f}x** plain"
        two = build(folder, cores=2)
        ratio = one.seconds / two.seconds
        yield f"{count:,} tiles, two cores", f"{_summary(two, count)}; **{ratio:.2f}x** one core"
        with zipfile.ZipFile(
            folder / "t.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as packed:
            for file in (folder / "tiles").glob("*/*"):
                packed.write(file, file.relative_to(folder))
        yield "The same from a zip, two cores", _summary(build(folder, 2, "t.zip"), count)


def adding(files: list[Path], count: int) -> Iterator[Row]:
    """The stores and then the split, on files that all differ, and again with a hundredth more."""

    def put(numbers: range) -> None:
        for number in numbers:  # Decoders pass over what follows the image.
            file = files[number % len(files)]
            path = (
                folder / f"tiles/{number % len(files) % 2}/{number * 7919 % 10**6:06}{file.suffix}"
            )
            path.write_bytes(file.read_bytes() + str(number).encode())

    def run() -> dict[str, float]:
        stores = measure(work, "dvc", "repro", *STORES).seconds
        split = measure(work, "dvc", "repro", "--single-item", "group", "split").seconds
        return {"The stores": stores, "The stores and the split": stores + split}

    with linked_workspace(files, 0) as folder:
        put(range(count))
        work = _new_workspace(folder)
        time.sleep(SETTLED)
        first = run()
        put(range(count, count + count // 100))
        for what, again in run().items():
            yield (
                f"{what}, {count // 100:,} tiles more than {count:,}, all cores",
                f"{again:.1f} s, **{again / first[what]:.1%}** of the first {first[what]:.0f} s",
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
