"""The enhanced store: colour balance and multi-scale fusion (Ali & Ali, section 3.3)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from histocaps.pipeline.stores.recipe import PICTURE, StoreRecipe

if TYPE_CHECKING:
    from histocaps.pipeline.stores.recipe import Pixels, Tensors


class Enhance(StoreRecipe):
    stores = {"enhanced": PICTURE}
    bytes_per_pixel = 80

    alpha: float = Field(ge=0, le=2)
    gamma: float = Field(ge=0.1, le=5)
    sigma: float = Field(ge=0.1, le=50)
    levels: int = Field(ge=1, le=10)
    delta: float = Field(ge=0.001, le=10)
    size: Literal[50] = 50

    def row(self, tile: Pixels) -> Tensors:
        from histocaps.pipeline.transforms.enhance import enhance

        return {"enhanced": enhance(tile, **self.model_dump())}

    def steps(self, tile: Pixels) -> dict[str, Pixels]:
        from histocaps.pipeline.transforms.enhance import enhance_steps

        return enhance_steps(tile, **self.model_dump(exclude={"size"}))
