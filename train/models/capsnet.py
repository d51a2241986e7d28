"""The dual-stream capsule network and its threefold margin loss (Ali & Ali, 2021)."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from histocaps.pipeline.settings import RefusalError, Settings, satisfies
from histocaps.train.recipe import Filters, Jitter, NetworkRecipe, Shapes

CLASS_CAPSULE_SIZE = 16
GRIDS = {"raw": (8, 4), "enhanced": (4, 4)}  # Of each stream's primary capsules.
STREAMS = (["raw", "enhanced"], ["raw"], ["enhanced"])

Margin = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=10)]


class Loss(Settings):
    """The `loss` section: the margins and weights of equation 11."""

    folds: int = Field(ge=1, le=3)
    m1_plus: Margin
    m2_plus: Margin
    m3_plus: Margin
    m1_minus: Margin
    m2_minus: Margin
    m3_minus: Margin
    lambda1: Weight
    lambda2: Weight
    lambda3: Weight

    def margins(self) -> list[tuple[float, float, float]]:
        """(m+, m-, lambda) of each fold in use."""
        return [
            (self.m1_plus, self.m1_minus, self.lambda1),
            (self.m2_plus, self.m2_minus, self.lambda2),
            (self.m3_plus, self.m3_minus, self.lambda3),
        ][: self.folds]

    @model_validator(mode="after")
    def _has_ordered_margins(self) -> Self:
        for fold, (plus, minus, _) in enumerate(self.margins(), 1):
            if plus <= minus:
                allowed = f"above loss.m{fold}_minus ({minus}), up to 1"
                raise RefusalError(f"m{fold}_plus", plus, allowed)
        return self


class Capsnet(Loss, NetworkRecipe):
    shared = ("loss", Loss)

    stores: Annotated[list[str], satisfies(lambda stores: stores in STREAMS)] = Field(
        description="[raw, enhanced], or [raw], or [enhanced]"
    )
    uses: Literal["loss"]
    jitter: Jitter
    stain: Jitter
    filters: Filters
    routings: int = Field(ge=1, le=10)

    def stream(self, image: Any, store: str) -> Any:
        """Four 3x3 convolutions with a pool after the second, then primary capsules."""
        from keras import layers

        from histocaps.train.capsules import PrimaryCapsules, separable
        from histocaps.train.layers import Convolution

        convolution = separable if store == "enhanced" else Convolution
        maps = image
        for number in (1, 2, 3, 4):
            maps = convolution(self.filters, name=f"{store}_{number}")(maps)
            # ReLU and max-pooling commute, and there are a quarter as many values after the pool.
            maps = layers.ReLU()(layers.MaxPooling2D(2)(maps) if number == 2 else maps)
        return PrimaryCapsules(GRIDS[store], dtype="float32")(maps)

    def build(self, shapes: Shapes, classes: int, trunk: None = None) -> Any:
        from keras import Input, Model, layers

        from histocaps.train.capsules import Routing, length

        inputs = list(map(Input, shapes))
        streams = list(map(self.stream, inputs, self.stores))
        primary = layers.Concatenate(axis=1, dtype="float32")(streams)
        routing = Routing(
            classes, CLASS_CAPSULE_SIZE, self.routings, dtype="float32", name="routing"
        )
        return Model(inputs, length(routing(primary)), name="capsnet")

    def loss(self) -> Any:
        from histocaps.train.capsules import ThreefoldMarginLoss

        return ThreefoldMarginLoss(self.margins())

    def to_logits(self, scores: Any) -> Any:
        import numpy as np

        return np.log(scores)

    def learned_features(self, model: Any) -> Any:
        return model.get_layer("routing").output

    def augmentation(self) -> Any:
        return replace(super().augmentation(), jitter=self.jitter, stain=self.stain)
