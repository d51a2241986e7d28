"""Library settings for histocaps' own commands and workers. The Python API leaves them alone."""

import logging
import warnings
from functools import cache

import cv2
import numpy as np
from PIL import ImageFile


@cache
def dedicate_to_tiles() -> None:
    """Set this process up to work through many tiles, one per thread."""
    cv2.setNumThreads(0)  # OpenCV's own pool would only compete with those threads.
    # Pillow warns of odd metadata, which is not read, and of sizes that are refused anyway.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for library in ("PIL", "tifffile", "imagecodecs"):
        logging.getLogger(library).addHandler(logging.NullHandler())
    ImageFile.MAXBLOCK = 2**21  # A 768 px tile then leaves Pillow in one piece.
    # Faulting in fresh pages for each tile costs twice as much as decoding it. Once glibc has seen
    # a block this large freed, it keeps smaller ones for reuse.
    np.empty(30 * 2**20, np.uint8)
