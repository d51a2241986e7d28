"""Chooses and labels the tiles that one slide gives for training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.files import checksum, fingerprint
from histocaps.pipeline.labels.reading import Label
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.slides.survey import Surveyed, Surveyor
from histocaps.pipeline.slides.tiles import MIXED, UNANNOTATED, Listed, reading_order, tile_name
from histocaps.pipeline.sources.containers import TileError
from histocaps.pipeline.sources.survey import File


class Pieces(NamedTuple):
    files: list[File]  # The tiles for the stores.
    labels: list[Label]  # Of those that are used.
    listed: Listed
    picture: bytes


def _capped(labels: NDArray[np.intp], most: int, seed: str) -> NDArray[np.bool_]:
    """At most so many labelled tiles, from each class in turn, so that a rare one keeps its own.

    The order of drawing depends on the slide alone, so a corrected label changes few others.
    """
    order = np.random.default_rng(int(seed, 16)).permutation(labels.size)
    drawn = order[labels.flat[order] >= 0]
    classes, turns = labels.flat[drawn], np.empty(len(drawn), np.intp)
    for each in np.unique(classes):
        turns[classes == each] = np.arange(np.count_nonzero(classes == each))
    chosen = np.zeros(labels.shape, bool)
    chosen.flat[drawn[np.argsort(turns, kind="stable")[:most]]] = True
    return chosen


class Cutter(NamedTuple):
    surveyor: Surveyor
    mpp: float  # Of the tiles.
    shape: tuple[int, int]
    most_tiles: int

    def cut(self, slide: Surveyed, scale: float, own: Label, annotations: str | None) -> Pieces:
        """`scale` and `own` are the slide's. Raises `TileError` if it can give no tiles."""
        name, (height, width) = slide.entry.name, self.shape
        grid = Grid.over(slide.facts[:2], (width * self.mpp, height * self.mpp), scale)
        if grid.lacks_detail(width):
            raise TileError(f"{scale:g} microns per pixel is too coarse for data.mpp, {self.mpp:g}")
        tissue, picture = self.surveyor.tissue(slide, grid)
        if not tissue.any():
            raise TileError("no tissue was found on it")
        classes, numbers = [own.label], np.where(tissue, 0, UNANNOTATED)
        if annotations:
            classes, numbers = self.surveyor.annotated(slide, annotations, grid, tissue)
        chosen, files, labels = _capped(numbers, self.most_tiles, slide.checksum), [], []
        # A small slide is stored whole, so that no correction of it changes any store.
        for row, column in reading_order(tissue if tissue.sum() <= self.most_tiles else chosen):
            corner = column * grid.width, row * grid.height
            tile, key = tile_name(name, *corner), fingerprint(slide.checksum, corner, grid[:2])
            files.append(File(tile, key, height, width, "picture", 0))
            if chosen[row, column]:
                label = classes[numbers[row, column]]
                labels.append(own._replace(tile=tile, label=label, patient=name))
        kinds = {
            "used": chosen,
            "over the cap": (numbers >= 0) & ~chosen,
            "mixed": numbers == MIXED,
            "unannotated": tissue & (numbers == UNANNOTATED),
        }
        listed = Listed(
            mpp=scale,
            grid=list(grid),
            mark=slide.facts.mark,
            picture=f"{checksum(picture)}.jpg",
            counts={kind: int(each.sum()) for kind, each in kinds.items()},
        )
        return Pieces(files, labels, listed, picture)
