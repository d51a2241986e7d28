import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histocaps.pipeline.transforms.enhance import enhance, enhance_steps
from histocaps.pipeline.transforms.enhance.gaussian import gaussian
from tests import oracle
from tests.pipeline.transforms.tiles import COLOURS, ENHANCE, constant, seeded, sides, tiles, tissue

parameter_sets = st.fixed_dictionaries(
    {
        "alpha": st.floats(0, 2),
        "gamma": st.floats(0.1, 5),
        "sigma": st.floats(0.1, 8) | st.floats(0.1, 50),
        "levels": st.integers(1, 10),
        "delta": st.floats(1e-6, 0.1) | st.floats(0.1, 10),
    }
)


def error(tile, size, parameters):
    result = enhance(tile, size=size, **parameters)
    assert (result.shape, result.dtype) == ((size, size, 3), np.uint8)
    wanted = 255 * oracle.shrink(oracle.enhance(tile / 255, **parameters), size)
    return oracle.error("enhanced", result, wanted)


def test_defaults_are_little_more_than_rounding_from_the_oracle():
    assert error(tissue(224, 224), 50, ENHANCE) < 0.6


@seeded
@given(tiles, sides, parameter_sets)
def test_any_size_and_parameters_match_the_oracle(tile, size, parameters):
    assert error(tile, size, parameters) <= oracle.TOLERANCE["enhanced"]


@pytest.mark.parametrize("colour", COLOURS)
@pytest.mark.parametrize("changes", [{}, {"gamma": 0.1, "delta": 1e-9}])
def test_a_constant_tile_is_not_stretched(colour, changes):
    assert error(constant(45, 61, colour), 8, ENHANCE | changes) < 0.6


def test_a_delta_too_small_for_float32_still_shares_a_black_tile_evenly():
    assert (enhance(constant(9, 9, 0), size=3, **ENHANCE | {"delta": 1e-60}) == 32).all()


def test_one_faint_pixel_is_stretched():
    tile = constant(60, 60, 255)
    tile[20, 31] = 254
    assert error(tile, 60, ENHANCE) < 0.6


def test_steps_match_the_oracle_at_full_size():
    tile = tissue(57, 80)
    steps, wanted = enhance_steps(tile, **ENHANCE), oracle.enhance_steps(tile / 255)
    assert list(steps) == list(wanted)
    for name, step in steps.items():
        assert (step.shape, step.dtype) == (tile.shape, np.uint8)
        assert oracle.error("enhanced", step, 255 * wanted[name]) < 1, name


@pytest.mark.parametrize("sigma", [0.1, 2.4, 2.5, 3.75, 5, 12.5, 50])
def test_gaussian_is_close_at_every_frequency(sigma):
    frequencies = np.geomspace(0.01, np.pi, 60)
    waves = np.cos(frequencies[:, None, None] * np.arange(300))
    wanted = np.moveaxis(oracle.blur(np.moveaxis(waves, 0, 2), sigma), 2, 0)
    result = gaussian(waves.astype(np.float32), sigma, "test")
    assert np.abs(result - wanted).max() < (1e-6 if sigma < 2.5 else 0.007)
