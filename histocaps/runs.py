"""One call of a model on a user's inputs, which are either tiles or slides."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from histocaps.classifier import Prediction
from histocaps.pipeline.console import progress
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.sources.containers import TileError
from histocaps.pipeline.sources.tiles import Tile
from histocaps.pipeline.stores.recipe import Tensors
from histocaps.predictor import Predictor, find_tiles
from histocaps.slides import Cut, cut_slides, find_slides

T = TypeVar("T")


class Run:
    """A slide gives all of its results or none. One that fails is noted in `predictor.skipped`."""

    def __init__(
        self,
        predictor: Predictor,
        inputs: Any,
        maps: Path | None = None,
        shows_progress: bool = False,
    ) -> None:
        self.predictor, self.inputs, self.maps = predictor, inputs, maps
        self.slides = find_slides(inputs, predictor.bits, predictor.was_given_scale or bool(maps))
        self.shows_progress = shows_progress

    def _blocks(
        self, what: str, tiles: Any, step: Callable[[list[Tile], Tensors], T]
    ) -> Iterator[tuple[list[Tile], T]]:
        tiles = list(tiles) if self.shows_progress else tiles
        with progress(what, len(tiles)) if self.shows_progress else nullcontext() as bar:
            for block, tensors in self.predictor.tensors(tiles, of_slide=bool(self.slides)):
                yield block, step(block, tensors)
                if bar is not None:
                    bar.update(len(block))

    def _by_slide(self, step: Callable[[list[Tile], Tensors], T]) -> Iterator[tuple[Cut, list[T]]]:
        self.predictor.skipped = {}
        for cut in cut_slides(self.predictor, self.slides):
            try:
                yield cut, [each for _, each in self._blocks(cut.name, cut.tiles, step)]
            except TileError as error:
                self.predictor.skipped[cut.name] = str(error)

    def predictions(
        self, each_block: Callable[[list[Tile]], None] | None = None
    ) -> Iterator[Prediction]:
        predictor = self.predictor
        if not self.slides:
            tiles = find_tiles(self.inputs, predictor.bits)
            for block, found in self._blocks("predict", tiles, predictor.classify):
                yield from found
                if each_block:
                    each_block(block)
            return
        from histocaps.maps import Maps

        maps = self.maps and Maps(self.maps, list(self.slides), predictor.classes)
        for cut, blocks in self._by_slide(predictor.classify):
            width, height, *_ = cut.grid
            at = partial(replace, slide=cut.name, width=width, height=height)
            unplaced = (each for block in blocks for each in block)
            placed = sorted(zip(cut.cells, unplaced, strict=True), key=lambda pair: pair[0])
            found = [at(each, x=column * width, y=row * height) for (row, column), each in placed]
            if maps:
                maps.write(cut, placed)
            yield from found

    def embeddings(self) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
        """Blocks of tile names with their features, in the order of `predictions`."""
        if not self.slides:
            tiles = find_tiles(self.inputs, self.predictor.bits)
            for block, features in self._blocks("embed", tiles, self.predictor.features):
                yield [tile.name for tile in block], features
            return
        for cut, blocks in self._by_slide(self.predictor.features):
            order = sorted(range(len(cut.cells)), key=cut.cells.__getitem__)
            yield [cut.tiles[each].name for each in order], np.concatenate(blocks)[order]

    def refuse_bad_slides(self) -> None:
        if self.slides and (bad := self.predictor.skipped) and not self.predictor.skip:
            reasons = listing(f"{name}: {why}" for name, why in bad.items())
            raise InputError(
                f"{len(bad)} of {len(self.slides)} slides cannot be used:{reasons}\n"
                "Any others are finished. --on-error skip passes over such slides (in "
                "Python: skip=True)."
            )
