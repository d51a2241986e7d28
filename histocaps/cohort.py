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
from histocaps.pipeline.labels.account import as_text
from histocaps.pipeline.labels.reading import Label
from histocaps.pipeline.params import Cutting, Labelling
from histocaps.pipeline.sources.containers import open_source
from histocaps.pipeline.sources.contents import read_contents, readable_by_class
from histocaps.pipeline.sources.scale import bits_in_use
from histocaps.pipeline.sources.tiles import Tile, slide_tiles
from histocaps.pipeline.split import claims
from histocaps.pipeline.split.groups import join
from histocaps.pipeline.stages.shifts import shifted_tiles
from histocaps.pipeline.tables import write_table
from histocaps.pipeline.workers import worker_count
from histocaps.predict import report_skipped
from histocaps.predictor import Predictor, source_tile
from histocaps.slides import find_slides
from histocaps.train.evaluation.predictions import Predictions
from histocaps.train.evaluation.results import write_results
from histocaps.train.report.model_section import model_section
from histocaps.train.report.page import write_page
from histocaps.train.saved import Card
from histocaps.train.seen import pseudonyms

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


def _shared_patients(labels: list[Label], card: Card) -> NDArray[np.bool_] | None:
    """Whether the model was fitted on each tile's patient or slide, if both sides name them."""
    if not card["patients"] or not any(each.identifiers for each in labels):
        return None
    seen = set(card["patients"])
    return np.array(
        [
            not seen.isdisjoint(pseudonyms(each.identifiers.split(), card["dataset"]))
            for each in labels
        ]
    )


def _leaks(
    labels: list[Label], copied: NDArray[np.bool_] | None, card: Card
) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    """The tiles that the model may have seen, and what can be claimed of the cohort."""
    shared, seen = _shared_patients(labels, card), np.zeros(len(labels), bool)
    how, apart, count = [], [], None
    if copied is None:
        how.append("Copies of the training data were not counted: the model has no signatures.npy.")
    else:
        seen |= copied
        how.append(
            f"{copied.sum()} of this cohort's {len(seen)} tiles copy the model's train or val data."
        )
        apart += [claims.FIELDS] * (not copied.any())
    if shared is None:
        side = "this cohort names" if card["patients"] else "the model records"
        unknown = f"Shared patients cannot be counted, as {side} none."
    else:
        seen |= shared
        count = len(
            {each.group for each, is_shared in zip(labels, shared, strict=True) if is_shared}
        )
        total = len({each.group for each in labels} - {""})
        tiles = f"with {shared.sum()} tiles"
        how.append(f"{count} of its {total} patients or slides, {tiles}, were in that data.")
        apart += ["patients or slides"] * (not seen.any())
        unknown = "Patients are matched by name, so one who has another name here is missed."
    is_known = copied is not None or shared is not None
    return seen, {
        "how": " ".join(how),
        "kept_apart": ", and ".join(apart) or ("nothing" if is_known else "not known"),
        "unknown": unknown,
        "leak": float(seen.mean()) if is_known else None,
        "shared_patients": count,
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
    most_tiles: int,
) -> None:
    if out.exists() and any(out.iterdir()) and not (out / COPIES).exists():
        raise InputError(f"{out} holds other files. Give a new folder in --out.")
    source, shape = open_source(path), (predictor.height, predictor.width)
    mpp = (
        predictor.require_microns()[0] / predictor.width if find_slides(path, None, False) else None
    )
    cutting = Cutting.model_construct(
        mpp=mpp, slide_mpp=predictor.slide_mpp, tiles_per_slide=most_tiles
    )
    contents = read_contents(source, settings, cutting, pattern, shape, None)
    files, reading, _, _, slides = contents
    by_tile = {each.tile: each for each in _renamed(reading.labels, names, predictor.classes)}
    if slides:
        cut = slide_tiles(path, slides.slides, ((tile, "") for tile in by_tile), shape)
        loaders = {tile.name: tile for tile in cut}
    else:
        bits = bits_in_use(readable_by_class(files, list(by_tile.values())), predictor.bits)
        loaders = {tile: source_tile(source, tile, tile, bits) for tile in by_tile}
    say(as_text(contents.account()))

    tiles, blocks, marks = [], [], []
    with progress("evaluate", len(loaders)) as bar:
        for block, tensors in predictor.tensors(loaders.values()):
            tiles += [tile.name for tile in block]
            blocks.append(predictor.saved.probabilities(predictor.inputs(tensors)))
            marks.append(signatures(tensors["raw"]))
            bar.update(len(block))
    report_skipped(predictor, bool(tiles))

    fields, copied = _find_seen(np.concatenate(marks), predictor.saved.signatures())
    labels, card = [by_tile[tile] for tile in tiles], predictor.saved.card
    found = Predictions(
        predictor.classes,
        np.array(tiles, object),
        np.array([predictor.classes.index(each.label) for each in labels]),
        np.concatenate(blocks),
        np.array(join(fields.tolist(), [each.group for each in labels])),
        np.full(len(tiles), "test"),
    )
    seen, split = _leaks(labels, copied, card)
    content = [checksum(each.tobytes()) for each in marks]
    split |= {
        "groups": claims.meaning_of_groups([each.source for each in reading.groupings]),
        "searched": claims.SEARCHED,
        "cautions": [],
        "group_leak": 0,
        "synthetic": False,
        "fingerprint": numeric_fingerprint(content, tiles, found.labels.tolist()),
    }
    write_table(
        out / COPIES, ["tile"], [] if copied is None else ([each] for each in found.tiles[copied])
    )
    write_table(out / "groups.csv", ["tile", "group"], zip(tiles, found.groups, strict=True))
    result = write_results(
        out,
        found,
        card,
        split,
        patients={each.tile: each.patient for each in labels if each.patient},
        shifted=_predict_shifted(predictor, [loaders[tile] for tile in tiles]) if shifts else {},
        further={"unseen": found.where(~seen)} if seen.any() else {},
        is_cohort=True,
    )
    name = predictor.saved.folder.resolve().name
    section = model_section(name, out, lambda tile: loaders[tile].read())
    write_page(out, split, [section], [], None)
    say(f"{name}: {result}\n{split['how']} {split['unknown']}\nWrote {out / 'index.html'}.")
