"""A pretrained image network with a new classifying layer, fine-tuned as a whole."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from histocaps.pipeline.settings import Text, satisfies
from histocaps.train.encoders.known import identify_weights
from histocaps.train.recipe import (
    Epochs,
    Examples,
    Graph,
    Jitter,
    NetworkRecipe,
    Rate,
    Shapes,
    Training,
)

SMOOTHING = 0.1
EPOCHS, FEWEST_STEPS = 10, 200
RATES = {"resnet": 7e-4, "vit": 3e-5, "dinov2": 2e-5}

Side = Annotated[int, Field(ge=32, le=384)]


class FineTuning(Training):
    """The `backbone` section."""

    weights: Text = Field(description="a Hugging Face name or a folder, as text")
    size: Side
    crop: Side | None
    epochs: Epochs | None  # type: ignore[assignment]
    learning_rate: Rate | None  # type: ignore[assignment]
    jitter: Jitter
    stain: Jitter


class Backbone(FineTuning, NetworkRecipe):
    shared = ("backbone", FineTuning)

    stores: Annotated[list[str], satisfies(lambda stores: stores == ["raw"])] = Field(
        description="[raw]"
    )
    uses: Literal["backbone"]

    @property
    def tensors(self) -> list[str]:
        return [f"raw@{self.size}"]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"weights": identify_weights(self.weights, self.size)}

    def untrained(self, examples: Examples, precision: str) -> Any:
        from histocaps.train.encoders.loader import is_transformer, load_pretrained
        from histocaps.train.network import Input, Network

        trunk, weights, mean, deviation = load_pretrained(self.weights, self.size)
        steps = math.ceil(len(examples.train) / self.batch_size)
        has_layer_scale = trunk["config"].get("scaled") or trunk["family"] == "DINOV2Backbone"
        kind = "resnet" if not is_transformer(trunk) else "dinov2" if has_layer_scale else "vit"
        decided = {
            "epochs": self.epochs or max(EPOCHS, math.ceil(FEWEST_STEPS / steps)),
            "learning_rate": self.learning_rate or RATES[kind],
            "crop": None if is_transformer(trunk) else self.crop,
        }
        inputs = [Input(shape=[self.size, self.size, 3], mean=mean, deviation=deviation)]
        recipe = self.model_copy(update=decided)
        network = Network(recipe, inputs, examples.classes, precision, trunk)
        head = network.model.get_layer("classes").weights
        network.set_weights(weights | {each.path: each.numpy() for each in head})
        return network

    def build(self, shapes: Shapes, classes: int, trunk: Any = None) -> Any:
        from keras import Model, layers

        from histocaps.train.encoders.loader import build_trunk, is_transformer

        images, (*_, maps) = build_trunk(trunk)
        features = maps[:, 0] if is_transformer(trunk) else layers.GlobalAveragePooling2D()(maps)
        # From zero, the new layer sends no noise into the pretrained ones in the first steps.
        head = layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name="classes")
        return Model([images], head(features), name="backbone")

    def as_graph(self, model: Any) -> Graph:
        return Graph(self.size, is_shrunk=True, logits=model.symbolic_logits)

    def loss(self) -> Any:
        """Cross-entropy with part of each label spread over all classes (Szegedy et al., 2016)."""
        from keras import losses, ops

        class SmoothedCrossEntropy(losses.CategoricalCrossentropy):
            def call(self, labels: Any, logits: Any) -> Any:
                return super().call(
                    ops.one_hot(ops.cast(labels, "int32"), logits.shape[-1]), logits
                )

        return SmoothedCrossEntropy(from_logits=True, label_smoothing=SMOOTHING)

    def augmentation(self) -> Any:
        return replace(super().augmentation(), jitter=self.jitter, stain=self.stain, crop=self.crop)
