import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from histocaps.pipeline.sources.containers import TileError, TooLargeError
from histocaps.pipeline.sources.images import decode, measure
from tests.support import encoded, noise

RAMP = np.dstack(np.broadcast_arrays(*np.ogrid[20:220:5, 30:230:8], 128)).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "mode", "options", "tolerance"),
    [
        ("PNG", "RGB", {}, 0),
        ("BMP", "RGB", {}, 0),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("TIFF", "CMYK", {}, 0),
        ("WEBP", "RGB", {"lossless": True}, 0),
        ("JPEG", "RGB", {"progressive": True, "quality": 98, "subsampling": 0}, 4),
        ("JPEG", "CMYK", {"quality": 98}, 4),
    ],
)
def test_formats_give_the_same_pixels(kind, mode, options, tolerance):
    content = encoded(Image.fromarray(RAMP).convert(mode), kind, **options)
    assert measure(content) == RAMP.shape[:2]
    assert np.abs(decode(content).astype(int) - RAMP).max() <= tolerance


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG", "WEBP"])
def test_exif_rotation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {} if kind == "TIFF" else {"quality": 98, "lossless": True, "subsampling": 0}
    content = encoded(np.rot90(RAMP), kind, exif=exif, **options)
    assert measure(content) == RAMP.shape[:2]
    assert np.abs(decode(content).astype(int) - RAMP).max() <= 4


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(kind):
    content = encoded(np.array([[0, 300, 32896, 65535]], np.uint16), kind)
    assert decode(content)[0].tolist() == [[level] * 3 for level in (0, 1, 128, 255)]


def test_alpha_is_laid_over_white():
    pixels = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 128]]], np.uint8)
    assert decode(encoded(pixels))[0].tolist() == [[10, 20, 30], [255] * 3, [127] * 3]


def test_palettes_and_their_transparent_entry():
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([200, 0, 0, 0, 100, 0])
    assert decode(encoded(image, transparency=1))[0].tolist() == [[200, 0, 0], [255] * 3]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
def test_a_truncated_file_is_refused(kind):
    content = encoded(noise(0, 64, 64), kind)
    with pytest.raises(TileError):
        decode(content[: len(content) * 2 // 3])


def test_floating_point_pixels_are_refused_not_clipped():
    with pytest.raises(TileError, match="no fixed range"):
        decode(encoded(np.ones((4, 4), np.float32), "TIFF"))


@pytest.mark.parametrize("side", [6000, 100_000])
def test_a_slide_is_refused_from_its_header(side):
    content = encoded(noise(0))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(TooLargeError, match="25 million pixels"):
        measure(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
