import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st

from histocaps.pipeline.transforms.features import features
from histocaps.pipeline.transforms.features.wavelet import horizontal_detail
from tests import oracle
from tests.pipeline.transforms.tiles import (
    COLOURS,
    FEATURES,
    constant,
    noise,
    seeded,
    sides,
    tiles,
    tissue,
)

WAVELETS = pywt.wavelist(kind="discrete")

parameter_sets = st.fixed_dictionaries(
    {
        "radius": st.floats(0.1, 20),
        "amount": st.floats(0, 10),
        # At 1, rounding decides between the equal and opposite peaks of a two-pixel tile.
        "threshold": st.floats(0, 0.99),
        "wavelet": st.sampled_from(WAVELETS),
        "channels": st.lists(st.integers(0, 2), min_size=1, unique=True).map(tuple),
    }
)


def assert_matches_oracle(tile, size, parameters):
    results = features(tile, size=size, **parameters)
    wanted = oracle.features(tile / 255, size, **parameters)
    for store, result, expected in zip(("fft", "dwt"), results, wanted, strict=True):
        assert (result.shape, result.dtype) == (expected.shape, np.float16)
        assert oracle.error(store, result, expected) <= oracle.TOLERANCE[store], store


@pytest.mark.parametrize("changes", [{}, {"threshold": 1}, {"amount": 0}])
def test_a_full_tile_matches_the_oracle(changes):
    assert_matches_oracle(tissue(224, 224), 64, FEATURES | changes)


@seeded
@given(tiles, sides, parameter_sets)
def test_any_size_and_parameters_match_the_oracle(tile, size, parameters):
    assert_matches_oracle(tile, size, parameters)


@pytest.mark.parametrize("colour", COLOURS)
@pytest.mark.parametrize("wavelet", ["haar", "db4"])
def test_a_constant_tile_gains_no_noise(colour, wavelet):
    assert_matches_oracle(constant(97, 131, colour), 16, FEATURES | {"wavelet": wavelet})


def test_vertical_stripes_have_no_horizontal_detail():
    _, dwt = features(noise(1, 45).repeat(50, axis=0), size=8, **FEATURES)
    assert not dwt.any()


@pytest.mark.parametrize("shape", [(2, 3, 2), (1, 33, 40)])
def test_horizontal_detail_equals_pywavelets_for_every_wavelet(shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    for wavelet in WAVELETS:
        wanted = np.abs(pywt.dwt2(planes.astype(float), wavelet)[1][0])
        np.testing.assert_allclose(horizontal_detail(planes, wavelet), wanted, atol=1e-5)
