"""A pretrained image network with a new classifying layer, fine-tuned as a whole."""

from typing import Any

import keras
from keras import layers, ops
from numpy.typing import NDArray

from pipeline.params import BackboneRecipe, Params
from train.augment import Augmentation
from train.models import Shapes
from train.pretrained import Trunk, build_trunk

SMOOTHING = 0.1


class SmoothedCrossEntropy(keras.losses.Loss):
    """Cross-entropy with a share of each label spread over all classes (Szegedy et al., 2016)."""

    def call(self, labels: Any, logits: Any) -> Any:
        classes = logits.shape[-1]
        wanted = ops.one_hot(ops.cast(labels, "int32"), classes)
        wanted = (1 - SMOOTHING) * wanted + SMOOTHING / classes
        return -ops.sum(wanted * ops.log_softmax(logits), axis=-1)


def build(shapes: Shapes, classes: int, recipe: BackboneRecipe, trunk: Trunk) -> keras.Model:
    network = build_trunk(trunk)
    maps = network.outputs[0]
    is_transformer = len(maps.shape) == 3
    features = maps[:, 0] if is_transformer else layers.GlobalAveragePooling2D()(maps)
    # From zero, the new layer sends no noise into the pretrained ones in the first steps.
    head = layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name="classes")
    return keras.Model(network.inputs[:1], head(features), name="backbone")


def loss(params: Params) -> keras.losses.Loss:
    return SmoothedCrossEntropy()


def logits(scores: NDArray[Any]) -> NDArray[Any]:
    return scores


def augmentation(recipe: BackboneRecipe) -> Augmentation:
    return Augmentation(True, True, recipe.jitter, recipe.stain, recipe.crop)
