"""Decode every file into the raw store, and fix which tiles every store holds."""

import math
from collections.abc import Sequence
from contextlib import suppress

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import read_json, staging_folder
from histocaps.pipeline.sources.tiles import Tile, scanned_tiles
from histocaps.pipeline.stores.builder import store_attributes, write_stores
from histocaps.pipeline.stores.check import write_check
from histocaps.pipeline.stores.format import Store
from histocaps.pipeline.stores.mapping import Transform, map_tiles
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.tables import read_rows, write_table

MOST_SHARED_PIXELS = 4_000_000  # Larger tiles would need the memory of all transforms at once.


def _is_built(recipe: StoreRecipe, tiles: list[Tile]) -> bool:
    with suppress(InputError):
        wanted = store_attributes(recipe, tiles).items()
        return all(
            wanted <= Store(paths.store_path(each)).attributes.items() for each in recipe.stores
        )
    return False


def _due(later: Sequence[StoreRecipe], tiles: list[Tile]) -> list[Transform]:
    """The transforms of the later stages, if any of their stores is to be built too."""
    if math.prod(read_json(paths.PIXELS)["size"]) > MOST_SHARED_PIXELS:
        return []
    due = [each for each in later if not each.stores or not _is_built(each, tiles)]
    if not any(each.stores for each in due):
        return []
    return [Transform.of(each.stage(), each) for each in due]


def _reasons(problems: dict[str, str], most: int | None) -> str:
    return listing((f"{name}: {why}" for name, why in sorted(problems.items())), most)


def run(recipe: StoreRecipe, on_error: str, *, source: str, later: Sequence[StoreRecipe]) -> None:
    """While a tile is decoded, its rows for the `later` stages go into their caches."""
    files = read_rows(paths.FILES, "tile", "checksum", "problem")
    tiles = scanned_tiles(source, [(name, key) for name, key, why in files if not why])
    with staging_folder("raw") as staging:
        transform = Transform.of("raw", recipe)
        index, failures = map_tiles("raw", tiles, transform, _due(later, tiles))
        problems = {name: why for name, _, why in files if why} | failures
        if not (tiles := [tile for tile in tiles if tile.name not in failures]):
            raise InputError(f"no file can be read:{_reasons(problems, 20)}")
        if problems and on_error == "fail":
            raise InputError(
                f"{len(problems)} files cannot be read:{_reasons(problems, None)}\n"
                "Replace or remove them, or set data.on_error=skip to leave them out."
            )
        write_stores(transform, index, tiles, staging, paths.STORES)
    write_check(recipe)
    write_table(paths.TILES, ("tile", "checksum"), ((tile.name, tile.key) for tile in tiles))
    write_table(paths.SKIPPED, ("tile", "reason"), sorted(problems.items()))
    if problems:
        say(f"Skipped {len(problems)} files, listed in {paths.SKIPPED}:{_reasons(problems, 20)}")
