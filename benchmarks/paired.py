"""Compares runs on the same test tiles, which tells more than their separate intervals do."""

from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.tables import read_rows
from histocaps.train.evaluation.intervals import mean_interval

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def hits(path: Path, tiles: list[str], subset: str) -> NDArray[np.int_]:
    """1 for each of `tiles` that a `predictions.csv` has right."""
    rows = [
        row for row in read_rows(path, "tile", "subset", "label", "predicted") if row[1] == subset
    ]
    if [row[0] for row in rows] != tiles:
        raise InputError(f"{path} is from another split than {paths.SPLIT}.")
    return np.array([label == predicted for *_, label, predicted in rows], int)


@click.command()
@click.argument("base", type=FILE)
@click.argument("others", type=FILE, nargs=-1, required=True)
@click.option("--subset", type=click.Choice(["val", "test"]), default="test", show_default=True)
def main(base: Path, others: tuple[Path, ...], subset: str) -> None:
    """Print each predictions.csv's accuracy less that of BASE, with a 95% interval over groups."""
    try:
        rows = [
            row for row in read_rows(paths.SPLIT, "tile", "group", "subset") if row[2] == subset
        ]
        tiles, groups = [row[0] for row in rows], np.array([row[1] for row in rows])
        for other in others:
            gains = 100 * (hits(other, tiles, subset) - hits(base, tiles, subset))
            low, high = mean_interval(gains, groups)
            click.echo(f"{other}: {gains.mean():+.1f} points ({low:+.1f} to {high:+.1f})")
    except InputError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
