"""`python -m benchmarks SOURCE` prints the tables of docs/performance.md."""

import random
from pathlib import Path

import click

from benchmarks import predicting, preprocessing, slides, training, waiting
from histocaps.pipeline.sources.containers import Folder, list_tiles

PARTS = {
    "speed": preprocessing.speed,
    "scale": preprocessing.scale,
    "adding": preprocessing.adding,
    "predicting": predicting.rates,
    "slides": slides.costs,
    "training": lambda files, count: training.steps(),
    "waiting": waiting.waits,
}


@click.command()
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tiles", default=2500, show_default=True, help="Tiles to time, as links.")
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True, help="Run just this part.")
def main(source: Path, tiles: int, only: tuple[str, ...]) -> None:
    """Time histocaps on the tiles in the folder SOURCE. Keep the machine otherwise idle."""
    files = [source / entry.name for entry in list_tiles(Folder(source))[0]]
    random.Random(0).shuffle(files)
    for part in only or PARTS:
        click.echo(f"\n| {part.capitalize()} | Result |\n|---|---|")
        for what, result in PARTS[part](files, tiles):
            click.echo(f"| {what} | {result} |")


if __name__ == "__main__":
    main()
