"""Random flips, turns and colour jitter: drawn on the host, applied on the device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray


@dataclass(frozen=True)
class Augmentation:
    flips: bool = False
    turns: bool = False  # With flips, a transpose gives all four quarter turns.
    jitter: float = 0.0  # For 8-bit RGB: gain within 1 +- jitter, offset within half as much.

    def draw(self, random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Nine numbers in [-1, 1) a tile: three for geometry, three gains and three offsets."""
        return random.uniform(-1, 1, (*shape, 9)).astype(np.float32)

    def apply(self, images: Any, draws: Any) -> Any:
        """Change float (batch, y, x, channel) images. The same draws give the same geometry."""
        draws = draws[:, None, None, :]
        if self.flips:
            images = ops.where(draws[..., 0:1] < 0, ops.flip(images, 1), images)
            images = ops.where(draws[..., 1:2] < 0, ops.flip(images, 2), images)
        if self.turns:
            images = ops.where(draws[..., 2:3] < 0, ops.transpose(images, (0, 2, 1, 3)), images)
        if self.jitter:
            gain, offset = 1 + self.jitter * draws[..., 3:6], self.jitter * 127.5 * draws[..., 6:9]
            images = images * gain + offset
        return images
