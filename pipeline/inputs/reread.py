"""Reads tiles again after the scan, refusing any that has changed since."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pipeline import paths
from pipeline.errors import InputError, printable
from pipeline.files import checksum
from pipeline.inputs.images import decode
from pipeline.inputs.locate import locate
from pipeline.inputs.source import Source, TileError, read
from pipeline.tables import read_rows


def read_unchanged(source: Source, name: str, expected: str) -> bytes:
    try:
        content = read(source, name)
    except TileError as error:
        raise InputError(
            f"{printable(name)} was scanned but is now unreadable: {error}."
        ) from error
    if checksum(content) != expected:
        raise InputError(f"{printable(name)} changed after the scan. Run `dvc repro` again.")
    return content


def tile_reader(source: str) -> Callable[[str], NDArray[np.uint8]]:
    """A function from the name of a tile in the stores to its pixels in `data.source`."""
    found, checksums = locate(source), dict(read_rows(paths.TILES))
    return lambda name: decode(read_unchanged(found, name, checksums[name]))
