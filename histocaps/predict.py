"""`histocaps predict`: tiles or slides to a CSV file, a block at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import inside, replacing
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.tables import write_table
from histocaps.predictor import Predictor
from histocaps.runs import Run
from histocaps.train.evaluation.columns import probability_columns, verdict

PLACE = ("slide", "x", "y", "width", "height")


def report_skipped(predictor: Predictor, has_results: bool) -> None:
    reasons = listing(f"{name}: {why}" for name, why in predictor.skipped.items())
    if not has_results:
        raise InputError(f"nothing can be classified:{reasons}")
    if reasons and predictor.skip:
        say(f"Skipped {len(predictor.skipped)} files:{reasons}")


def _explain(predictor: Predictor, folder: Path, tiles: list[Tile]) -> None:
    from histocaps.explain import heat_map, overlay

    for tile in tiles:
        heat = heat_map(predictor.saved, pixels := predictor.at_working_size(tile))
        with replacing(inside(folder, f"{tile.name}.png")) as path:
            Image.fromarray(overlay(pixels, heat)).save(path, "PNG")


def predict(
    predictor: Predictor, paths: Sequence[Path], out: Path, explain: Path | None, maps: Path | None
) -> None:
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out is {out}; allowed: a file name that ends in .csv.")
    if explain and any(explain.resolve().is_relative_to(path.resolve()) for path in paths):
        raise InputError(f"--explain {explain} is among the tiles. Choose a folder outside them.")
    run = Run(predictor, paths, maps=maps, shows_progress=True)
    if explain and run.slides:
        raise InputError("--explain is for tiles. For a picture of each slide, give --maps.")
    place, was_stopped = PLACE if run.slides else (), False
    counts: Counter[bool] = Counter()

    def rows() -> Iterator[list[object]]:
        nonlocal was_stopped
        try:
            for each in run.predictions(partial(_explain, predictor, explain) if explain else None):
                chances = np.array(list(each.probabilities.values()))
                _, confidence, *values = verdict(chances, predictor.classes)
                counts[each.unfamiliar] += 1
                first = [each.tile, each.predicted, confidence, each.unfamiliar]
                yield [*first, *values, *(getattr(each, name) for name in place)]
        except KeyboardInterrupt:  # Slides take long, so those that are finished are kept.
            if not (was_stopped := bool(place and counts)):
                raise
        report_skipped(predictor, bool(counts))

    header = ["tile", "predicted", "confidence", "unfamiliar"]
    write_table(out, [*header, *probability_columns(predictor.classes), *place], rows())
    say(f"Wrote {counts.total()} predictions to {out}; {counts[True]} tiles are unfamiliar.")
    if predictor.saved.card["synthetic"]:
        say("This model was trained on synthetic demo tiles.")
    if was_stopped:
        raise KeyboardInterrupt
    run.refuse_bad_slides()
