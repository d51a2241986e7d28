"""Random crops, flips, turns and colour changes: drawn on the host, applied on the device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

# The optical densities of haematoxylin and eosin (Ruifrok & Johnston, 2001), and what is neither.
_DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
_AXES = np.vstack([_DYES, np.cross(*_DYES)])
STAINS = (_AXES / np.linalg.norm(_AXES, axis=1, keepdims=True)).astype(np.float32)
STAIN_OFFSET = 0.2  # As a share of the gain's range.
# Where each of a tile's random numbers lies in its row of draws.
FLIP_Y, FLIP_X, TURN = (slice(place, place + 1) for place in range(3))
GAIN, OFFSET, STAIN_GAIN, STAIN_SHIFT = (slice(place, place + 3) for place in range(3, 15, 3))
CORNER = slice(15, 17)


def restain(images: Any, gains: Any, offsets: Any) -> Any:
    """Scale and offset the amount of each stain in RGB from 0 to 255 (Tellez et al., 2018).

    `gains` and `offsets` are (batch, 3). Unmixing, scaling and mixing are one matrix a tile.
    """
    mixing = ops.einsum("cs,bs,sd->bcd", np.linalg.inv(STAINS), gains, STAINS)
    density = -ops.log((ops.reshape(images, (images.shape[0], -1, 3)) + 1) / 256)
    density = ops.matmul(density, mixing) + ops.matmul(offsets, STAINS)[:, None]
    return ops.reshape(256 * ops.exp(-ops.relu(density)) - 1, images.shape)


@dataclass(frozen=True)
class Augmentation:
    flips: bool = False
    turns: bool = False  # With flips, a transpose gives all four quarter turns.
    jitter: float = 0.0  # For 8-bit RGB: gain within 1 +- jitter, offset within half as much.
    stain: float = 0.0  # For 8-bit RGB: each stain's gain is within 1 +- stain.
    crop: int | None = None  # The side of the window, for a model that takes any size.

    def draw(self, random: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Numbers in [-1, 1) for each tile. Those for stains and windows come only if needed."""
        count = CORNER.stop if self.stain or self.crop else OFFSET.stop
        return random.uniform(-1, 1, (*shape, count)).astype(np.float32)

    def apply(self, images: Any, draws: Any) -> Any:
        """Change (batch, y, x, channel) images, as floats. The same draws give the same change."""
        if self.crop and self.crop < images.shape[1]:
            # One window serves a batch. XLA would compile a `slice` again for every corner.
            places = images.shape[1] - self.crop + 1
            corner = ops.minimum(ops.cast((draws[0, CORNER] + 1) / 2 * places, "int32"), places - 1)
            for axis in (1, 2):
                images = ops.take(images, corner[axis - 1] + ops.arange(self.crop), axis)
        images, each = ops.cast(images, "float32"), draws[:, None, None, :]
        if self.flips:
            images = ops.where(each[..., FLIP_Y] < 0, ops.flip(images, 1), images)
            images = ops.where(each[..., FLIP_X] < 0, ops.flip(images, 2), images)
        if self.turns:
            images = ops.where(each[..., TURN] < 0, ops.transpose(images, (0, 2, 1, 3)), images)
        if self.stain:
            changes = self.stain * draws
            images = restain(
                images, 1 + changes[:, STAIN_GAIN], STAIN_OFFSET * changes[:, STAIN_SHIFT]
            )
        if self.jitter:
            gain, offset = (
                1 + self.jitter * each[..., GAIN],
                self.jitter * 127.5 * each[..., OFFSET],
            )
            images = images * gain + offset
        return images
