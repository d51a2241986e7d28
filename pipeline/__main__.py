"""`python -m pipeline STAGE`: the commands of the preprocessing stages in `dvc.yaml`."""

import atexit
import gc
import os
from importlib import import_module

import click

from pipeline.console import Commands

STAGES = {
    "scan": "List, checksum and label the source's tiles.",
    "raw": "Decode every tile into the raw store.",
    "enhance": "Build the colour-balanced and fused store.",
    "features": "Build the FFT and DWT stores.",
    "group": "Find tiles that show the same field of view.",
    "split": "Assign tiles to train, val and test.",
}


@click.group(cls=Commands)
def main() -> None:
    """Turn the tiles named in params.yaml into stores, groups and a split."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask's threads fill the cores.


def add_command(name: str, summary: str, stages: list[str]) -> None:
    @main.command(name, help=summary)
    def command() -> None:
        from pipeline.params import load_params

        params = load_params()
        for stage in stages:
            import_module(f"pipeline.stages.{stage}").run(params)


for name, summary in STAGES.items():
    add_command(name, summary, [name])
add_command("all", "Run every stage in order, without DVC.", list(STAGES))

if __name__ == "__main__":
    # Spares a short run the search of the libraries' objects for garbage, on loading and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    main()
