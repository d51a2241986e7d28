"""The `histocaps` command. Each subcommand imports what it needs, so that `--help` is quick."""

import atexit
import gc
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from histocaps import __version__
from histocaps.pipeline import paths
from histocaps.pipeline.console import Commands, say
from histocaps.pipeline.errors import InputError

PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
WHOLE_COHORT = {"split_column": None, "test_set": "none"}  # All of it is scored.


@click.group(cls=Commands)
@click.version_option(__version__, prog_name="histocaps")
def main() -> None:
    """Classify histopathology tiles. For research, not diagnosis."""


def _run_stage(stages: dict[str, Any], kind: str, item: str | None) -> None:
    name = f"{kind}@{item}" if item else kind
    if name not in stages:
        raise InputError(f"there is no stage {name} here; params.yaml gives {', '.join(stages)}.")
    stages[name].run()


@main.command()
@click.argument("stage")
@click.argument("item", required=False)
def pipeline(stage: str, item: str | None) -> None:
    """Run one preprocessing stage of dvc.yaml, or `all` of them, without DVC.

    STAGE is scan, raw, enhance, features, embed, embed_shifts, group or split; or shifts, with a
    store's stage as ITEM.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask's workers fill the cores.
    from histocaps.params import load_params
    from histocaps.scan import scan
    from histocaps.stages import pipeline_stages

    params = load_params()
    stages = pipeline_stages(params)
    if stage not in ("scan", "all"):
        _run_stage(stages, stage, item)
        return
    scan(params)
    if stage == "all":
        for each in stages.values():
            each.run()


@main.command()
@click.argument("stage", type=click.Choice(["inputs", "fit", "evaluate", "cv", "report"]))
@click.argument("model", required=False)
def train(stage: str, model: str | None) -> None:
    """Run one training stage of dvc.yaml without DVC. fit, evaluate and cv take a MODEL."""
    from histocaps.params import load_params
    from histocaps.stages import train_stages

    _run_stage(train_stages(load_params()), "train" if stage == "fit" else stage, model)


@main.command()
@click.argument("folder", type=FOLDER)
@click.option("--source", type=PATH, help="Tiles or slides; without it, the demo.")
@click.option("--labels", type=PATH, help="A table of labels; without it, folders are classes.")
@click.option(
    "--model", "models", multiple=True, help="In place of capsnet and cnn. May be repeated."
)
def init(folder: Path, models: tuple[str, ...], **options: Path | None) -> None:
    """Make FOLDER a git and DVC workspace, ready for `dvc repro`."""
    from histocaps.workspace import create_workspace

    given = {name: path.expanduser() for name, path in options.items() if path}
    for name, path in given.items():
        if not path.exists():
            raise InputError(f"--{name} {path} does not exist.")
    create_workspace(folder, given, models)


@main.command()
def upgrade() -> None:
    """Bring this workspace's dvc.yaml and params.yaml up to the installed release."""
    from histocaps.workspace import upgrade_workspace

    upgrade_workspace(Path())


@main.command()
@click.argument("store", required=False)
@click.option("--tile", "tiles", multiple=True, help="Draw this tile. May be repeated.")
@click.option("--sample", type=click.IntRange(1), help="Draw this many tiles, chosen at random.")
@click.option("--out", type=FILE, help="The PNG file to draw in.")
def inspect(
    store: str | None, tiles: tuple[str, ...], sample: int | None, out: Path | None
) -> None:
    """Describe and check STORE (raw, enhanced, fft, dwt, embedding or a path), or all of them."""
    from histocaps.inspection import draw, find_stores, summarise_store

    if bool(out) != bool(tiles or sample):
        raise click.UsageError("to draw, give --out together with --tile or --sample.")
    found = find_stores(store)
    if out:
        draw(found[0].parent, tiles, sample, out)
        say(f"Wrote {out}.")
    else:
        for path in found:
            click.echo(summarise_store(path))


def _open_model(model: Path, on_error: str, **options: Any) -> Any:
    from histocaps.pipeline.process import dedicate_to_tiles
    from histocaps.predictor import Predictor

    dedicate_to_tiles()
    return Predictor(model, skip=on_error == "skip", **options)


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--slide-mpp", type=float, help="The slides' true microns per pixel."),
        click.option("--tile-um", type=float, help="A tile's width on a slide, in microns."),
        click.option("--bits", type=click.IntRange(8, 16), help="How many bits 16-bit files use."),
        click.option("--any-size", is_flag=True, help="Accept any size of tile, or coarse slide."),
        click.option(
            "--on-error",
            type=click.Choice(["fail", "skip"]),
            default="fail",
            show_default=True,
            help="What to do with files that cannot be used.",
        ),
        click.option("--model", type=PATH, required=True, help="Such as data/models/capsnet."),
    ):
        command = option(command)
    return command


@main.command()
@click.argument("tiles", metavar="PATH...", nargs=-1, required=True, type=EXISTING)
@model_options
@click.option("--out", type=FILE, default="predictions.csv", show_default=True)
@click.option("--explain", type=FOLDER, help="Write a heat map for each tile in this folder.")
@click.option("--maps", type=FOLDER, help="Write each slide's map and GeoJSON in this folder.")
def predict(
    tiles: tuple[Path, ...], out: Path, explain: Path | None, maps: Path | None, **options: Any
) -> None:
    """Classify unlabelled tiles or whole slides: files, folders, or zips of tiles."""
    from histocaps.predict import predict

    predict(_open_model(**options), tiles, out, explain, maps)


@main.command()
@click.argument("tiles", metavar="PATH...", nargs=-1, required=True, type=EXISTING)
@model_options
@click.option("--out", type=FOLDER, default="embeddings.zarr", show_default=True)
def embed(tiles: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Write a model's features of files, folders or zips to a Zarr store."""
    from histocaps.embed import embed

    embed(_open_model(**options), tiles, out)


@main.command()
@click.option("--model", type=PATH, required=True, help="A probe's or a backbone's folder.")
@click.option("--out", type=FILE, default="model.onnx", show_default=True)
def export(model: Path, out: Path) -> None:
    """Write a model as ONNX: uint8 RGB tiles in, calibrated probabilities out."""
    from histocaps.export import export

    export(model, out)


@main.command()
@click.argument("source", type=EXISTING)
@model_options
@click.option("--out", type=FOLDER, help="[default: data/evaluations/MODEL-SOURCE]")
@click.option("--map", "renames", multiple=True, metavar="THEIRS=OURS", help="Rename a class.")
@click.option("--labels", help="A table of tile, label and optionally group.")
@click.option("--tile-column", help="The table's column of file names.")
@click.option("--label-column", help="The table's column of classes.")
@click.option("--group-column", help="The table's column of patients or slides.")
@click.option("--ignore-columns", multiple=True, help="A column to pass over. May be repeated.")
@click.option("--exclude", multiple=True, help="A glob of files to leave out. May be repeated.")
@click.option("--label-level", type=int, help="Which folder is the class: 1 is the top one.")
@click.option("--group-level", default="auto", help="Which folder is the patient, or none.")
@click.option(
    "--group-pattern", help="A regular expression that takes the patient from a path, or none."
)
@click.option("--annotations", type=bool, help="Whether slides take their classes from those.")
@click.option("--tiles-per-slide", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--shifts", is_flag=True, help="Also score six stain and brightness shifts.")
def evaluate(
    source: Path,
    model: Path,
    any_size: bool,
    tile_um: float | None,
    slide_mpp: float | None,
    tiles_per_slide: int,
    out: Path | None,
    renames: tuple[str, ...],
    group_pattern: str | None,
    shifts: bool,
    **labelling: Any,
) -> None:
    """Score a trained model on SOURCE, other labelled tiles or slides."""
    from histocaps.cohort import evaluate_cohort
    from histocaps.pipeline.params import Labelling, Naming
    from histocaps.pipeline.questions import Question, as_options

    if not all("=" in each for each in renames):
        raise click.UsageError("--map takes THEIRS=OURS, or THEIRS= to leave a class out.")
    if re.fullmatch(r"-?\d+", labelling["group_level"]):
        labelling["group_level"] = int(labelling["group_level"])
    labelling |= {key: list(labelling[key]) for key in ("exclude", "ignore_columns")}
    out = out or paths.DATA / "evaluations" / f"{model.resolve().name}-{source.resolve().stem}"
    try:
        Naming.parse("split", {"group_pattern": group_pattern})
        settings = Labelling.parse("data", labelling | WHOLE_COHORT)
        predictor = _open_model(
            model,
            settings.on_error,
            any_size=any_size,
            bits=settings.bits,
            tile_um=tile_um,
            slide_mpp=slide_mpp,
        )
        names = dict(each.rsplit("=", 1) for each in renames)
        evaluate_cohort(
            predictor, source, settings, group_pattern, names, out, shifts, tiles_per_slide
        )
    except Question as question:
        raise InputError(question.worded("the command", as_options)) from question
    except InputError as error:  # Here the settings are options, and not keys of params.yaml.
        keys = rf"(?<![\w/])(?:data|split)\.({'|'.join(labelling)}|group_pattern)\b"
        message = re.sub(keys, lambda key: "--" + key[1].replace("_", "-"), str(error))
        raise InputError(message) from error


@main.command()
@click.argument("runs", metavar="A B", nargs=2)
@click.option(
    "--subset", type=click.Choice(["test", "val", "cv"]), help="[default: the headline's]"
)
@click.option("--groups", help="A table of tile and group for prediction files, or none.")
def compare(runs: tuple[str, str], subset: str | None, groups: str | None) -> None:
    """Test whether A and B differ, on the same tiles and paired by group.

    Each is a model of this workspace, a DVC experiment or commit (with :MODEL for one of its
    models), `workspace`, a folder of results, or a predictions.csv or cv_predictions.csv.
    """
    from histocaps.compare import compare_runs

    click.echo(compare_runs(runs, subset, groups))


def run() -> None:
    """The command as a process of its own."""
    # Spares a short run the search of the libraries' objects for garbage, on loading and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main(prog_name="histocaps")
