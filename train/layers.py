"""Keras layers that a backend may train in a quicker way, with the same weights and results."""

from typing import Any

from keras import layers

from histocaps.train.engine.backend import start


class Convolution(layers.Conv2D):
    """Of an odd size. It may have one of these: a bias, padding, or a stride above 1."""

    def __init__(self, filters: int, size: int = 3, **options: Any) -> None:
        super().__init__(filters, size, **options)

    def call(self, images: Any, training: bool = False) -> Any:
        maps = start()[0].convolve(self, images) if training else None
        return super().call(images) if maps is None else maps


class BatchNorm(layers.BatchNormalization):
    """Over (tile, y, x, channel) maps."""

    def call(self, maps: Any, training: bool = False) -> Any:
        if not (own := training and start()[0].batch_norm()):
            return super().call(maps, training=training)
        maps, *statistics = own(maps, self.gamma, self.beta, self.epsilon)
        for moving, found in zip((self.moving_mean, self.moving_variance), statistics, strict=True):
            moving.assign(moving * self.momentum + found * (1 - self.momentum))
        return maps
