"""`histocaps evaluate`: scores a saved model on another labelled cohort."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.console import progress, say
from histocaps.pipeline.copies import find_copies, signatures
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import checksum, numeric_fingerprint
from histocaps.pipeline.labels.account import as_text, give_account
from histocaps.pipeline.labels.reading import Label, label_tiles
from histocaps.pipeline.params import Labelling
from histocaps.pipeline.sources.containers import open_source
from histocaps.pipeline.sources.inventory import take_inventory
from histocaps.pipeline.sources.scale import bits_in_use
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.split import claims
from histocaps.pipeline.split.groups import join
from histocaps.pipeline.stages.scan import readable_by_class
from histocaps.pipeline.stages.shifts import shifted_tiles
from histocaps.pipeline.tables import write_table
from histocaps.pipeline.workers import worker_count
from histocaps.predict import report_skipped
from histocaps.predictor import Predictor, source_tile
from histocaps.train.evaluation.results import Predictions, write_results
from histocaps.train.report.model_section import model_section
from histocaps.train.report.page import write_page

COPIES = "training_copies.csv"  # Also marks a folder as one that may be written again.


def _renamed(labels: list[Label], names: Mapping[str, str], classes: list[str]) -> list[Label]:
    present = {each.label for each in labels}
    if unused := sorted(set(names) - present):
        raise InputError(f"--map names {unused}, but the cohort's classes are {sorted(present)}.")
    if unknown := sorted({names.get(name, name) for name in present} - {*classes, ""}):
        raise InputError(
            f"the model does not know these classes:{listing(unknown)}\nIt knows {classes}. "
            "Rename one with --map THEIRS=OURS, or leave it out with --map THEIRS=."
        )
    renamed = (each._replace(label=names.get(each.label, each.label)) for each in labels)
    if kept := [each for each in renamed if each.label]:
        return kept
    raise InputError("--map leaves out every class.")


def _find_seen(
    new: NDArray[Any], trained: NDArray[Any] | None
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Each new tile's field of view, and whether the model has seen that field."""
    if trained is None:
        return find_copies(new, worker_count()), None
    fields = find_copies(np.concatenate([trained, new]), worker_count())
    return fields[len(trained) :], np.isin(fields[len(trained) :], fields[: len(trained)])


def _copies_summary(seen: NDArray[np.bool_] | None, correct: NDArray[np.bool_]) -> dict[str, Any]:
    if seen is None:
        how = "Copies of the training data were not counted: the model has no signatures.npy."
        return {"how": how, "kept_apart": "not known", "leak": None}
    how = f"{seen.sum()} of this cohort's {len(seen)} tiles copy the model's train or val data."
    if seen.any() and not seen.all():
        how += f" Accuracy on the others is {correct[~seen].mean():.1%}."
    return {
        "how": how,
        "kept_apart": "nothing" if seen.any() else "fields of view",
        "leak": float(seen.mean()),
        "copies": int(seen.sum()),
    }


def _predict_shifted(predictor: Predictor, tiles: list[Tile]) -> dict[str, int]:
    shifted, found = shifted_tiles(tiles, (predictor.height, predictor.width)), {}
    with progress("stain shifts", len(shifted)) as bar:
        for block, tensors in predictor.tensors(shifted):
            for each in predictor.classify(block, tensors):
                found[each.tile] = predictor.classes.index(each.predicted)
            bar.update(len(block))
    return found


def evaluate_cohort(
    predictor: Predictor,
    path: Path,
    settings: Labelling,
    pattern: str | None,
    names: Mapping[str, str],
    out: Path,
    shifts: bool,
) -> None:
    if out.exists() and any(out.iterdir()) and not (out / COPIES).exists():
        raise InputError(f"{out} holds other files. Give a new folder in --out.")
    source, table = open_source(path), Path(settings.labels) if settings.labels else None
    files, left_out, others = take_inventory(
        source, settings.exclude, has_table=bool(table), skip=predictor.skip, memory=None
    )
    reading = label_tiles([file.tile for file in files], list(left_out), settings, pattern, table)
    by_tile = {each.tile: each for each in _renamed(reading.labels, names, predictor.classes)}
    bits = bits_in_use(readable_by_class(files, list(by_tile.values())), predictor.bits)
    say(as_text(give_account(reading, left_out | reading.unlabelled, others)))

    loaders = {tile: source_tile(source, tile, tile, bits) for tile in by_tile}
    tiles, blocks, marks = [], [], []
    with progress("evaluate", len(loaders)) as bar:
        for block, tensors in predictor.tensors(loaders.values()):
            tiles += [tile.name for tile in block]
            blocks.append(predictor.saved.probabilities(predictor.inputs(tensors)))
            marks.append(signatures(tensors["raw"]))
            bar.update(len(block))
    report_skipped(predictor, len(loaders))

    fields, seen = _find_seen(np.concatenate(marks), predictor.saved.signatures())
    named = [by_tile[tile].group for tile in tiles]
    found = Predictions(
        tiles,
        np.array([predictor.classes.index(by_tile[tile].label) for tile in tiles]),
        np.full(len(tiles), "test"),
        np.array(join(fields.tolist(), named)),
        np.concatenate(blocks),
        {tile: patient for tile in tiles if (patient := by_tile[tile].patient)},
        _predict_shifted(predictor, [loaders[tile] for tile in tiles]) if shifts else {},
    )
    content = [checksum(each.tobytes()) for each in marks]
    split = _copies_summary(seen, found.probabilities.argmax(axis=1) == found.labels) | {
        "groups": claims.meaning_of_groups([each.source for each in reading.groupings]),
        "searched": claims.SEARCHED,
        "unknown": "The model's own patients and slides were not compared with this cohort's.",
        "cautions": [],
        "group_leak": 0,
        "synthetic": False,
        "fingerprint": numeric_fingerprint(content, tiles, found.labels.tolist()),
    }
    copies = [] if seen is None else [[tiles[row]] for row in np.flatnonzero(seen)]
    write_table(out / COPIES, ["tile"], copies)
    result = write_results(out, found, predictor.saved.card, split)
    name = predictor.saved.folder.resolve().name
    section = model_section(name, out, lambda tile: loaders[tile].read())
    write_page(out / "index.html", split, [section], None)
    say(f"{name}: {result}\n{split['how']}\nWrote {out / 'index.html'}.")
