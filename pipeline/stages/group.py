"""Find the tiles that show the same field of view, or overlap, from their pixels alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.copies import find_copies, signatures
from histocaps.pipeline.files import replacing, staging_folder
from histocaps.pipeline.sources.tiles import Tile, accepted_tiles
from histocaps.pipeline.stores.anchors import Anchors
from histocaps.pipeline.stores.format import Store
from histocaps.pipeline.stores.mapping import Transform, map_tiles
from histocaps.pipeline.tables import write_table
from histocaps.pipeline.workers import worker_count


def _anchors(recipe: Anchors, tiles: list[Tile]) -> list[NDArray[Any]]:
    with staging_folder("group"):
        transform, keys = Transform.of(recipe.stage(), recipe), [tile.key for tile in tiles]
        index = map_tiles("group", tiles, transform).refuse_failures()
        found = recipe.unpadded(transform.cache.take([index[key] for key in keys]))
        transform.cache.trim(index, keys)
    return found


def run(recipe: Anchors, *, source: str) -> None:
    store = Store(paths.store_path("raw"))
    say("Looking for copies, and for tiles that overlap.")
    anchors = _anchors(recipe, accepted_tiles(source))
    rows = np.concatenate([signatures(block) for block in store.blocks()])
    fields = find_copies(rows, worker_count(), anchors)
    write_table(paths.COPIES, ("tile", "field"), zip(store.tiles, fields.tolist(), strict=True))
    with replacing(paths.SIGNATURES) as partial_file:
        np.save(partial_file, rows)
    say(f"The {len(rows)} readable files show {fields.max() + 1} separate fields of view.")
