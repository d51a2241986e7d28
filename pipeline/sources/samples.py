"""TIFF files and 16-bit PNG files, as arrays of the samples that they really hold."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.sources.containers import DIM_PEAK, TileError, check_pixels

NO_RANGE = "signed, 32-bit or floating-point pixels have no fixed range"
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # By the number of samples, alpha included.
# tifffile's letters for the samples of a pixel, for channels, and for pages of no stated meaning.
CHANNEL_AXES = "SCQI"


class Samples(NamedTuple):
    values: NDArray[Any]  # Unsigned (y, x, sample).
    mode: str  # As Pillow names it.
    depth: int  # The bits that the file gives each sample.
    orientation: int

    def _colours(self) -> NDArray[Any]:
        return self.values[..., :-1] if self.mode[-1] in "Aa" else self.values

    def peak(self) -> int:
        """The largest value, if the samples have 16 bits."""
        return int(self._colours().max()) if self.depth == 16 else 0

    def to_bytes(self, bits: int | None) -> NDArray[np.uint8]:
        """Scale to 8 bits by a fixed factor, never by the tile's own range.

        Cameras put `bits` bits into 16-bit files. A file with larger values than those allow uses
        all 16. If `bits` is not known, a file that would come out nearly black is refused.
        """
        if self.depth == 8:
            return np.ascontiguousarray(self.values)
        scaled = np.rint(self.values * np.float32(255 / (2**self.depth - 1))).astype(np.uint8)
        if bits is None and 0 < self.peak() < DIM_PEAK:
            raise TileError(
                f"a 16-bit file with no value over {self.peak()}; say how many bits it uses, with "
                "--bits (in Python, bits=)"
            )
        if self.depth == 16 and bits and bits < 16 and self.peak() < 2**bits:
            colours = self._colours()
            scaled[..., : colours.shape[2]] = colours >> (bits - 8)
        return np.ascontiguousarray(scaled)


def read_png(content: bytes, orientation: int) -> Samples:
    from imagecodecs import png_decode

    values = np.atleast_3d(png_decode(content))
    return Samples(values, MODES[values.shape[2]], 16, orientation)


def _first_image(series: Any, most_pixels: int) -> NDArray[Any]:
    """(y, x, channel) of the first depth or time point, wherever the channels lie."""
    sizes = dict(zip(series.axes, series.shape, strict=True))
    check_pixels(sizes["X"], sizes["Y"], most_pixels)
    if series.dtype.kind not in "ub" or series.dtype.itemsize > 2:
        raise TileError(NO_RANGE)
    found = [axis for axis in CHANNEL_AXES if sizes.get(axis, 1) > 1]
    channels = found[0] if found else None
    if series.keyframe.photometric.name == "PALETTE" and "C" not in found:
        channels = None
    count = (
        sizes.get("S", 1) * sizes.get("C", 1) if channels in ("S", "C") else sizes.get(channels, 1)
    )
    alpha = channels == "S" and any(series.keyframe.extrasamples[-1:])
    inks = series.keyframe.photometric.name == "SEPARATED"
    if count - alpha not in ((4,) if inks else (1, 3)) or count != sizes.get(channels, 1):
        raise TileError(f"{count} channels, where grey has one and RGB three")
    check_pixels(sizes["X"], series.size // sizes["X"] // count, most_pixels)  # All is read.
    kept = [axis for axis in series.axes if axis in ("Y", "X", channels)]
    values = series.asarray(maxworkers=1)[
        tuple(slice(None) if each in kept else 0 for each in series.axes)
    ]
    return np.atleast_3d(
        values.transpose([kept.index(axis) for axis in ("Y", "X", channels) if axis])
    )


def _samples(series: Any, most_pixels: int) -> Samples:
    page, values = series.keyframe, _first_image(series, most_pixels)
    kind, depth = page.photometric.name, page.bitspersample
    if kind not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED", "YCBCR"):
        raise TileError(f"its colours are {kind}, and not grey, RGB or CMYK")
    if kind == "PALETTE" and values.shape[2] == 1:
        values, depth = (page.colormap.T[values[..., 0].astype(np.intp)] >> 8).astype(np.uint8), 8
    values = values.astype(np.uint8 if depth <= 8 else np.uint16, copy=False)
    if kind == "MINISWHITE":
        values[..., 0] = 2**depth - 1 - values[..., 0]
    if kind == "SEPARATED":
        mode, values = "CMYK", values[..., :4]
    elif kind == "YCBCR" and "JPEG" not in page.compression.name:  # JPEG's decoder converts it.
        mode = "YCbCr"
    else:
        mode = MODES[values.shape[2]]
    if mode == "RGBA" and page.extrasamples[-1].name == "ASSOCALPHA":
        mode = "RGBa"
    return Samples(values, mode, depth, int(page.tags.valueof("Orientation", 1)))


def read_tiff(content: bytes, most_pixels: int) -> Samples:
    from tifffile import TiffFile

    try:
        with TiffFile(io.BytesIO(content)) as file:
            return _samples(file.series[0], most_pixels)
    except (TileError, MemoryError):
        raise
    except Exception as error:  # A damaged file can trip tifffile or a codec in any way.
        raise TileError(f"cannot be decoded ({error})") from error
