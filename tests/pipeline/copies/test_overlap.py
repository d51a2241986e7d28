"""Tiles cut from one image are joined if they overlap, and only then."""

import numpy as np
import pytest

from histocaps.pipeline.copies import find_copies, signatures
from histocaps.pipeline.copies.anchors import find_anchors
from tests.pipeline.copies.test_grouping import MARKS, X
from tests.pipeline.copies.tiles import GLASS, SIDE, field, jpeg, thumbnails, turned


def groups_of(tiles):
    tiles = list(map(np.ascontiguousarray, tiles))
    return find_copies(signatures(thumbnails(tiles)), 1, list(map(find_anchors, tiles))).tolist()


def cut(image, corners, side=SIDE):
    return [image[y : y + side, x : x + side] for y, x in corners]


@pytest.mark.parametrize("quality", [None, 75])
@pytest.mark.parametrize(("side", "share"), [(150, 0.25), (150, 0.5), (150, 0.75), (96, 0.25)])
def test_a_grid_is_one_group_for_each_image(side, share, quality):
    corners = round(side * (1 - share)) * np.array(list(np.ndindex(3, 3)))
    tiles = [tile for seed in range(4) for tile in cut(field(seed, 400), corners, side)]
    found = groups_of([jpeg(each, quality) if quality else each for each in tiles])
    assert found == np.repeat(range(4), 9).tolist()


def test_pairs_at_random_offsets_and_in_other_colours():
    random, tiles = np.random.default_rng(0), []
    for seed in range(20):
        first, second = cut(field(seed, 300), [(0, 0), random.integers(20, 0.75 * SIDE, 2)])
        tiles += [jpeg(first, 90), np.uint8(0.8 * second + 10)]
    assert groups_of(tiles) == np.repeat(range(20), 2).tolist()


@pytest.mark.parametrize("shift", [1, 3, 5, 8])
def test_tiles_that_are_barely_shifted(shift):
    tiles = [tile for seed in range(8) for tile in cut(field(seed, 200), [(0, 0), (shift, shift)])]
    assert groups_of(tiles) == np.repeat(range(8), 2).tolist()


def test_tiles_that_only_touch_stay_apart():
    corners = SIDE * np.array(list(np.ndindex(6, 6)))
    assert groups_of(cut(field(0, 6 * SIDE), corners)) == list(range(36))


@pytest.mark.parametrize("mark", MARKS)
def test_near_blank_tiles_stay_apart(mark):
    random = np.random.default_rng(0)
    shades = [MARKS[mark](random) + random.normal(0, 2, X.shape) for _ in range(15)]
    assert groups_of(np.uint8(np.clip(GLASS - each[..., None], 0, 255)) for each in shades) == list(
        range(15)
    )


@pytest.mark.parametrize(("exposure", "groups"), [(1, 1), (0.9, 2)])
def test_families_are_joined_if_cut_from_one_image_and_not_if_photographed_apart(exposure, groups):
    first, second = cut(field(0, 300), [(0, 0), (0, 105)])
    shots = first, np.uint8(exposure * second)
    assert (
        len(set(groups_of(turned(each, angle) for each in shots for angle in (0, 5, 90)))) == groups
    )
