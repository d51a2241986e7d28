"""Find the tiles that show the same field of view, from their pixels alone."""

import numpy as np

from pipeline import paths
from pipeline.console import say
from pipeline.copies import find_copies, signatures
from pipeline.files import replacing
from pipeline.params import Params
from pipeline.stores import Store
from pipeline.tables import write_table
from pipeline.workers import worker_count


def run(params: Params) -> None:
    store = Store(paths.store_path("raw"))
    say(f"Looking for copies among {len(store.tiles)} tiles.")
    rows = np.concatenate([signatures(block) for block in store.blocks()])
    fields = find_copies(rows, worker_count())
    write_table(paths.COPIES, ("tile", "field"), zip(store.tiles, fields.tolist(), strict=True))
    with replacing(paths.SIGNATURES) as partial:
        np.save(partial, rows)
    say(f"They show {fields.max() + 1} different fields of view.")
