"""One file an architecture. Each provides the functions of `Architecture`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from pipeline.params import Params, Recipe

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from train.augment import Augmentation

Shapes = list[tuple[int, ...]]


class Architecture(Protocol):
    def build(self, shapes: Shapes, classes: int, recipe: Any, *trunk: Any) -> Any:
        """A Keras model from standardised tensors, in `recipe.stores` order, to a score a class.

        Only a pretrained model is given a `trunk`.
        """

    def loss(self, params: Params) -> Any:
        """A Keras loss of class numbers and scores."""

    def logits(self, scores: "NDArray[Any]") -> "NDArray[Any]":
        """Scores as numbers whose softmax is the uncalibrated probability."""

    def augmentation(self, recipe: Any) -> "Augmentation":
        """The changes that leave this model's inputs valid."""


def architecture(recipe: Recipe) -> Architecture:
    return cast(Architecture, import_module(f"train.models.{recipe.architecture}"))
