"""The embedding store: a frozen pretrained encoder's features, pooled from several depths."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PrivateAttr

from histocaps.pipeline.settings import Settings, Text
from histocaps.pipeline.stores.recipe import Layout, StoreRecipe
from histocaps.train.encoders.known import identify_weights

if TYPE_CHECKING:
    from histocaps.pipeline.stores.recipe import Pixels, Tensors
    from histocaps.train.encoders.pooling import Encoder

STORE = "embedding"


class Encoding(Settings):
    """The keys of the `probe` section that the store depends on."""

    weights: Text = Field(description="a Hugging Face name or a folder, as text")
    size: int = Field(ge=32, le=1024)
    precision: Literal["auto", "float32", "bfloat16"]


class Embed(Encoding, StoreRecipe):
    stores = {STORE: Layout(dimensions=("feature",))}
    section = "probe"
    runs_network = True

    _is_wanted: bool = PrivateAttr(False)
    _encoder: Encoder | None = PrivateAttr(None)
    _run: dict[str, str] = PrivateAttr({})

    def serving(self, tensors: Collection[str]) -> Self:
        serving = self.model_copy()
        serving._is_wanted = STORE in tensors
        return serving

    @property
    def is_wanted(self) -> bool:
        return self._is_wanted

    def identity(self) -> dict[str, Any]:
        if not self._is_wanted:  # Then nothing is downloaded either.
            return {}
        return super().identity() | {"weights": identify_weights(self.weights, self.size)}

    def using(self, encoder: Encoder) -> Self:
        """The recipe with a saved model's own copy of the network."""
        using = self.model_copy()
        using._encoder = encoder
        return using

    def started(self, for_check: bool = False) -> Self:
        from histocaps.train.encoders.pooling import load_encoder, precision_for
        from histocaps.train.engine.backend import explain_unused_gpu, start

        explain_unused_gpu()
        asked, own = "float32" if for_check else self.precision, self._encoder
        if own and self._run.get("precision") == precision_for(own.description["trunk"], asked):
            return self
        started = self.using(encoder := load_encoder(self.weights, self.size, asked))
        started._run = start()[1].record(encoder.precision)
        return started

    def attributes(self) -> dict[str, Any]:
        assert self._encoder
        return {"encoder": self._encoder.description, "run": self._run}

    @property
    def batch_size(self) -> int:
        assert self._encoder
        return self._encoder.batch_size

    def row(self, tile: Pixels) -> Tensors:
        from histocaps.pipeline.transforms.resize import to_side

        return {STORE: to_side(tile, self.size)}

    def finish(self, batch: Tensors) -> Tensors:
        assert self._encoder
        return {STORE: self._encoder(batch[STORE])}

    def preview(self, store: str, row: Pixels) -> dict[str, Pixels]:
        return {}
