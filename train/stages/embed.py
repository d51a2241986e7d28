"""Build a network's store, and the same for restained copies of a sample of the tiles."""

import math
import shutil
from functools import partial

import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.files import fingerprint, write_json
from histocaps.pipeline.sources.tiles import Tile, accepted_tiles
from histocaps.pipeline.stages import store
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.stores.builder import build
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.transforms.arrays import Bytes

MOST_TILES = 1500
FEWEST_COPIES, MOST_COPIES_EACH = 500, 4
STAIN, JITTER = 0.25, 0.1  # As the backbone trains with.


def _read_restained(tile: Tile, seed: str) -> Bytes:
    from histocaps.train.augment import Augmentation

    change = Augmentation(stain=STAIN, jitter=JITTER)
    changed = change.apply(
        tile.read()[None], change.draw(np.random.default_rng(int(seed, 16)), (1,))
    )
    return np.asarray(np.rint(np.asarray(changed)[0]).clip(0, 255), np.uint8)


def _restained(tiles: list[Tile]) -> list[Tile]:
    """Named NUMBER/TILE. The sample and its stains follow from the content, and serve any split."""
    chosen = {tile.name for tile in sorted(tiles, key=lambda tile: tile.key)[:MOST_TILES]}
    copies = min(math.ceil(FEWEST_COPIES / len(chosen)), MOST_COPIES_EACH)
    code = fingerprint(stamp(__name__))  # It is part of a restained tile's content.
    return [
        Tile(f"{copy}/{tile.name}", partial(_read_restained, tile, seed), fingerprint(seed, code))
        for tile in tiles
        if tile.name in chosen
        for copy in range(copies)
        for seed in [fingerprint(tile.key, copy)]
    ]


def run(recipe: StoreRecipe, *, source: str) -> None:
    recipe = recipe.started() if recipe.is_wanted else recipe  # Once, for both stores.
    store.run(recipe, source=source)
    shutil.rmtree(paths.RESTAINED, ignore_errors=True)
    tiles = _restained(accepted_tiles(source)) if recipe.is_wanted else []
    if tiles:
        build("restained", recipe, tiles, paths.RESTAINED)
    write_json(
        paths.RESTAINED / "sample.json", {"copies": len(tiles), "stain": STAIN, "jitter": JITTER}
    )
