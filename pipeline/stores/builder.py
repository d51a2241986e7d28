"""Builds stores: the tiles' rows go into a cache, and from there into whole shards."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from histocaps.pipeline import paths
from histocaps.pipeline.files import fingerprint, publish, read_json, staging_folder
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.stores.cache import Index
from histocaps.pipeline.stores.format import by_store, create, seal, shard_tiles, write_shard
from histocaps.pipeline.stores.mapping import Transform, map_tiles
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.workers import run_jobs


def store_attributes(recipe: StoreRecipe, tiles: Sequence[Tile]) -> dict[str, Any]:
    return {
        **recipe.attributes(),
        "parameters": recipe.model_dump(),
        "working_size": read_json(paths.PIXELS)["size"],
        "content": fingerprint([(tile.name, tile.key) for tile in tiles]),
    }


def write_stores(
    transform: Transform, index: Index, tiles: Sequence[Tile], staging: Path, target: Path
) -> None:
    """Write the transform's stores from its cache, and publish them in the folder `target`."""
    recipe, cache, _ = transform
    examples, step = by_store(cache.take([index[tiles[0].key]])), shard_tiles(len(tiles))
    for store, arrays in examples.items():
        names = [tile.name for tile in tiles]
        create(staging / store, names, arrays, recipe.stores[store].dimensions)

    def write(shard: int) -> dict[int, dict[str, dict[str, str]]]:
        rows = by_store(cache.take([index[tile.key] for tile in tiles[shard * step :][:step]]))
        return {shard: {store: write_shard(staging / store, shard, rows[store]) for store in rows}}

    checksums: dict[int, dict[str, dict[str, str]]] = {}
    shards = range(len(tiles[::step]))
    run_jobs([partial(write, shard) for shard in shards], checksums.update, in_this_process=True)
    attributes = store_attributes(recipe, tiles)
    for store in examples:
        seal(staging / store, attributes, [checksums[shard][store] for shard in shards])
        publish(staging / store, paths.store_path(store, target))
    cache.trim(index, [tile.key for tile in tiles])


def build(name: str, recipe: StoreRecipe, tiles: Sequence[Tile], target: Path) -> None:
    """Build stores of tiles that the `raw` stage has read already."""
    with staging_folder(name) as staging:
        transform = Transform.of(name, recipe)
        index = map_tiles(name, tiles, transform).refuse_failures()
        write_stores(transform, index, tiles, staging, target)
