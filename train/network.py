"""A Keras model with its input statistics: stored tensors in, scores out."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from histocaps.train.batches import in_blocks, map_batches, standardise
from histocaps.train.engine.backend import computing_in, start
from histocaps.train.recipe import NetworkRecipe


class Input(TypedDict):
    shape: list[int]
    mean: list[float]
    deviation: list[float]


def input_statistics(array: NDArray[Any], rows: NDArray[np.intp]) -> Input:
    """Each channel's mean and standard deviation over `rows` of a (tile, ..., channel) array."""
    sums = np.zeros((2, array.shape[-1]))
    for block in in_blocks(rows):
        values = array[block].reshape(-1, array.shape[-1]).astype(np.float64)
        sums += np.einsum("pc->c", values), np.einsum("pc,pc->c", values, values)
    mean, square = sums / (len(rows) * math.prod(array.shape[1:-1]))
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    deviation[deviation < 1e-5] = 1
    return Input(shape=list(array.shape[1:]), mean=mean.tolist(), deviation=deviation.tolist())


def view(images: Any, number: int, library: Any = np) -> Any:
    """One of the eight flips and turns of (tile, y, x, channel) images, by NumPy or `keras.ops`.

    The first two are the half turns and the first four the flips, so each count is closed.
    """
    for axis in ((), (1, 2), (1,), (2,))[number % 4]:
        images = library.flip(images, axis)
    return library.transpose(images, (0, 2, 1, 3)) if number >= 4 else images


class Network:
    def __init__(
        self,
        recipe: NetworkRecipe,
        inputs: list[Input],
        classes: int,
        precision: str = "float32",
        trunk: Any = None,
    ) -> None:
        backend, device = start()
        self.recipe, self.inputs, self.trunk = recipe, inputs, trunk
        self.batch_size = 256 if device.gpu_memory else 16  # A CPU is best within its cache.
        with computing_in(precision):
            self.model = recipe.build([tuple(each["shape"]) for each in inputs], classes, trunk)
        self._forward = backend.compile_forward(self.model, self.standardise)

    @cached_property
    def _forward_to_features(self) -> Callable[[Any], Any]:
        from keras import Model

        shortened = Model(self.model.inputs, self.recipe.learned_features(self.model))
        return start()[0].compile_forward(shortened, self.standardise)

    def standardise(self, tensors: Sequence[Any]) -> list[Any]:
        return [standardise(*each) for each in zip(tensors, self.inputs, strict=True)]

    def _mean_output(
        self,
        forward: Callable[[Any], Any],
        arrays: Sequence[NDArray[Any]],
        rows: NDArray[np.intp] | None,
        views: int,
    ) -> NDArray[np.float64]:
        def mean_output(chosen: NDArray[np.intp]) -> Any:
            batch = [array[chosen] for array in arrays]
            outputs = [
                forward([np.ascontiguousarray(view(images, number)) for images in batch])
                for number in range(views)
            ]
            return np.asarray(outputs, np.float64).mean(axis=0)

        rows = np.arange(len(arrays[0])) if rows is None else rows
        return map_batches(mean_output, rows, self.batch_size)

    def scores(
        self,
        arrays: Sequence[NDArray[Any]],
        rows: NDArray[np.intp] | None = None,
        views: int | None = None,
    ) -> NDArray[np.float64]:
        """The model's output for `rows` of stored tensors, or for all of them.

        It is the mean over the recipe's views, unless `views` gives another count.
        """
        return self._mean_output(self._forward, arrays, rows, views or self.recipe.views)

    def symbolic_logits(self, images: Any) -> Any:
        """`scores` in Keras operations, for a model with one input."""
        from keras import ops

        views = (view(images, number, ops) for number in range(self.recipe.views))
        outputs = [self.model(self.standardise([each]), training=False) for each in views]
        return ops.mean(ops.stack(outputs), axis=0)

    def features(self, arrays: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
        found = self._mean_output(self._forward_to_features, arrays, None, self.recipe.views)
        return found.reshape(len(found), -1).astype(np.float32)

    def logits(
        self, arrays: Sequence[NDArray[Any]], rows: NDArray[np.intp] | None = None
    ) -> NDArray[np.float64]:
        return self.recipe.to_logits(self.scores(arrays, rows))

    def weights(self) -> dict[str, NDArray[Any]]:
        return {weight.path: weight.numpy() for weight in self.model.weights}

    def set_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        self.model.set_weights([weights[weight.path] for weight in self.model.weights])
