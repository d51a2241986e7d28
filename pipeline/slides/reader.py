"""A scanner's file, or a large plain image, as regions of RGB pixels.

Label and macro images are never opened, and colour profiles are ignored, as they are for tiles.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from histocaps.pipeline.slides.files import is_slide, require_extra
from histocaps.pipeline.sources.containers import Folder, TileError, read
from histocaps.pipeline.sources.images import decode
from histocaps.pipeline.transforms.arrays import Bytes

MOST_PLAIN_PIXELS = 170_000_000  # Such an image is held in memory whole.
LEVEL_SLACK = 1.02  # Levels are not exact fractions of the slide.


class Facts(NamedTuple):
    width: int  # Of level 0, as every coordinate is.
    height: int
    mpp: float | None  # Microns per pixel, as the file states them.
    origin: tuple[int, int] = (0, 0)  # Of the scanned area, from which QuPath counts.
    mark: str = ""  # Quick to take, and differs between slides.
    series: str = ""  # The same for all files of one DICOM slide.


class Slide(Protocol):
    facts: Facts

    def region(self, x: int, y: int, width: int, height: int, shape: tuple[int, int]) -> Bytes:
        """That part of level 0 as uint8 RGB of `shape`, (height, width). Threads may call it."""


def _resized(pixels: Any, shape: tuple[int, int]) -> Any:
    """As `resample` does it, to within a level, and several times quicker at these sizes."""
    if pixels.shape[:2] == shape:
        return pixels
    how = cv2.INTER_AREA if pixels.shape[1] >= shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, shape[::-1], interpolation=how)


class PlainImage:
    """It states no scale: what cameras and editors write as a resolution is no measurement."""

    def __init__(self, pixels: Bytes) -> None:
        self._pixels, self.facts = pixels, Facts(pixels.shape[1], pixels.shape[0], None)

    def region(self, x: int, y: int, width: int, height: int, shape: tuple[int, int]) -> Bytes:
        return np.ascontiguousarray(_resized(self._pixels[y : y + height, x : x + width], shape))


@contextmanager
def _explained() -> Iterator[None]:
    from openslide import OpenSlideError

    try:
        yield
    except OpenSlideError as error:
        raise TileError(f"OpenSlide cannot read it ({error})") from error


class ScannedSlide:
    def __init__(self, path: Path) -> None:
        require_extra()
        from openslide import OpenSlide

        with _explained():
            self._slide = OpenSlide(path)
            stated, self._downsamples = self._slide.properties, self._slide.level_downsamples
        across, down = (float(stated.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        is_square = across > 0 and math.isclose(across, down or across, rel_tol=0.05)
        left, top = (int(stated.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self.facts = Facts(
            *self._slide.dimensions,
            mpp=across if is_square else None,
            origin=(left, top),
            mark=f"{path.stat().st_size} {stated.get('openslide.quickhash-1', '')}",
            series=stated.get("dicom.SeriesInstanceUID", ""),
        )

    def region(self, x: int, y: int, width: int, height: int, shape: tuple[int, int]) -> Bytes:
        """From the coarsest level that has the detail. What was not scanned is white."""
        shrink = max(1.0, LEVEL_SLACK * width / shape[1])
        level = sum(each <= shrink for each in self._downsamples) - 1
        across, down = (max(1, round(each / self._downsamples[level])) for each in (width, height))
        with _explained():
            pixels = np.asarray(self._slide.read_region((x, y), level, (across, down)))
        if pixels[..., 3].min() < 255:  # Over white, the negative is simply scaled by the opacity.
            opacity = cv2.merge(4 * [pixels[..., 3]])
            pixels = cv2.bitwise_not(cv2.multiply(~pixels, opacity, scale=1 / 255))
        return np.asarray(cv2.cvtColor(_resized(pixels, shape), cv2.COLOR_RGBA2RGB))


def open_slide(path: Path, bits: int | None = None) -> Slide:
    """Raises `TileError` with the reason if the file cannot be read."""
    if is_slide(path):
        return ScannedSlide(path)
    return PlainImage(decode(read(Folder(path.parent), path.name), bits, MOST_PLAIN_PIXELS))
