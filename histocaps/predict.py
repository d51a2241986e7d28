"""`histocaps predict`: tiles to a CSV file, a block at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import replacing
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.tables import write_table
from histocaps.predictor import Predictor, find_tiles
from histocaps.train.evaluation.columns import probability_columns, verdict


def report_skipped(predictor: Predictor, total: int) -> None:
    reasons = listing(f"{name}: {why}" for name, why in predictor.skipped.items())
    if len(predictor.skipped) == total:
        raise InputError(f"no tile can be classified:{reasons}")
    if reasons:
        say(f"Skipped {len(predictor.skipped)} tiles:{reasons}")


def _explain(predictor: Predictor, tiles: list[Tile], folder: Path) -> None:
    from histocaps.explain import heat_map, overlay

    for tile in tiles:
        heat = heat_map(predictor.saved, pixels := predictor.at_working_size(tile))
        # Whatever a tile's path, its picture stays inside the folder.
        parts = PurePosixPath(f"{tile.name}.png".replace(":", "_").lstrip("/")).parts
        with replacing(
            folder.joinpath(*("__" if part == ".." else part for part in parts))
        ) as path:
            Image.fromarray(overlay(pixels, heat)).save(path, "PNG")


def predict(predictor: Predictor, paths: Sequence[Path], out: Path, explain: Path | None) -> None:
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out is {out}; allowed: a file name that ends in .csv.")
    if explain and any(explain.resolve().is_relative_to(path.resolve()) for path in paths):
        raise InputError(f"--explain {explain} is among the tiles. Choose a folder outside them.")
    tiles = list(find_tiles(paths, predictor.bits))
    counts: Counter[bool] = Counter()

    def rows() -> Iterator[list[object]]:
        with progress("predict", len(tiles)) as bar:
            for block, tensors in predictor.tensors(tiles):
                for each in predictor.classify(block, tensors):
                    _, confidence, *values = verdict(
                        np.array(list(each.probabilities.values())), predictor.classes
                    )
                    counts[each.unfamiliar] += 1
                    yield [each.tile, each.predicted, confidence, each.unfamiliar, *values]
                if explain:
                    _explain(predictor, block, explain)
                bar.update(len(block))
        report_skipped(predictor, len(tiles))

    header = ["tile", "predicted", "confidence", "unfamiliar"]
    write_table(out, header + probability_columns(predictor.classes), rows())
    say(f"Wrote {counts.total()} predictions to {out}; {counts[True]} tiles are unfamiliar.")
    if predictor.saved.card["synthetic"]:
        say("This model was trained on synthetic demo tiles.")
