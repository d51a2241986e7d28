"""Build the stores of one declaration, from the tiles that the `raw` stage accepted."""

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.sources.tiles import accepted_tiles
from histocaps.pipeline.stores.builder import build
from histocaps.pipeline.stores.check import write_check
from histocaps.pipeline.stores.format import write_vacant
from histocaps.pipeline.stores.recipe import StoreRecipe


def run(recipe: StoreRecipe, *, source: str) -> None:
    if recipe.is_wanted:
        build(recipe.stage(), recipe, accepted_tiles(source), paths.STORES)
    else:
        for store in recipe.stores:
            write_vacant(paths.store_path(store))
        say(f"No model uses the {' or '.join(recipe.stores)} store, so it is left empty.")
    write_check(recipe)
