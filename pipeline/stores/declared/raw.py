"""The raw store: each tile shrunk to a thumbnail, and to any further size that a model needs."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import PrivateAttr

from histocaps.pipeline.stores.recipe import PICTURE, StoreRecipe

if TYPE_CHECKING:
    from histocaps.pipeline.stores.recipe import Pixels, Tensors


class Raw(StoreRecipe):
    stores = {"raw": PICTURE}

    size: Literal[50] = 50  # The copy finder's signatures depend on it.
    # Not among the recorded parameters, so that a further array changes no other model's inputs.
    _further_sizes: list[int] = PrivateAttr([])

    def serving(self, tensors: Collection[str]) -> Self:
        serving = self.model_copy()
        sizes = {int(each.removeprefix("raw@")) for each in tensors if each.startswith("raw@")}
        serving._further_sizes = sorted(sizes)
        return serving

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"further_sizes": self._further_sizes}

    def row(self, tile: Pixels) -> Tensors:
        from histocaps.pipeline.transforms.resize import shrink_tile

        further = {f"raw@{size}": shrink_tile(tile, size) for size in self._further_sizes}
        return {"raw": shrink_tile(tile, self.size), **further}
