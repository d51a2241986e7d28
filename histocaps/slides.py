"""Finds the slides among a user's inputs, and cuts their tissue into tiles at a model's scale."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, printable
from histocaps.pipeline.slides.files import is_slide, require_extra, slides_among
from histocaps.pipeline.slides.reader import Facts, PlainImage, Slide, open_slide
from histocaps.pipeline.slides.scale import Grid, scale_fault, true_scales
from histocaps.pipeline.slides.tiles import reading_order, tile_name
from histocaps.pipeline.slides.tissue import Tissue, find_tissue
from histocaps.pipeline.sources.containers import Folder, TileError, list_tiles
from histocaps.pipeline.sources.tiles import Tile
from histocaps.predictor import Predictor, as_many, in_memory

Opener = Callable[[], Slide]


class Cut(NamedTuple):
    name: str
    facts: Facts  # With the scale that was used.
    grid: Grid
    tissue: Tissue
    cells: list[tuple[int, int]]  # The (row, column) of each of the tiles.
    tiles: list[Tile]


def _held(pixels: Any, bits: int | None) -> Slide:
    return PlainImage(in_memory(pixels, bits))


def find_slides(inputs: Any, bits: int | None, is_asked: bool) -> dict[str, Opener]:
    """The inputs by name, if any is a slide or if cutting `is_asked` for. Otherwise none.

    They are named as tiles are. Plain images in a folder of slides are passed over.
    """
    inputs, has_slide = as_many(inputs), False
    found: dict[str, Opener] = {}
    if not (is_asked or isinstance(inputs, Sequence)):
        return {}
    for position, each in enumerate(inputs := list(inputs)):
        if not isinstance(each, str | os.PathLike):
            found[str(position)] = partial(_held, each, bits)
            continue
        path, given = Path(each).expanduser(), Path(each).as_posix()
        if path.is_dir():
            names = [entry.name for entry in list_tiles(Folder(path))[0]]
            slides, prefix = slides_among(path, names), f"{given}/" * (len(inputs) > 1)
            found |= {
                prefix + name: partial(open_slide, path / name, bits) for name in slides or names
            }
            has_slide |= bool(slides)
        else:
            found[given] = partial(open_slide, path, bits)
            has_slide |= is_slide(path)
    return found if has_slide or is_asked else {}


def _facts(predictor: Predictor, slides: dict[str, Opener]) -> dict[str, Facts]:
    """Of those that can be opened. A DICOM slide is taken once, whatever its number of files."""
    found: dict[str, Facts] = {}
    for name, opener in slides.items():
        try:
            facts = opener().facts
        except TileError as error:
            predictor.skipped[name] = str(error)
            continue
        if not (facts.series and any(each.series == facts.series for each in found.values())):
            found[name] = facts
    return found


def _cut(predictor: Predictor, name: str, slide: Slide, mpp: float) -> Cut:
    grid = Grid.over(slide.facts[:2], microns := predictor.require_microns(), mpp)
    if grid.lacks_detail(predictor.width) and not predictor.any_size:
        raise TileError(
            f"{mpp:.3g} microns per pixel is too coarse for a model that works at "
            f"{microns[0] / predictor.width:.3g}. If that scale is wrong, give the true one with "
            "--slide-mpp; --any-size accepts it as it is"
        )
    if not (tissue := find_tissue(slide, grid)).tiles.any():
        raise TileError("no tissue was found on it")
    cells, shape, tiles = reading_order(tissue.tiles), (predictor.height, predictor.width), []
    for row, column in cells:
        corner = column * grid.width, row * grid.height
        tiles.append(
            Tile(tile_name(name, *corner), partial(slide.region, *corner, *grid[:2], shape))
        )
    return Cut(name, slide.facts._replace(mpp=mpp), grid, tissue, cells, tiles)


def cut_slides(predictor: Predictor, slides: dict[str, Opener]) -> Iterator[Cut]:
    """One at a time. Why a slide cannot be cut is noted in `predictor.skipped`."""
    require_extra()
    facts = _facts(predictor, slides)
    scales = true_scales((each.mpp for each in facts.values()), predictor.slide_mpp)
    try:
        predictor.require_microns()
    except InputError as error:
        also = "" if all(scales) else " A slide that states no true scale needs --slide-mpp too."
        raise InputError(f"{error}{also}") from None
    for (name, stated), mpp in zip(facts.items(), scales, strict=True):
        try:
            if not mpp:
                raise TileError(
                    f"{scale_fault(stated.mpp)}. Give its true microns per pixel with --slide-mpp "
                    "(in Python, slide_mpp=): about 0.25 for a 40x scan, and 0.5 for 20x"
                )
            if predictor.slide_mpp and mpp != predictor.slide_mpp:
                say(f"{printable(name)} keeps the {mpp:.3g} microns per pixel that it states.")
            yield _cut(predictor, name, slides[name](), mpp)
        except TileError as error:
            predictor.skipped[name] = str(error)
