"""Finds a slide's tissue: the places that have a colour, unlike white, grey or black background."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.slides.reader import Slide
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.transforms.arrays import Bytes

CELL = 16  # Pixels of the mask along a tile's side.
MOST_MASK_PIXELS = 16_000_000
PICTURE_SIDE = 1400
CHUNK = 2048  # Level-0 pixels read at a time, in case the slide has no coarser level.
LEAST_CHROMA = 12  # Levels between a pixel's strongest and weakest colour, over those of the glass.
LEAST_SHARE = 0.2  # Of a tile, for it to be tissue. Lung and fat are mostly empty space.
# Glass is bright, flat and at most a little tinted, and is seen over at least this share.
GLASS_LEVEL, GLASS_ROUGHNESS, GLASS_CHROMA, GLASS_SHARE = 180, 3, 30, 0.05


class Tissue(NamedTuple):
    tiles: NDArray[np.bool_]  # (row, column) of the grid.
    picture: Bytes  # Of the grid's area, with a whole number of pixels per tile.
    mask: NDArray[np.bool_]  # At the picture's size.


def _overview(slide: Slide, grid: Grid, cell: int) -> Bytes:
    overview = np.empty((grid.rows * cell, grid.columns * cell, 3), np.uint8)
    step = max(1, CHUNK // max(grid.width, grid.height))
    for row in range(0, grid.rows, step):
        for column in range(0, grid.columns, step):
            part = overview[row * cell :, column * cell :][: step * cell, : step * cell]
            size = part.shape[1] // cell * grid.width, part.shape[0] // cell * grid.height
            part[:] = slide.region(column * grid.width, row * grid.height, *size, part.shape[:2])
    return overview


def _chroma(pixels: Any) -> Any:
    red, green, blue = cv2.split(pixels)
    return cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)


def _glass_gains(overview: Bytes) -> NDArray[np.float64]:
    """The gain of each colour that makes the slide's glass grey."""
    grey = cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY)
    roughness = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    # Pure white is what the scanner left out, or clipped.
    is_glass = (grey > GLASS_LEVEL) & (grey < 254) & (roughness <= GLASS_ROUGHNESS)
    if (is_glass := is_glass & (_chroma(overview) <= GLASS_CHROMA)).mean() < GLASS_SHARE:
        return np.ones(3)
    glass = np.median(overview[::3, ::3][is_glass[::3, ::3]], axis=0)
    return np.asarray(glass.min() / glass)


def tissue_mask(overview: Bytes) -> NDArray[np.uint8]:
    """255 for tissue. Closing it keeps fat and airways, whose walls are thin."""
    balanced = cv2.transform(overview, np.diag(_glass_gains(overview)))
    chroma = cv2.min(_chroma(overview), _chroma(balanced))
    _, mask = cv2.threshold(chroma, LEAST_CHROMA, 255, cv2.THRESH_BINARY)
    return np.asarray(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)), np.uint8)


def find_tissue(slide: Slide, grid: Grid) -> Tissue:
    shown = max(1, min(PICTURE_SIDE // max(grid.rows, grid.columns), grid.width // 4))
    cell = max(1, min(CELL, int((MOST_MASK_PIXELS / (grid.rows * grid.columns)) ** 0.5)))
    overview = _overview(slide, grid, max(cell, shown))

    def at(pixels: Any, side: int) -> Any:
        size = grid.columns * side, grid.rows * side
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    mask = tissue_mask(at(overview, cell) if shown > cell else overview)
    # A tile's rim is left out, since JPEG bleeds its neighbours' colour into it.
    inner = slice(cell // 8, cell - cell // 8)
    shares = mask.reshape(grid.rows, cell, grid.columns, cell)[:, inner, :, inner].mean(axis=(1, 3))
    return Tissue(shares >= 255 * LEAST_SHARE, at(overview, shown), at(mask, shown) > 127)
