"""Build one declaration's stores again for a sample of the test tiles, under each stain shift."""

import shutil
from functools import lru_cache, partial

from histocaps.pipeline import paths
from histocaps.pipeline.files import fingerprint, read_json, write_json
from histocaps.pipeline.sources.tiles import Tile, accepted_tiles
from histocaps.pipeline.stores.builder import build
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.tables import read_rows
from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.resize import resample
from histocaps.pipeline.transforms.shifts import SHIFTS

MOST_TILES = 1000
SEED = 0


@lru_cache(maxsize=2)  # A tile's shifts follow one another, so it is decoded about once.
def _at_size(tile: Tile, size: tuple[int, int]) -> Bytes:
    return resample(tile.read(), size)


def _read_shifted(tile: Tile, size: tuple[int, int], shift: str) -> Bytes:
    return SHIFTS[shift](_at_size(tile, size))


def shifted_tiles(tiles: list[Tile], size: tuple[int, int]) -> list[Tile]:
    """Each tile under each shift in turn, at the working size, named SHIFT/TILE."""
    return [
        Tile(f"{shift}/{tile.name}", partial(_read_shifted, tile, size, shift), tile.key)
        for tile in tiles
        for shift in SHIFTS
    ]


def run(recipe: StoreRecipe, wanted: bool, *, source: str) -> None:
    folder, sample = paths.SHIFTED / recipe.stage(), []
    shutil.rmtree(folder, ignore_errors=True)
    if wanted:
        test = [
            tile for tile, subset in read_rows(paths.SPLIT, "tile", "subset") if subset == "test"
        ]
        chosen = set(sorted(test, key=lambda tile: fingerprint(SEED, tile))[:MOST_TILES])
        sample = [tile for tile in accepted_tiles(source) if tile.name in chosen]
        tiles = shifted_tiles(sample, tuple(read_json(paths.PIXELS)["size"]))
        build(f"shifts-{recipe.stage()}", recipe, tiles, folder)
    write_json(
        folder / "sample.json", {"shifts": list(SHIFTS), "tiles": [each.name for each in sample]}
    )
