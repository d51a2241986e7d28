"""Find the tiles that show the same field of view, from their pixels alone."""

import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.copies import find_copies, signatures
from histocaps.pipeline.files import replacing
from histocaps.pipeline.process import dedicate_to_tiles
from histocaps.pipeline.stores.format import Store
from histocaps.pipeline.tables import write_table
from histocaps.pipeline.workers import worker_count


def run() -> None:
    dedicate_to_tiles()
    store = Store(paths.store_path("raw"))
    say(f"Looking for copies among {len(store.tiles)} tiles.")
    rows = np.concatenate([signatures(block) for block in store.blocks()])
    fields = find_copies(rows, worker_count())
    write_table(paths.COPIES, ("tile", "field"), zip(store.tiles, fields.tolist(), strict=True))
    with replacing(paths.SIGNATURES) as partial:
        np.save(partial, rows)
    say(f"They show {fields.max() + 1} different fields of view.")
