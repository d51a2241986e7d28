"""The CNN with one branch for each FFT and DWT channel (Masud et al., 2021)."""

from typing import Any

import keras
from keras import layers
from numpy.typing import NDArray

from pipeline.params import CnnRecipe, Params
from train.augment import Augmentation
from train.models import Shapes

MOMENTUM = 0.9  # At Keras' 0.99 the statistics lag, and validation accuracy swings widely.


def branch(maps: Any, filters: int, name: str) -> Any:
    for block in (1, 2, 3):
        maps = layers.Conv2D(filters, 3, name=f"{name}_{block}")(maps)
        # ReLU and max-pooling commute, and there are a quarter as many values after the pool.
        maps = layers.ReLU()(layers.MaxPooling2D(3, strides=2)(maps))
    return layers.Flatten()(layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_norm")(maps))


def build(shapes: Shapes, classes: int, recipe: CnnRecipe) -> keras.Model:
    inputs = list(map(keras.Input, shapes))
    branches = [
        branch(tensor[..., channel : channel + 1], recipe.filters, f"{store}{channel}")
        for store, tensor in zip(recipe.stores, inputs, strict=True)
        for channel in range(tensor.shape[-1])
    ]
    features = layers.Dropout(recipe.dropout)(layers.Concatenate()(branches))
    scores = layers.Dense(classes, dtype="float32", name="classes")(features)
    return keras.Model(inputs, scores, name="cnn")


def loss(params: Params) -> keras.losses.Loss:
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def logits(scores: NDArray[Any]) -> NDArray[Any]:
    return scores


def augmentation(recipe: CnnRecipe) -> Augmentation:
    # A quarter turn would swap horizontal detail for vertical, which the store does not hold.
    return Augmentation(flips=True)
