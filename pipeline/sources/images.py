"""From a file's bytes to upright 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from histocaps.pipeline.sources.containers import TileError, TooLargeError

MAX_PIXELS = 25_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height.


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    if not content:
        raise TileError("empty file")
    limit = f"over the limit of {MAX_PIXELS // 10**6} million pixels"
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise TooLargeError(f"{image.width} x {image.height} px, {limit}")
        if image.mode in ("I", "F"):
            raise TileError("signed, 32-bit or floating-point pixels have no fixed range")
        yield image
    except Image.DecompressionBombError as error:
        raise TooLargeError(limit) from error
    except UnidentifiedImageError as error:
        raise TileError("not an 8- or 16-bit grey, RGB or CMYK image in a known format") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise TileError(f"cannot be decoded ({error})") from error


def measure(content: bytes) -> tuple[int, int]:
    """(height, width) of the upright image, from its header."""
    with _opened(content) as image:
        # A TIFF's size is upright already. The base method does not decode a PNG to look.
        exif = {} if image.format == "TIFF" else Image.Image.getexif(image)
        turned = exif.get(ExifTags.Base.Orientation) in QUARTER_TURNS
        return (image.width, image.height) if turned else (image.height, image.width)


def to_rgb(image: Image.Image) -> NDArray[np.uint8]:
    """uint8 (y, x, 3). 16 bits are scaled, and transparency is laid over white."""
    if image.mode.startswith("I;16"):
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        image = Image.fromarray(np.rint(np.asarray(image) / (2**bits - 1) * 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def decode(content: bytes) -> NDArray[np.uint8]:
    """uint8 (y, x, 3), turned as its EXIF tag asks. A multi-page file gives its first page."""
    with _opened(content) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)
