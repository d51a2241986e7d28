"""The convolution of the papers' networks."""

from typing import Any

from keras import layers

from histocaps.train.engine.backend import start


class Convolution(layers.Conv2D):
    """A 3x3 `Conv2D` with the same weights and output, that a backend may train its own way."""

    def __init__(self, filters: int, name: str) -> None:
        super().__init__(filters, 3, name=name)

    def call(self, images: Any, training: bool = False) -> Any:
        own = start()[0].convolution(self.compute_dtype) if training else None
        return own(images, self.kernel, self.bias) if own else super().call(images)
