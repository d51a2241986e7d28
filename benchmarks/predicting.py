"""Predicting a folder on one core, beside what the transforms and the bare network allow.

Each model runs in its own process, as `python -m benchmarks.predicting MODEL FOLDER`.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Row, fitted_workspace, linked_workspace, python
from histocaps.pipeline.process import dedicate_to_tiles
from histocaps.pipeline.sources.images import decode
from histocaps.predict import predict
from histocaps.predictor import Predictor, find_tiles
from tests.support import BACKBONE, PROBE

TILES = {"capsnet": 256, "cnn": 256, "backbone": 128, "probe": 32}


def _seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main(model: str, folder: str) -> None:
    dedicate_to_tiles()
    predictor = Predictor(Path(model))
    files = sorted(Path(folder).glob("*/*"))
    _, tensors = next(predictor.tensors(find_tiles(folder, None)))
    predictor.saved.model.logits(inputs := predictor.inputs(tensors))
    used = [
        each for each in predictor.transforms if {*each.stores} & {*predictor.saved.recipe.stores}
    ]
    tiles = (decode(file.read_bytes()) for file in files)
    parts = _seconds(lambda: [[each.row(tile) for each in used] for tile in tiles]) / len(files)
    for transform in (each for each in used if each.runs_network):
        rows = transform.row(decode(files[0].read_bytes()))
        batch = {name: row[None].repeat(len(files), 0) for name, row in rows.items()}
        parts += _seconds(lambda: transform.finish(batch)) / len(files)  # noqa: B023
    parts += _seconds(lambda: predictor.saved.model.logits(inputs)) / len(inputs[0])
    whole = _seconds(lambda: predict(predictor, [Path(folder)], Path("p.csv"), None, None))
    print(f"\nrates|{len(files) / whole}|{1 / parts}|")


def rates(files: list[Path], count: int) -> Iterator[Row]:
    with fitted_workspace(files, BACKBONE | PROBE | {"probe.layers": "all"}) as folder:
        for name, tiles in TILES.items():
            model = f"data/models/{name}"
            first = python(
                folder, "histocaps", "predict", "--model", model, str(files[0].absolute())
            )
            with linked_workspace(files, tiles) as other:
                output = python(folder, __name__, model, str(other / "tiles"), cores=1).output
            whole, allowed = map(float, output.split("rates|")[1].split("|")[:2])
            yield (
                name,
                f"{whole:.1f} tiles per CPU-second, **{whole / allowed:.0%}** of what its parts "
                f"allow; first prediction after {first.seconds:.1f} s",
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
