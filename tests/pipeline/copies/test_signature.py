import numpy as np
import pytest

from histocaps.pipeline.copies import signatures
from tests.pipeline.copies.tiles import field, thumbnails


def test_a_row_depends_only_on_its_own_tile():
    images = thumbnails(field(seed) for seed in range(5))
    blocks = [signatures(images[:2]), signatures(images[2:2]), signatures(images[2:])]
    assert np.concatenate(blocks).tobytes() == signatures(images).tobytes()


def test_holds_the_luma_and_the_local_mean_colour():
    images = thumbnails([field(0), np.full((50, 50, 3), 255, np.uint8)])
    rows = signatures(images)
    np.testing.assert_allclose(rows["grey"], images @ [0.299, 0.587, 0.114], atol=1)
    np.testing.assert_allclose(
        rows["colour"], images.reshape(2, 10, 5, 10, 5, 3).mean(axis=(2, 4)), atol=0.5
    )


@pytest.mark.parametrize(
    "images",
    [np.zeros((1, 64, 64, 3), np.uint8), np.zeros((50, 50, 3), np.uint8), np.zeros((1, 50, 50, 3))],
)
def test_rejects_other_images(images):
    with pytest.raises(ValueError, match=r"`images` must be uint8 of shape \(n, 50, 50, 3\)"):
        signatures(images)
