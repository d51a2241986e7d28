"""A slide's tiles as references: their names, their order, and reading one."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.errors import InputError, printable
from histocaps.pipeline.slides.reader import ScannedSlide
from histocaps.pipeline.sources.containers import TileError
from histocaps.pipeline.transforms.arrays import Bytes

UNANNOTATED, MIXED = -1, -2  # In place of the number of a tile's class.
BAND = 16  # Columns of tiles. OpenSlide's cache then still has the row above.


class Listed(TypedDict):
    """What the scan records of a slide."""

    mpp: float
    grid: list[int]  # A `Grid`.
    mark: str
    picture: str  # The file of its overview.
    counts: dict[str, int]  # Its tissue tiles, by what became of them.


def tile_name(slide: str, x: int, y: int) -> str:
    return f"{slide}/x{x}_y{y}"


def place_of(tile: str) -> tuple[str, int, int]:
    """The inverse of `tile_name`."""
    slide, _, corner = tile.rpartition("/")
    x, y = map(int, re.findall(r"\d+", corner))
    return slide, x, y


def reading_order(chosen: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The (row, column) of the chosen tiles, down one band of columns after another."""
    places: Any = np.argwhere(chosen)
    return [
        (row, column)
        for row, column in places[np.argsort(places[:, 1] // BAND, kind="stable")].tolist()
    ]


@lru_cache(maxsize=4)
def _opened(path: Path, mark: str, process: int) -> ScannedSlide:
    """Each `process` opens its own, because a fork would share its parent's place in the file."""
    try:
        slide = ScannedSlide(path)
    except TileError as error:
        raise InputError(f"{printable(str(path))} was scanned, but now {error}.") from error
    if slide.facts.mark != mark:
        raise InputError(f"{printable(str(path))} changed after the scan. Run `dvc repro` again.")
    return slide


def read_listed(folder: Path, tile: str, listed: Listed, shape: tuple[int, int]) -> Bytes:
    name, x, y = place_of(tile)
    width, height, *_ = listed["grid"]
    try:
        return _opened(folder / name, listed["mark"], os.getpid()).region(
            x, y, width, height, shape
        )
    except TileError:
        _opened.cache_clear()  # After one error, an open slide refuses every read.
        raise
