"""A pretrained image network with a new classifying layer, fine-tuned as a whole."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from histocaps.pipeline.settings import Text, satisfies
from histocaps.train.recipe import Examples, Jitter, NetworkRecipe, Rate, Shapes, Training
from histocaps.train.weights import identify_weights

SMOOTHING = 0.1

Side = Annotated[int, Field(ge=32, le=384)]


class FineTuning(Training):
    """The `backbone` section."""

    weights: Text = Field(description="a Hugging Face name or a folder, as text")
    size: Side
    crop: Side | None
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
        return super().identity() | {"weights": identify_weights(self.weights)}

    def untrained(self, examples: Examples, policy: str) -> Any:
        from histocaps.train.network import Input, Network
        from histocaps.train.pretrained import FAMILIES, load_pretrained

        found = load_pretrained(self.weights, self.size)
        family = FAMILIES[found.trunk["family"]]
        decided = {
            "learning_rate": self.learning_rate or family.learning_rate,
            "crop": self.crop if family.any_size else None,
        }
        inputs = [
            Input(shape=[self.size, self.size, 3], mean=found.mean, deviation=found.deviation)
        ]
        recipe = self.model_copy(update=decided)
        network = Network(recipe, inputs, examples.classes, policy, found.trunk)
        network.model.set_weights(found.weights + network.model.get_layer("classes").get_weights())
        return network

    def build(self, shapes: Shapes, classes: int, trunk: Any = None) -> Any:
        from keras import Model, layers

        from histocaps.train.pretrained import build_trunk

        network = build_trunk(trunk)
        maps = network.outputs[0]
        is_transformer = len(maps.shape) == 3
        features = maps[:, 0] if is_transformer else layers.GlobalAveragePooling2D()(maps)
        # From zero, the new layer sends no noise into the pretrained ones in the first steps.
        head = layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name="classes")
        return Model(network.inputs[:1], head(features), name="backbone")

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
