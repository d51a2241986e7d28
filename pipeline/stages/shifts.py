"""Build one declaration's stores again for a sample of the tiles, under each stain shift."""

import shutil
from functools import lru_cache, partial

from histocaps.pipeline import paths
from histocaps.pipeline.files import fingerprint, read_json, write_json
from histocaps.pipeline.sources.tiles import Tile, accepted_tiles
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.stores.builder import build
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.tables import read_rows
from histocaps.pipeline.transforms.arrays import Bytes
from histocaps.pipeline.transforms.resize import resample
from histocaps.pipeline.transforms.shifts import SHIFTS, change_chroma

MOST_TILES, FEW_TILES = 1000, 250
SEED = 0


@lru_cache(maxsize=2)  # A tile's shifts follow one another, so it is decoded about once.
def _at_size(tile: Tile, size: tuple[int, int]) -> Bytes:
    return resample(tile.read(), size)


def _read_shifted(tile: Tile, size: tuple[int, int], shift: str) -> Bytes:
    return SHIFTS[shift](_at_size(tile, size))


def shifted_tiles(tiles: list[Tile], size: tuple[int, int]) -> list[Tile]:
    """Each tile under each shift in turn, at the working size, named SHIFT/TILE."""
    code = fingerprint(stamp(change_chroma.__module__))  # It is part of a shifted tile's content.
    return [
        Tile(
            f"{shift}/{tile.name}",
            partial(_read_shifted, tile, size, shift),
            fingerprint(tile.key, shift, code),
        )
        for tile in tiles
        for shift in SHIFTS
    ]


def _sample(recipe: StoreRecipe) -> set[str]:
    """Test tiles; or for a network, tiles of any subset, so that no split needs others."""
    if recipe.runs_network:
        draws = {tile: fingerprint(SEED, key) for tile, key in read_rows(paths.TILES)}
        count = min(MOST_TILES, max(len(draws) // 2, FEW_TILES))
    else:
        rows = read_rows(paths.SPLIT, "tile", "subset")
        draws = {tile: fingerprint(SEED, tile) for tile, subset in rows if subset == "test"}
        count = MOST_TILES
    return set(sorted(draws, key=lambda tile: draws[tile])[:count])


def run(recipe: StoreRecipe, wanted: bool, *, source: str) -> None:
    folder, sample = paths.SHIFTED / recipe.stage(), []
    shutil.rmtree(folder, ignore_errors=True)
    if wanted and recipe.is_wanted:
        chosen = _sample(recipe)
        sample = [tile for tile in accepted_tiles(source) if tile.name in chosen]
        tiles = shifted_tiles(sample, tuple(read_json(paths.PIXELS)["size"]))
        build(f"shifts-{recipe.stage()}", recipe, tiles, folder)
    write_json(
        folder / "sample.json", {"shifts": list(SHIFTS), "tiles": [each.name for each in sample]}
    )
