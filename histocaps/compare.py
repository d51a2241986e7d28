"""`histocaps compare`: two models, experiments or prediction files, paired by group."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError, listing, printable
from histocaps.pipeline.files import read_json
from histocaps.pipeline.labels.sheet import read_sheet
from histocaps.pipeline.split.groups import join
from histocaps.train.evaluation.comparison import (
    NAMES,
    compare,
    groups_text,
    limits,
    p_text,
    verdict,
)
from histocaps.train.evaluation.predictions import Predictions

Columns = dict[str, list[str]]

FILES = {"test": "predictions.csv", "val": "predictions.csv", "cv": "cv_predictions.csv"}


class Side(NamedTuple):
    name: str
    path: Path  # A file of predictions, or a folder of results.


def _read(path: Path, *needed: str) -> Columns:
    """Also as a spreadsheet has saved it again."""

    def is_header(cells: list[str]) -> bool:
        return set(needed) <= {each.lower() for each in cells}

    try:
        columns = read_sheet(path, is_header, lambda _: False).columns
    except InputError as error:
        raise InputError(f"{path} is no table with the columns {', '.join(needed)}.") from error
    return {name if name.startswith("p_") else name.lower(): each for name, each in columns.items()}


def _groups(file: Path, columns: Columns, given: str | None) -> dict[str, str]:
    if given == "none":
        return {tile: tile for tile in columns["tile"]}
    if "group" in columns and not given:
        return dict(zip(columns["tile"], columns["group"], strict=True))
    # Beside a cohort's results, above a model's, or in this workspace.
    near = (
        file.with_name("groups.csv"),
        file.resolve().parent.parent.parent / paths.SPLIT.name,
        paths.SPLIT,
    )
    for path in filter(Path.is_file, [Path(given)] if given else near):
        table = _read(path, "tile", "group")
        if (found := dict(zip(table["tile"], table["group"], strict=True))).keys() >= set(
            columns["tile"]
        ):
            return found
    raise InputError(
        f"the groups of the tiles in {file} are not known. Give its split.csv, or another table of "
        "tile and group, in --groups. If the tiles are independent, give --groups none."
    )


def _load(side: Side, subset: str, groups: str | None) -> Predictions:
    file = side.path / FILES[subset] if side.path.is_dir() else side.path
    columns = _read(file, "tile", "label")
    if "repeat" not in columns:
        columns.setdefault("subset", [subset] * len(columns["tile"]))
    for name in [each for each in columns if each.startswith("p_")]:
        columns[name] = [each.replace(",", ".") for each in columns[name]]
    if "" in columns["label"]:
        raise InputError(
            f"{file} has a row with no label: {columns['tile'][columns['label'].index('')]!r}."
        )
    if unknown := sorted({f"p_{label}" for label in columns["label"]} - set(columns)):
        raise InputError(f"{file} lacks these columns of probabilities:{listing(unknown)}")
    try:
        found = Predictions.from_columns(columns, _groups(file, columns, groups))
        if not ((found.probabilities >= 0) & (found.probabilities <= 1)).all():
            raise ValueError("one is not from 0 to 1")
    except ValueError as error:
        raise InputError(f"{file} has probabilities that cannot be read ({error}).") from error
    if "repeat" not in columns:
        found = found.where(np.char.lower(found.subsets.astype(str)) == subset)
    if not len(found.tiles):
        raise InputError(f"{side.name} has no {subset} predictions. Choose others with --subset.")
    if len(set(zip(found.tiles, found.subsets, strict=True))) < len(found.tiles):
        raise InputError(f"{file} lists a tile twice.")
    return found


def _paired(first: Predictions, second: Predictions) -> tuple[Predictions, Predictions]:
    """Both with the groups that keep together whatever either's do."""
    labels = [
        dict(zip(each.tiles, np.array(each.classes)[each.labels], strict=True))
        for each in (first, second)
    ]
    if differing := sorted({tile for tile, _ in labels[0].items() ^ labels[1].items()}):
        raise InputError(
            f"the two were not scored on the same tiles and labels, so they cannot be paired. "
            f"{len(differing)} differ (split.keep holds a split still):{listing(differing, 3)}"
        )
    tiles = sorted(labels[0])
    own = (dict(zip(each.tiles, each.groups.tolist(), strict=True)) for each in (first, second))
    joined = dict(zip(tiles, join(*([each[tile] for tile in tiles] for each in own)), strict=True))
    first, second = (
        each._replace(groups=np.array([joined[tile] for tile in each.tiles]))
        for each in (first, second)
    )
    return first, second


def _headline(side: Side) -> str:
    if side.path.is_dir():
        return str(read_json(side.path / "metrics.json")["data"].get("headline", "test"))
    return "cv" if "repeat" in _read(side.path, "tile", "label") else "test"


def _table(sides: tuple[Side, Side], subset: str | None, groups: str | None) -> Iterator[str]:
    subset = subset or ("cv" if {"cv"} == set(map(_headline, sides)) else "test")
    first, second = _paired(*(_load(side, subset, groups) for side in sides))
    names, count = (printable(sides[0].name), printable(sides[1].name)), len(set(first.groups))
    differences = compare(first.estimates(), second.estimates())
    tiles = f"{len(set(first.tiles))} {subset} tiles"
    yield f"A is {names[0]} and B is {names[1]}, on {tiles} in {groups_text(count)}."
    yield f"{'':<18}{'A':>7}{'B':>7}   A - B in points (95% interval)"
    for metric, each in differences.items():
        values = f"{NAMES[metric]:<18}{each['first']:>7.1%}{each['second']:>7.1%}"
        yield f"{values}   {100 * each['difference']:+.1f} ({limits(each)}), {p_text(each['p'])}"
    yield verdict(names, differences["accuracy"], count)


def _results_in(data: Path) -> dict[str, Path]:
    return {
        each.parent.name: each.parent for each in sorted(data.glob("reports/*/predictions.csv"))
    }


def _fetch(revision: str, target: Path) -> dict[str, Path]:
    """Copy an experiment's or a commit's results out of git and DVC's cache."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    try:
        files = DVCFileSystem(rev=revision)
        found = [
            name
            for each in {*FILES.values(), "metrics.json"}
            for name in files.glob(f"/{paths.REPORTS.as_posix()}/*/{each}")
        ]
        for name in (f"/{paths.SPLIT.as_posix()}", *found):
            (path := target / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.read_bytes(name))
    except (DvcException, OSError) as error:
        models = ", ".join(_results_in(paths.DATA)) or "none here"
        raise InputError(
            f"{revision!r} is no file, no model ({models}), and no experiment whose results "
            f"are at hand: {error}"
        ) from error
    return _results_in(target / paths.DATA)


@contextmanager
def _resolved(argument: str) -> Iterator[Side | dict[str, Path]]:
    """One side, or else the results of each model of an experiment."""
    here = _results_in(paths.DATA)
    if argument in here:
        yield Side(argument, here[argument])
    elif Path(argument).is_file() or (Path(argument) / FILES["test"]).is_file():
        yield Side(argument, Path(argument))
    else:
        revision, _, model = argument.partition(":")
        with tempfile.TemporaryDirectory() as folder:
            models = here if revision == "workspace" else _fetch(revision, Path(folder))
            if model and model not in models:
                raise InputError(f"{revision} has no model {model!r}; it has {', '.join(models)}.")
            yield Side(argument, models[model]) if model else models


def compare_runs(arguments: tuple[str, str], subset: str | None, groups: str | None) -> str:
    """Experiments are compared model by model, or on the one model that each has."""
    with _resolved(arguments[0]) as one, _resolved(arguments[1]) as other:
        first, second = (
            {each.name: each}
            if isinstance(each, Side)
            else {model: Side(f"{argument}:{model}", path) for model, path in each.items()}
            for argument, each in zip(arguments, (one, other), strict=True)
        )
        pairs = [(first[model], second[model]) for model in first if model in second]
        if len(first) == len(second) == 1:
            pairs = list(zip(first.values(), second.values(), strict=True))
        if not pairs:
            raise InputError(
                "they have no model in common. Name one for each, as EXPERIMENT:MODEL."
            )
        return "\n\n".join("\n".join(_table(pair, subset, groups)) for pair in pairs)
