"""Decode every file into the raw store, and fix which tiles every store holds."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.build import building
from pipeline.console import say
from pipeline.errors import InputError, listing
from pipeline.files import read_json
from pipeline.inputs.locate import locate
from pipeline.params import Params
from pipeline.tables import read_table, write_table
from pipeline.transforms.resize import shrink_tile

PARAMETERS = {"size": 50}


def tensors(
    tile: NDArray[np.uint8], parameters: Mapping[str, Any], sizes: Sequence[int] = ()
) -> dict[str, NDArray[Any]]:
    """The thumbnail, and the tile at each further size."""
    further = {f"raw@{size}": shrink_tile(tile, size) for size in sizes}
    return {"raw": shrink_tile(tile, parameters["size"]), **further}


def _describe(problems: dict[str, str], most: int | None) -> str:
    return listing((f"{name}: {why}" for name, why in sorted(problems.items())), most)


def run(params: Params) -> None:
    source = locate(params.data.source)
    transform = partial(tensors, sizes=read_json(paths.RAW_SIZES))
    names, checksums, reasons = read_table(paths.FILES, "tile", "checksum", "problem").values()
    problems = {name: why for name, why in zip(names, reasons, strict=True) if why}
    while True:  # Files that fail to decode leave gaps, so a second pass goes without them.
        tiles = [tile for tile in zip(names, checksums, strict=True) if tile[0] not in problems]
        if not tiles:
            raise InputError(f"no file can be read:{_describe(problems, 20)}")
        with building("raw", transform, PARAMETERS, source, tiles) as failures:
            problems |= failures
            if problems and params.data.on_error == "fail":
                raise InputError(
                    f"{len(problems)} files cannot be read:{_describe(problems, None)}\n"
                    "Replace or remove them, or set data.on_error=skip to leave them out."
                )
        if not failures:
            break
    write_table(paths.TILES, ("tile", "checksum"), tiles)
    write_table(paths.SKIPPED, ("tile", "reason"), sorted(problems.items()))
    if problems:
        say(f"Skipped {len(problems)} files, listed in {paths.SKIPPED}:{_describe(problems, 20)}")
