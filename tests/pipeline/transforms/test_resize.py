import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import given
from skimage.transform import resize_local_mean

import pipeline
from histocaps.pipeline.transforms.resize import resample, shrink_tile
from tests import oracle
from tests.pipeline.transforms.tiles import constant, noise, seeded, sides, tiles

ROUNDING = 0.5 + 1e-6


@seeded
@given(tiles, sides)
def test_shrink_tile_is_the_rounded_local_mean(tile, size):
    shrunk = shrink_tile(tile, size)
    assert (shrunk.shape, shrunk.dtype) == ((size, size, 3), np.uint8)
    assert oracle.error("raw", shrunk, 255 * oracle.shrink(tile / 255, size)) <= ROUNDING


def test_shrink_tile_sums_past_32_bits():
    assert (shrink_tile(constant(2910, 2900, 255), 3) == 255).all()


def test_resample_returns_a_tile_that_has_the_size():
    tile = noise(5, 7)
    assert resample(tile, (5, 7)) is tile


def test_resample_averages_when_shrinking():
    tile = noise(40, 31)
    wanted = resize_local_mean(tile, (17, 9), preserve_range=True, channel_axis=2)
    assert np.abs(resample(tile, (17, 9)) - wanted).max() <= ROUNDING


def test_resample_interpolates_the_axis_that_grows_and_averages_the_other():
    ramp = 20 * np.arange(12)[:, None] + np.tile([0, 0, 30], 10)
    result = resample(np.dstack([ramp] * 3).astype(np.uint8), (48, 10))
    wanted = 20 * ((np.arange(48) + 0.5) / 4 - 0.5) + 10
    assert result.shape == (48, 10, 3)
    assert np.abs(result - wanted[:, None, None])[6:-6].max() <= 2


def test_importing_resize_does_not_import_numba():
    code = "import sys, pipeline.transforms.resize; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(pipeline.__file__).parents[1])
