"""A linear head on the embedding store, which holds a frozen encoder's features."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from histocaps.pipeline.settings import Settings, satisfies
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.train.recipe import Examples, Fitted, Graph, Model, Recipe
from histocaps.train.stores.embed import STORE, Embed, Encoding


class Head(Settings):
    layers: Literal["auto", "all", "last"]
    shrinkage: Literal["auto"] | Annotated[float, Field(ge=1e-4, le=1)]


class Probing(Head, Encoding):
    """The `probe` section."""


class Probe(Head, Recipe):
    shared = ("probe", Probing)

    stores: Annotated[list[str], satisfies(lambda stores: stores == [STORE])] = Field(
        description=f"[{STORE}]"
    )
    uses: Literal["probe"]

    def fit(self, name: str, examples: Examples, checkpoint: Path) -> Fitted:
        from histocaps.train.linear_probe import fit_probe

        return fit_probe(self, examples)

    def load(self, card: Mapping[str, Any], weights: Mapping[str, Any]) -> Model:
        from histocaps.train.linear_probe import LinearProbe

        return LinearProbe(self, card["inputs"][0], dict(weights))

    def for_new_tiles(self, transform: StoreRecipe, model: Callable[[], Any]) -> StoreRecipe:
        return transform.using(model().encoder) if isinstance(transform, Embed) else transform

    def as_graph(self, model: Any) -> Graph:
        size = model.encoder.description["size"]
        return Graph(size, is_shrunk=False, logits=model.symbolic_logits)
