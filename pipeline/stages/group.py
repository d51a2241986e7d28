"""Find the tiles that show the same field of view, or overlap, from their pixels alone."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import progress, say
from histocaps.pipeline.copies import find_copies, signatures
from histocaps.pipeline.copies.anchors import find_anchors
from histocaps.pipeline.files import read_json, replacing
from histocaps.pipeline.process import dedicate_to_tiles
from histocaps.pipeline.sources.tiles import Tile, accepted_tiles
from histocaps.pipeline.stores.format import Store
from histocaps.pipeline.tables import write_table
from histocaps.pipeline.transforms.resize import resample
from histocaps.pipeline.workers import run_jobs, worker_count

TILES_PER_JOB = 64


def _anchors_of(first: int, tiles: list[Tile], size: tuple[int, int]) -> dict[int, NDArray[Any]]:
    dedicate_to_tiles()
    return {row: find_anchors(resample(tile.read(), size)) for row, tile in enumerate(tiles, first)}


def _all_anchors(tiles: list[Tile]) -> list[NDArray[Any]]:
    """From the source, since a thumbnail has too little detail for them."""
    size, found = tuple(read_json(paths.PIXELS)["size"]), {}
    starts = range(0, len(tiles), TILES_PER_JOB)
    with progress("group", len(tiles)) as bar:

        def finished(anchors: dict[int, NDArray[Any]]) -> None:
            found.update(anchors)
            bar.update(len(anchors))

        run_jobs(
            [partial(_anchors_of, at, tiles[at : at + TILES_PER_JOB], size) for at in starts],
            finished,
        )
    return [found[row] for row in range(len(tiles))]


def run(*, source: str) -> None:
    dedicate_to_tiles()
    store = Store(paths.store_path("raw"))
    say("Looking for copies, and for tiles that overlap.")
    anchors = _all_anchors(accepted_tiles(source))
    rows = np.concatenate([signatures(block) for block in store.blocks()])
    fields = find_copies(rows, worker_count(), anchors)
    write_table(paths.COPIES, ("tile", "field"), zip(store.tiles, fields.tolist(), strict=True))
    with replacing(paths.SIGNATURES) as partial_file:
        np.save(partial_file, rows)
    say(f"The {len(rows)} readable files show {fields.max() + 1} separate fields of view.")
