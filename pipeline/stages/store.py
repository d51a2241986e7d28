"""Build the stores of one declaration, from the tiles that the `raw` stage accepted."""

from histocaps.pipeline import paths
from histocaps.pipeline.sources.tiles import accepted_tiles
from histocaps.pipeline.stores.builder import build
from histocaps.pipeline.stores.check import write_check
from histocaps.pipeline.stores.recipe import StoreRecipe


def run(recipe: StoreRecipe, *, source: str) -> None:
    build(recipe.stage(), recipe, accepted_tiles(source), paths.STORES)
    write_check(recipe)
