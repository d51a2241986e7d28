"""The layers and the loss of the capsule network (Ali & Ali, 2021)."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

EPSILON = 1e-9  # The norm has no gradient at zero.


def length(vectors: Any) -> Any:
    return ops.sqrt(ops.sum(ops.square(vectors), axis=-1) + EPSILON)


def squash(vectors: Any) -> Any:
    """Equation 8: `v = |s|^2 / (1 + |s|^2) * s / |s|` along the last axis."""
    norm = length(vectors)[..., None]
    return vectors * (norm / (1 + ops.square(norm)))


def cell_means(size: int, cells: int) -> NDArray[np.float32]:
    """The (cells, size) matrix that averages `size` positions into equal cells, by overlap."""
    shares = np.repeat(np.eye(size), cells, axis=0).reshape(cells, size, size)
    return np.asarray(shares.mean(axis=1), np.float32)


class PrimaryCapsules(layers.Layer):
    """Averages a (y, x, channel) map into a grid of cells: one squashed capsule each."""

    def __init__(self, grid: tuple[int, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = grid

    def build(self, shape: tuple[int, ...]) -> None:
        self.pooling = np.kron(*map(cell_means, shape[1:3], self.grid))

    def call(self, maps: Any) -> Any:
        positions = ops.reshape(maps, (-1, self.pooling.shape[1], maps.shape[-1]))
        return squash(ops.einsum("cp,bpd->bcd", self.pooling, positions))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "grid": self.grid}


class Routing(layers.Layer):
    """Dynamic routing (equations 5 to 9) from (capsules, d) to (classes, size).

    All input capsules share one matrix a class, so the votes `W_j u_i` are never built:
    `s_j = W_j (sum_i c_ij u_i)` and `a_ij = u_i . (W_j^T v_j)`.
    """

    def __init__(self, classes: int, size: int, routings: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if routings < 1:
            raise ValueError(f"`routings` must be 1 or more. Received: routings={routings}")
        self.classes, self.size, self.routings = classes, size, routings

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(
            shape=(self.classes, shape[-1], self.size), initializer="glorot_uniform", name="kernel"
        )

    def call(self, capsules: Any) -> Any:
        agreement = ops.repeat(ops.zeros_like(capsules[..., :1]), self.classes, axis=-1)
        for remaining in reversed(range(self.routings)):
            mixed = ops.einsum("bij,bid->bjd", ops.softmax(agreement, axis=-1), capsules)
            parents = squash(ops.einsum("bjd,jde->bje", mixed, self.kernel))
            if remaining:
                expected = ops.einsum("bje,jde->bjd", parents, self.kernel)
                agreement += ops.einsum("bid,bjd->bij", capsules, expected)
        return parents

    def get_config(self) -> dict[str, Any]:
        own = {"classes": self.classes, "size": self.size, "routings": self.routings}
        return {**super().get_config(), **own}


class ThreefoldMarginLoss(keras.losses.Loss):
    """Equation 11: the margin loss summed over classes and over folds of (m+, m-, lambda)."""

    def __init__(self, folds: list[tuple[float, float, float]], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.folds = folds

    def call(self, labels: Any, lengths: Any) -> Any:
        present = ops.one_hot(ops.cast(labels, "int32"), lengths.shape[-1])
        losses = sum(
            present * ops.square(ops.relu(plus - lengths))
            + weight * (1 - present) * ops.square(ops.relu(lengths - minus))
            for plus, minus, weight in self.folds
        )
        return ops.sum(losses, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "folds": self.folds}


def separable(filters: int, name: str) -> layers.Layer:
    """A separable 3x3 convolution that starts with the gain of an ordinary one.

    Keras' default makes each layer's output about six times weaker. After four layers and the
    squash nothing is left, and the stream never learns.
    """
    unit_gain = keras.initializers.RandomNormal(stddev=1 / 3)
    return layers.SeparableConv2D(filters, 3, depthwise_initializer=unit_gain, name=name)
