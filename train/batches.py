"""How rows reach a network: a block at a time, in batches of one shape, and standardised."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK = 512  # Rows read at a time.


def in_blocks(rows: NDArray[np.intp], size: int = BLOCK) -> Iterator[NDArray[np.intp]]:
    return (rows[first : first + size] for first in range(0, len(rows), size))


def map_batches(
    function: Callable[[NDArray[np.intp]], Any], rows: NDArray[np.intp], size: int
) -> NDArray[Any]:
    """The outputs for `rows`. The last batch is filled up, so that one compilation serves all."""
    batches = in_blocks(rows, size)
    return np.concatenate([function(np.resize(each, size))[: len(each)] for each in batches])


def standardise(tensor: Any, scale: Mapping[str, Any]) -> Any:
    """By the `mean` and `deviation` of each channel in `scale`, in Keras operations."""
    from keras import ops

    centred = ops.cast(tensor, "float32") - np.array(scale["mean"], np.float32)
    return centred / np.array(scale["deviation"], np.float32)
