"""`histocaps embed`: a model's features of any tiles, as a store."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint, publish, read_json
from histocaps.pipeline.stores.format import create, seal, shard_tiles, write_shard
from histocaps.predict import report_skipped
from histocaps.predictor import Predictor
from histocaps.runs import Run


def _may_be_replaced(out: Path) -> bool:
    if not out.exists() or not any(out.iterdir()):
        return True
    return (out / "zarr.json").is_file() and "embedded_by" in read_json(out / "zarr.json").get(
        "attributes", {}
    )


def embed(predictor: Predictor, paths: Sequence[Path], out: Path) -> None:
    if out.suffix != ".zarr":
        raise InputError(f"--out is {out}; allowed: a name that ends in .zarr.")
    if not _may_be_replaced(out):
        raise InputError(f"{out} holds something else than embeddings. Give a new name in --out.")
    run, names = Run(predictor, paths, shows_progress=True), []
    out.parent.mkdir(parents=True, exist_ok=True)
    # How many rows there are is known only at the end, so they wait in a file.
    with (
        tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as folder,
        tempfile.TemporaryFile(dir=out.parent) as file,
    ):
        for block, features in run.embeddings():
            names += block
            file.write(features.tobytes())
        report_skipped(predictor, bool(names))
        file.flush()
        rows = np.memmap(file, np.float32, "r").reshape(len(names), -1)
        store, step = Path(folder, out.name), shard_tiles(len(names))
        create(store, names, {"image": rows}, ["feature"])
        shards = [
            write_shard(store, shard, {"image": rows[first : first + step]})
            for shard, first in enumerate(range(0, len(names), step))
        ]
        attributes = {
            "embedded_by": fingerprint(predictor.saved.files),
            "parameters": {"architecture": predictor.saved.recipe.architecture},
            "working_size": predictor.saved.card["working_size"],
        }
        seal(store, attributes, shards)
        publish(store, out)
    say(f"Wrote {rows.shape[1]} features for each of {len(names)} tiles to {out}.")
    run.refuse_bad_slides()
