"""The copy finder's anchors as a transform, so that they share the stores' decoding and cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from histocaps.pipeline.stores.recipe import StoreRecipe

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from histocaps.pipeline.stores.recipe import Pixels, Tensors


class Anchors(StoreRecipe):
    """It builds no store. A thumbnail has too little detail for anchors, so they need the tile."""

    stores = {}  # noqa: RUF012

    def row(self, tile: Pixels) -> Tensors:
        import numpy as np

        from histocaps.pipeline.copies.anchors import ANCHOR, MOST_ANCHORS, find_anchors

        found, padded = find_anchors(tile), np.zeros(MOST_ANCHORS, ANCHOR)
        padded[: len(found)] = found
        return {"anchors": padded, "count": np.array(len(found))}

    @staticmethod
    def unpadded(rows: Tensors) -> list[NDArray[Any]]:
        return [each[:count] for each, count in zip(rows["anchors"], rows["count"], strict=True)]
