"""Keras layers that a backend may train in a quicker way, with the same weights and results."""

from typing import Any

from keras import layers

from histocaps.train.engine.backend import start


class Convolution(layers.Conv2D):
    """3x3, with no padding."""

    def __init__(self, filters: int, name: str) -> None:
        super().__init__(filters, 3, name=name)

    def call(self, images: Any, training: bool = False) -> Any:
        own = start()[0].convolution(self.compute_dtype) if training else None
        return own(images, self.kernel, self.bias) if own else super().call(images)


class BatchNorm(layers.BatchNormalization):
    """Over (tile, y, x, channel) maps."""

    def call(self, maps: Any, training: bool = False) -> Any:
        if not (own := training and start()[0].batch_norm()):
            return super().call(maps, training=training)
        maps, *statistics = own(maps, self.gamma, self.beta, self.epsilon)
        for moving, found in zip((self.moving_mean, self.moving_variance), statistics, strict=True):
            moving.assign(moving * self.momentum + found * (1 - self.momentum))
        return maps
