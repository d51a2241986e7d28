import cv2
import numpy as np
import pytest

from histocaps.pipeline.copies import find_copies, grouping, shortlist, signatures
from tests.pipeline.copies.tiles import (
    GLASS,
    SIDE,
    augmented,
    cropped,
    field,
    groups_of,
    jpeg,
    resized,
    thumbnails,
    turned,
)

COPIES = {
    "exact": np.copy,
    "re-encoded": lambda image: jpeg(image, 30),
    "resized": lambda image: resized(image, 64),
    "flipped": np.fliplr,
    "recoloured": lambda image: np.uint8(255 * (image[::-1] / 255) ** [1.5, 0.8, 0.6]),
    "stain-normalised": lambda image: np.uint8((image - image.mean((0, 1))) / 3 + [200, 120, 160]),
    "quarter turn": np.rot90,
    "turned 45": lambda image: cropped(image, 45),
    "turned 200, flipped": lambda image: cropped(image, 200)[::-1],
    "zoomed": lambda image: turned(image, 0, 0.5, 0.5),
    "stretched 19": lambda image: augmented(image, 19),
    "stretched 23, flipped": lambda image: augmented(image, 23)[::-1],
    "stretched 25, quarter turn": lambda image: np.rot90(augmented(image, -25)),
}

Y, X = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
MARKS = {
    "glass": lambda rng: 0 * X,
    "vignette": lambda rng: rng.uniform(30, 40) * (X**2 + Y**2),
    "field stop": lambda rng: 200.0 * (np.hypot(X, Y) > rng.uniform(0.8, 0.9)),
    "edge": lambda rng: 100.0 * (X + rng.uniform(-1, 1) * Y > rng.uniform(-0.1, 0.1)),
    "corner": lambda rng: 100.0 * (np.minimum(X, Y) > rng.uniform(-0.1, 0.1)),
    "speck": lambda rng: 150.0 * (np.hypot(X, Y) < rng.uniform(0.05, 0.2)),
}


@pytest.fixture(scope="module")
def fields():
    return [field(seed) for seed in range(20)]


@pytest.fixture(scope="module")
def families(fields):
    """Signatures of 30 copies of each field in a random order, and the field of each."""
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.repeat(np.arange(len(fields)), 30))
    copies = [
        augmented(fields[source], rng.uniform(-25, 25))[:: rng.choice([-1, 1])]
        for source in sources
    ]
    return signatures(thumbnails(copies)), sources


def same_partition(first, second):
    return np.array_equal(first[:, None] == first, second[:, None] == second)


def two_shots(shift):
    """Two families of copies, photographed `shift` of a tile apart and at different exposures."""
    slide, start = field(0, 2 * SIDE), round(shift * SIDE)
    shots = slide[:SIDE, :SIDE], (slide[:SIDE, start : start + SIDE] * 0.85).astype(np.uint8)
    return [[augmented(shot, degrees) for degrees in (2, -14, 24)] for shot in shots]


@pytest.mark.parametrize("kind", COPIES)
def test_finds_a_lone_copy(fields, kind):
    assert groups_of(fields + [COPIES[kind](image) for image in fields]) == 2 * list(range(20))


def test_finds_copies_stretched_along_different_directions(fields):
    copies = [augmented(image, degrees) for degrees in (25, -22) for image in fields]
    assert groups_of(copies) == 2 * list(range(20))


def test_finds_whole_families_and_numbers_them_by_first_appearance(families):
    rows, sources = families
    groups = find_copies(rows, workers=1)
    assert same_partition(groups, sources)
    assert list(dict.fromkeys(groups.tolist())) == list(range(20))


def test_neither_workers_nor_row_order_matter(families, monkeypatch):
    # A search this weak misses links, so that any difference in its course would show.
    monkeypatch.setattr(shortlist, "LEAF_SIZE", 64)
    monkeypatch.setattr(grouping, "BLOCK", 32)
    monkeypatch.setattr(grouping, "CENTRED", grouping.CENTRED._replace(rounds=1))
    monkeypatch.setattr(grouping, "RECOLOURED", grouping.CENTRED._replace(rounds=0))
    monkeypatch.setattr(grouping, "SHIFTED", grouping.SHIFTED._replace(rounds=0))
    rows = families[0][:150]
    groups = find_copies(rows, workers=1)
    assert 20 < len(set(groups)) < 100
    assert np.array_equal(find_copies(rows, workers=3), groups)
    assert same_partition(find_copies(rows[::-1], workers=1)[::-1], groups)


@pytest.mark.parametrize("change", [np.copy, np.fliplr, np.rot90])
def test_joins_families_that_show_one_field_shifted(change):
    first, second = two_shots(shift=0.3)
    assert groups_of(first + [change(image) for image in second]) == [0] * 6


def test_keeps_neighbouring_fields_apart():
    first, second = two_shots(shift=0.65)
    assert groups_of(first + second) == [0, 0, 0, 1, 1, 1]


def test_keeps_unrelated_tiles_apart():
    assert groups_of(field(seed) for seed in range(200)) == list(range(200))


@pytest.mark.parametrize("noise", [1, 12])
@pytest.mark.parametrize("mark", MARKS)
def test_near_blank_tiles_stay_apart(mark, noise):
    rng = np.random.default_rng(0)
    shades = [MARKS[mark](rng) + rng.normal(0, noise, X.shape) for _ in range(15)]
    images = [np.clip(GLASS - shade[..., None], 0, 255).astype(np.uint8) for shade in shades]
    assert groups_of(images) == list(range(15))


def test_a_shared_black_border_does_not_join_tiles(fields):
    mask = cv2.circle(np.zeros((SIDE, SIDE, 3), np.uint8), (75, 75), 60, (1, 1, 1), -1)
    assert groups_of([image * mask for image in fields]) == list(range(20))


def test_blank_tiles_join_nothing():
    levels = np.tile(np.array([255, 0, 254], np.uint8), 1000)
    images = np.broadcast_to(levels[:, None, None, None], (3000, 50, 50, 3))
    assert find_copies(signatures(images), workers=1).tolist() == list(range(3000))


@pytest.mark.parametrize(
    ("seeds", "groups"), [([], []), ([7], [0]), ([7, 7], [0, 0]), ([7, 8], [0, 1])]
)
def test_tiny_sets(seeds, groups):
    assert groups_of(field(seed) for seed in seeds) == groups


def test_rejects_what_is_not_signatures():
    with pytest.raises(ValueError, match="`signatures` must have shape"):
        find_copies(np.zeros((2, 50, 50, 3), np.uint8), workers=1)
