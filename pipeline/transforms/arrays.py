"""Array types, and the per-thread buffers that hold intermediate images."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

CACHE_LINE = 64

_buffers = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return an uninitialised array, valid until this thread next asks for `name`.

    Page faults make a fresh tile-sized array cost more than the arithmetic that fills it. Each
    name keeps one buffer, as large as its largest request, until the thread ends.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffers = _buffers.__dict__
    if name not in buffers or buffers[name].size < size:
        block = np.empty(size + CACHE_LINE, np.uint8)
        start = -block.ctypes.data % CACHE_LINE
        buffers[name] = block[start : start + size]
    return np.ndarray(shape, dtype, buffers[name])
