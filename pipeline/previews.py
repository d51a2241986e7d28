"""A store's row as pictures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.exposure import rescale_intensity

from pipeline.stores import Store


def previews(name: str, store: Store, tensor: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """uint8 pictures by caption: RGB as it is, or each feature channel stretched to grey."""
    if tensor.dtype == np.uint8:
        return {name: tensor}
    planes = np.moveaxis(tensor.astype(np.float32), -1, 0)
    return {
        f"{name} {channel}": rescale_intensity(plane, out_range="uint8")
        for channel, plane in zip(store.attributes["parameters"]["channels"], planes, strict=True)
    }
