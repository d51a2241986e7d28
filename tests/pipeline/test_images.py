import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image

from histocaps.pipeline.sources.containers import TileError, TooLargeError
from histocaps.pipeline.sources.images import decode, examine
from tests.support import encoded, noise

RAMP = np.dstack(np.broadcast_arrays(*np.ogrid[20:220:5, 30:230:8], 128)).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "mode", "options", "tolerance"),
    [
        ("PNG", "RGB", {}, 0),
        ("BMP", "RGB", {}, 0),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("TIFF", "CMYK", {}, 0),
        ("TIFF", "YCbCr", {}, 3),
        ("TIFF", "RGB", {"compression": "jpeg", "quality": 98}, 4),
        ("PNG", "RGB", {"icc_profile": bytes(2**21)}, 0),
        ("WEBP", "RGB", {"lossless": True}, 0),
        ("JPEG", "RGB", {"progressive": True, "quality": 98, "subsampling": 0}, 4),
        ("JPEG", "CMYK", {"quality": 98}, 4),
    ],
)
def test_formats_give_the_same_pixels(kind, mode, options, tolerance):
    content = encoded(Image.fromarray(RAMP).convert(mode), kind, **options)
    assert examine(content)[:2] == RAMP.shape[:2]
    assert np.abs(decode(content).astype(int) - RAMP).max() <= tolerance


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG", "WEBP"])
def test_exif_rotation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {} if kind == "TIFF" else {"quality": 98, "lossless": True, "subsampling": 0}
    content = encoded(np.rot90(RAMP), kind, exif=exif, **options)
    assert examine(content)[:2] == RAMP.shape[:2]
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
        examine(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


PLANES, WIDE = RAMP.transpose(2, 0, 1), RAMP.astype(np.uint16)
CHANNELS = {"photometric": "minisblack", "metadata": {"axes": "CYX"}}


@pytest.mark.parametrize(
    "content",
    [
        tiff(PLANES, ome=True, **CHANNELS),
        tiff(PLANES, imagej=True, metadata={"axes": "CYX"}),
        tiff(PLANES, photometric="minisblack", metadata=None),
        tiff(np.stack([PLANES, PLANES // 2]), imagej=True, metadata={"axes": "ZCYX"}),
        tiff(np.stack([RAMP, RAMP // 2]), photometric="rgb"),
        tiff(257 * WIDE.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        tiff(257 * WIDE, photometric="rgb", byteorder=">", bigtiff=True),
        png_encode(257 * WIDE),
    ],
    ids=["ome", "imagej", "pages", "stack", "rgb pages", "planar", "big", "png"],
)
def test_every_layout_of_channels_decodes_exactly(content):
    assert examine(content)[:2] == RAMP.shape[:2]
    assert np.array_equal(decode(content), RAMP)


def test_min_is_white_shows_as_it_should():
    assert np.array_equal(
        decode(tiff(255 - PLANES[0], photometric="miniswhite"))[..., 1], PLANES[0]
    )


@pytest.mark.parametrize("count", [2, 4, 5])
def test_other_numbers_of_channels_are_refused(count):
    with pytest.raises(TileError, match=f"{count} channels"):
        decode(tiff(np.vstack([PLANES, PLANES])[:count], ome=True, **CHANNELS))


@pytest.mark.parametrize("write", [lambda values: tiff(values, photometric="rgb"), png_encode])
def test_twelve_bits_are_scaled_by_one_factor_for_all_tiles(write):
    assert np.array_equal(decode(write(16 * WIDE), 12), RAMP)
    assert np.array_equal(decode(write(16 * (WIDE // 4)), 12), RAMP // 4)
    with pytest.raises(TileError, match="--bits"):
        decode(write(16 * WIDE), None)
