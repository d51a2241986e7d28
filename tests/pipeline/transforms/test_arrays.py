"""Reused buffers must never show in a result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from histocaps.pipeline.transforms.arrays import scratch
from histocaps.pipeline.transforms.enhance import enhance, enhance_steps
from histocaps.pipeline.transforms.features import features
from histocaps.pipeline.transforms.resize import resample, shrink_tile
from tests.pipeline.transforms.tiles import ENHANCE, FEATURES, noise, tissue


def transform(tile):
    return [
        shrink_tile(tile, 20),
        resample(tile, (30, 25)),
        enhance(tile, size=20, **ENHANCE),
        *enhance_steps(tile, **ENHANCE).values(),
        *features(tile, size=20, **FEATURES),
    ]


def as_bytes(results):
    return [each.tobytes() for each in results]


def in_a_new_thread(tile):
    with ThreadPoolExecutor(1) as pool:
        return as_bytes(pool.submit(transform, tile).result())


def test_results_depend_on_neither_the_thread_nor_earlier_or_later_tiles():
    tiles = [tissue(96, 96), noise(33, 70), noise(1, 1), tissue(101, 47), noise(96, 96)]
    wanted = [in_a_new_thread(tile) for tile in tiles]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(transform, tiles * 8))
    assert [as_bytes(each) for each in results] == wanted * 8


def test_a_strided_view_gives_the_same_result_as_its_copy():
    view = noise(40, 60)[::-1, ::2, ::-1].swapaxes(0, 1)
    assert as_bytes(transform(view)) == as_bytes(transform(view.copy()))


def test_a_name_keeps_one_buffer_for_all_smaller_shapes():
    large = scratch("test", (40, 40))
    assert np.shares_memory(large, scratch("test", (3, 5), np.uint8))
    assert not np.shares_memory(large, scratch("another test", (40, 40)))
