"""From a file's bytes to upright 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from histocaps.pipeline.sources.containers import (
    MAX_FILE_BYTES,
    MAX_PIXELS,
    TileError,
    TooLargeError,
    check_pixels,
)
from histocaps.pipeline.sources.samples import NO_RANGE, Samples, read_png, read_tiff

FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height.
ORIENTATION = ExifTags.Base.Orientation
# Tissue needs more bytes per pixel than this, so a compressed file that has them is no mask.
BYTES_OF_TISSUE = 0.5
FLAT_SHARE, FEW_COLOURS = 0.8, 32

# Pillow's own limit refuses the colour profiles that scanners write.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_FILE_BYTES)

Look = Literal["picture", "flat", "blank"]  # Flat: patches of a few colours, as a mask has.


class Facts(NamedTuple):
    height: int
    width: int
    look: Look
    peak: int  # The largest value in a 16-bit file, or else 0.


@contextmanager
def _opened(content: bytes, most_pixels: int = MAX_PIXELS) -> Iterator[Image.Image | Samples]:
    """Pillow's image, not yet decoded; or the samples of a file that Pillow would misread."""
    if not content:
        raise TileError("empty file")
    try:
        if content.startswith(TIFF_MARKS):
            yield read_tiff(content, most_pixels)
            return
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        check_pixels(*image.size, most_pixels)
        if image.format == "PNG" and content[24] == 16:  # Pillow drops the low bytes of colours.
            yield read_png(content, _orientation(image))
        else:
            yield image
    except Image.DecompressionBombError as error:
        raise TooLargeError.of_pixels(most_pixels) from error
    except UnidentifiedImageError as error:
        raise TileError("not an 8- or 16-bit grey, RGB or CMYK image in a known format") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise TileError(f"cannot be decoded ({error})") from error


def _orientation(image: Image.Image) -> int:
    """The base method does not decode a PNG to look."""
    return int(Image.Image.getexif(image).get(ORIENTATION, 1))


def _look(values: NDArray[Any]) -> Look:
    """Of (y, x, channel) values."""
    if np.count_nonzero(values[:, 1:] == values[:, :-1]) < FLAT_SHARE * values[:, 1:].size:
        return "picture"
    if (values == values[0, 0]).all():
        return "blank"
    edges = values[:, 1:][(values[:, 1:] != values[:, :-1]).any(axis=2)]
    few = values.shape[2] == 1 or len(np.unique(edges, axis=0)) <= FEW_COLOURS
    return "flat" if few else "picture"


def examine(content: bytes) -> Facts:
    """What the scan needs to know. Most files show it in their headers."""
    with _opened(content) as image:
        if isinstance(image, Samples):
            (height, width, _), orientation = image.values.shape, image.orientation
            look, peak = _look(image.values), image.peak()
        else:
            (width, height), orientation, look, peak = image.size, _orientation(image), "picture", 0
            is_small = len(content) < BYTES_OF_TISSUE * height * width + 1024
            if image.format == "BMP" or (image.format != "JPEG" and is_small):
                look = _look(np.atleast_3d(np.asarray(image)))
    turned = orientation in QUARTER_TURNS
    return Facts(*((width, height) if turned else (height, width)), look, peak)


def to_rgb(image: Image.Image | Samples, bits: int | None = 16) -> NDArray[np.uint8]:
    """uint8 (y, x, 3), turned as its orientation asks, with transparency laid over white.

    `bits` is how many a 16-bit image uses; see `Samples.to_bytes`.
    """
    if isinstance(image, Image.Image) and image.mode.startswith(("I", "F")):
        if not image.mode.startswith("I;16"):
            raise TileError(NO_RANGE)
        image = Samples(np.atleast_3d(np.asarray(image)), "L", 16, _orientation(image))
    if isinstance(image, Samples):
        values, (_, mode, _, orientation) = image.to_bytes(bits), image
        if (mode, orientation) == ("RGB", 1):
            return values
        image = Image.frombytes(mode, (values.shape[1], values.shape[0]), values.tobytes())
        image.getexif()[ORIENTATION] = orientation
    if image.getexif().get(ORIENTATION, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decode(
    content: bytes, bits: int | None = 16, most_pixels: int = MAX_PIXELS
) -> NDArray[np.uint8]:
    with _opened(content, most_pixels) as image:
        return to_rgb(image, bits)
