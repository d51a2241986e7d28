"""How a model is declared: its parameters, its inputs, and how it is fitted and loaded again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    TypedDict,
)

from pydantic import Field, field_validator, model_validator

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.settings import RefusalError, Seed, Settings, Text, declarations
from histocaps.pipeline.stores.recipe import Layout, StoreRecipe, layout, store_names

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from histocaps.train.augment import Augmentation
    from histocaps.train.network import Network

Shapes = list[tuple[int, ...]]
Rate = Annotated[float, Field(ge=1e-8, le=1)]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
Filters = Annotated[int, Field(ge=1, le=512)]
Jitter = Annotated[float, Field(ge=0, le=0.5)]


class Examples(NamedTuple):
    """What a model is fitted on. It may look at no rows but `train` and `val`."""

    arrays: list[NDArray[Any]]  # One for each of the recipe's tensors.
    labels: NDArray[np.int32]
    groups: NDArray[np.intp]
    train: NDArray[np.intp]
    val: NDArray[np.intp]
    attributes: Sequence[Mapping[str, Any]] = ()  # Of each array's store.
    # For an encoder's store: some rows, and their features with the tile restained.
    restained: tuple[NDArray[np.intp], NDArray[Any]] | None = None

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1


class Model(Protocol):
    """A fitted model."""

    @property
    def recipe(self) -> Recipe:
        """With any value filled in that was left to the fit."""

    def logits(
        self, arrays: Sequence[NDArray[Any]], rows: NDArray[np.intp] | None = None
    ) -> NDArray[np.float64]:
        """For `rows` of stored tensors, or all: numbers whose softmax is a probability."""

    def features(self, arrays: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        """(tile, feature): what the model has learned to tell the classes by."""

    def weights(self) -> dict[str, NDArray[Any]]:
        """Plain arrays by name."""


class Record(TypedDict):
    """What a fit contributes to `model.json`."""

    inputs: list[Any]
    trunk: Any  # The pretrained network, or None.
    epoch: int  # The one that was kept, from 1; or 0 for a model that has no epochs.
    chosen: str  # A sentence on what the fit chose, and by which rows.
    history: list[dict[str, float]]
    run: dict[str, str]  # The hardware, precision and libraries, which all affect rounding.


class Fitted(NamedTuple):
    model: Model
    record: Record


class Graph(NamedTuple):
    """A model from pixels on, in a form that can be exported."""

    size: int  # The side of the network's input.
    is_shrunk: bool  # Whether tiles get that size by `shrink_tile`, or else by `to_side`.
    logits: Callable[[Any], Any]  # Of a batch of resized tiles, in Keras operations.


class Recipe(Settings):
    """An entry of `models` in `params.yaml`."""

    # Another section that holds some of the keys, and its class. An entry's own keys come first.
    shared: ClassVar[tuple[str, type[Settings]] | None] = None

    architecture: str
    stores: list[str]
    uses: Text

    @field_validator("stores")
    @classmethod
    def _are_declared(cls, stores: list[str]) -> list[str]:
        if not len(set(stores) & set(store_names())) == len(stores) > 0:
            allowed = f"a list of 1 or more of {', '.join(store_names())}, each once"
            raise RefusalError("stores", stores, cls.model_fields["stores"].description or allowed)
        return stores

    @property
    def tensors(self) -> list[str]:
        """The model's inputs: a store's name for its `image`, or NAME@SIZE for another array."""
        return self.stores

    @property
    def layouts(self) -> list[Layout]:
        return list(map(layout, self.stores))

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"layouts": list(map(asdict, self.layouts))}

    def reseeded(self, step: int) -> Self:
        """The recipe for another repeat of a cross-validation."""
        seed = getattr(self, "seed", None)
        return self if seed is None else self.model_copy(update={"seed": seed + step})

    def fit(self, name: str, examples: Examples, checkpoint: Path) -> Fitted:
        """Fit the model `name`. A long fit may keep its progress in the file `checkpoint`."""
        raise NotImplementedError

    def load(self, card: Mapping[str, Any], weights: Mapping[str, NDArray[Any]]) -> Model:
        """The model again, from its `model.json` and its weights."""
        raise NotImplementedError

    def for_new_tiles(self, transform: StoreRecipe, model: Callable[[], Model]) -> StoreRecipe:
        """The transform of one of its stores, with anything that the saved model holds for it."""
        return transform

    def as_graph(self, model: Any) -> Graph:
        raise InputError(
            f"a {self.architecture} model cannot be exported: the transforms that make its "
            f"{' and '.join(self.stores)} tensors are Numba and OpenCV code outside the network, "
            "which ONNX cannot hold. A probe or a backbone can be."
        )


class Training(Settings):
    """The keys of the training loop."""

    epochs: Epochs
    patience: Epochs | None
    batch_size: int = Field(ge=1, le=4096)
    optimizer: Literal["adam", "rmsprop"]
    learning_rate: Rate
    schedule: Literal["cosine", "constant"]
    warmup: float = Field(ge=0, le=0.5)
    augment: bool
    balance: bool
    views: int = Field(description="1 or 2 or 4 or 8")
    precision: Literal["auto", "float32", "bfloat16"]
    seed: Seed


class NetworkRecipe(Training, Recipe):
    """A Keras network under the shared training loop. Only `build` has to be written."""

    @property
    def symmetries(self) -> dict[str, bool]:
        """Whether flips, and quarter turns too, are valid on every one of the model's stores."""
        flips = all(each.flips for each in self.layouts)
        return {"flips": flips, "turns": flips and all(each.turns for each in self.layouts)}

    @model_validator(mode="after")
    def _has_valid_views(self) -> Self:
        most = 8 if self.symmetries["turns"] else 4 if self.symmetries["flips"] else 1
        if self.views not in (counts := [count for count in (1, 2, 4, 8) if count <= most]):
            raise RefusalError("views", self.views, " or ".join(map(str, counts)))
        return self

    def build(self, shapes: Shapes, classes: int, trunk: Any = None) -> Any:
        """A Keras model from standardised tensors, in `stores` order, to one score per class.

        Every layer with weights needs a name. Only a pretrained model is given a `trunk`.
        """
        raise NotImplementedError

    def loss(self) -> Any:
        """A Keras loss of class numbers and scores."""
        import keras

        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def to_logits(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return scores

    def learned_features(self, model: Any) -> Any:
        """The Keras tensor that `histocaps embed` gives."""
        return model.layers[-1].input

    def augmentation(self) -> Augmentation:
        from histocaps.train.augment import Augmentation

        return Augmentation(**self.symmetries)

    def untrained(self, examples: Examples, precision: str) -> Network:
        from histocaps.train.network import Network, input_statistics

        inputs = [input_statistics(array, examples.train) for array in examples.arrays]
        return Network(self, inputs, examples.classes, precision)

    def fit(self, name: str, examples: Examples, checkpoint: Path) -> Fitted:
        from histocaps.train.engine.fit import fit

        return fit(name, self, examples, checkpoint)

    def load(self, card: Mapping[str, Any], weights: Mapping[str, NDArray[Any]]) -> Network:
        from histocaps.train.network import Network

        network = Network(self, card["inputs"], len(card["classes"]), trunk=card["trunk"])
        network.set_weights(weights)
        return network


@cache
def architectures() -> dict[str, type[Recipe]]:
    return declarations("histocaps.train.models", Recipe)


def architecture(section: str, values: object) -> type[Recipe]:
    """The class that a model's entry names."""
    name = values.get("architecture") if isinstance(values, dict) else None
    if not isinstance(name, str) or name not in architectures():
        raise RefusalError(f"{section}.architecture", name, " or ".join(architectures()))
    return architectures()[name]
