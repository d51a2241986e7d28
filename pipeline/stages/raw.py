"""Decode every file into the raw store, and fix which tiles every store holds."""

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.sources.tiles import scanned_tiles
from histocaps.pipeline.stores.builder import building
from histocaps.pipeline.stores.check import write_check
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.tables import read_rows, write_table


def _reasons(problems: dict[str, str], most: int | None) -> str:
    return listing((f"{name}: {why}" for name, why in sorted(problems.items())), most)


def run(recipe: StoreRecipe, on_error: str, *, source: str) -> None:
    files = read_rows(paths.FILES, "tile", "checksum", "problem")
    problems = {name: why for name, _, why in files if why}
    while True:  # Files that fail to decode leave gaps, so a second pass goes without them.
        readable = [(name, key) for name, key, _ in files if name not in problems]
        if not readable:
            raise InputError(f"no file can be read:{_reasons(problems, 20)}")
        with building("raw", recipe, scanned_tiles(source, readable), paths.STORES) as failures:
            problems |= failures
            if problems and on_error == "fail":
                raise InputError(
                    f"{len(problems)} files cannot be read:{_reasons(problems, None)}\n"
                    "Replace or remove them, or set data.on_error=skip to leave them out."
                )
        if not failures:
            break
    write_check(recipe)
    write_table(paths.TILES, ("tile", "checksum"), readable)
    write_table(paths.SKIPPED, ("tile", "reason"), sorted(problems.items()))
    if problems:
        say(f"Skipped {len(problems)} files, listed in {paths.SKIPPED}:{_reasons(problems, 20)}")
