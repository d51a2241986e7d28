"""The `histocaps` command. Each subcommand imports what it needs, so that `--help` is quick."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pipeline import paths
from pipeline.__main__ import main as pipeline_stages
from pipeline.console import Commands, say
from pipeline.errors import InputError
from train.__main__ import main as train_stages

PATH = click.Path(path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group(cls=Commands)
@click.version_option(package_name="histocaps")
def main() -> None:
    """Classify histopathology tiles. For research, not diagnosis."""


main.add_command(pipeline_stages, "pipeline")
main.add_command(train_stages, "train")


@main.command()
@click.argument("folder", type=FOLDER)
@click.option("--source", type=PATH, help="A folder or zip of tiles; without it, the demo.")
def init(folder: Path, source: Path | None) -> None:
    """Make FOLDER a git and DVC workspace, ready for `dvc repro`."""
    from train.use.workspace import create_workspace

    if source and not (source := source.expanduser()).exists():
        raise InputError(f"--source {source} does not exist.")
    create_workspace(folder, source)


@main.command()
@click.argument("store", required=False)
@click.option("--tile", "tiles", multiple=True, help="Draw this tile. May be repeated.")
@click.option("--sample", type=click.IntRange(1), help="Draw this many tiles, chosen at random.")
@click.option("--out", type=FILE, help="The PNG file to draw in.")
def inspect(
    store: str | None, tiles: tuple[str, ...], sample: int | None, out: Path | None
) -> None:
    """Describe and check STORE (raw, enhanced, fft, dwt or a path), or all four."""
    from pipeline.inspection import describe, draw, find_stores

    if bool(out) != bool(tiles or sample):
        raise click.UsageError("to draw, give --out together with --tile or --sample.")
    found = find_stores(store)
    if out:
        draw(found[0].parent, tiles, sample, out)
        say(f"Wrote {out}.")
    else:
        for path in found:
            click.echo(describe(path))


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--any-size", is_flag=True, help="Accept much smaller or stretched tiles."),
        click.option(
            "--on-error",
            type=click.Choice(["fail", "skip"]),
            default="fail",
            show_default=True,
            help="What to do with tiles that cannot be used.",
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
def predict(
    tiles: tuple[Path, ...],
    model: Path,
    on_error: str,
    any_size: bool,
    out: Path,
    explain: Path | None,
) -> None:
    """Classify unlabelled files, folders or zips."""
    from train.classifier import Classifier
    from train.use import predict

    predict.predict(
        Classifier(model, any_size=any_size, skip=on_error == "skip"), tiles, out, explain
    )


@main.command()
@click.argument("source", type=EXISTING)
@model_options
@click.option("--out", type=FOLDER, help="[default: data/evaluations/MODEL-SOURCE]")
@click.option("--map", "renames", multiple=True, metavar="THEIRS=OURS", help="Rename a class.")
@click.option("--labels", help="A table of tile, label and optionally group.")
@click.option("--tile-column", help="The table's column of file names.")
@click.option("--label-column", help="The table's column of classes.")
@click.option("--group-column", help="The table's column of patients or slides.")
@click.option("--label-level", type=int, help="Which folder is the class: 1 is the top one.")
@click.option("--group-level", default="auto", help="Which folder is the patient, or none.")
@click.option("--group-pattern", help="A regular expression that takes the patient from a path.")
@click.option("--shifts", is_flag=True, help="Also score six stain and brightness shifts.")
def evaluate(
    source: Path,
    model: Path,
    any_size: bool,
    out: Path | None,
    renames: tuple[str, ...],
    group_pattern: str | None,
    shifts: bool,
    **labelling: Any,
) -> None:
    """Score a trained model on SOURCE, another labelled folder or zip."""
    from pipeline.params import PATTERN, Labelling
    from pipeline.rules import NULL, parse
    from train.classifier import Classifier
    from train.use.cohort import evaluate_cohort

    if not all("=" in each for each in renames):
        raise click.UsageError("--map takes THEIRS=OURS, or THEIRS= to leave a class out.")
    if re.fullmatch(r"-?\d+", labelling["group_level"]):
        labelling["group_level"] = int(labelling["group_level"])
    out = out or paths.DATA / "evaluations" / f"{model.resolve().name}-{source.resolve().stem}"
    try:
        (PATTERN | NULL).check("--group-pattern", group_pattern)
        settings = parse(Labelling, "data", labelling)
        classifier = Classifier(model, any_size=any_size, skip=settings.on_error == "skip")
        names = dict(each.rsplit("=", 1) for each in renames)
        evaluate_cohort(classifier, source, settings, group_pattern, names, out, shifts)
    except InputError as error:  # Here the settings are options, and not keys of params.yaml.
        keys = rf"(?<![\w/])(?:data|split)\.({'|'.join(labelling)}|group_pattern)\b"
        message = re.sub(keys, lambda key: "--" + key[1].replace("_", "-"), str(error))
        raise InputError(message) from error


if __name__ == "__main__":
    main()
