"""Patients and slides in file names. Each scheme is written out for 10 slides of 6 tiles."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from histocaps.pipeline.labels.names import find_in_names

SCHEMES = [
    "TCGA-ZZ-90{s:02}-01Z-00-DX{half}_{n}",
    "{serial}_tcga_zz_90{s:02}_{n}",
    "biopsy {s} [x={x},y=0,w=512,h=512]",
    "biopsy {s} [d=2.5,x={x},y=0,w=512,h=512]",
    "{serial:04X}_Lab-HE-{s:02}_00{half}.tif_Row_1_Col_{x}",
    "{serial:04X}_Lab-HE-{s:02}{block}_Row_1_Col_{x}",
    "16B00018{s:02}_Block_Region_1_0_{n}_xini_{x}_yini_59786",
    "102{s:02}_idx5_x{x}_y1101_class{c}",
    "x{x}_y0_H{s}",
    "SOB_B_{label}-14-2254{s}AB-40-00{n}",
    "S{s}_{n}",
    "{label}_{s:03}_{x}_0",
    "class{c}_K{s}_{n}",
    "{n}_patient_{s}",
    "{n}_slide{s}",
    "tile{n}_K{s}",
    "{word}_{n}",
    "{word}-x{x}-y0",
    "20x_K{s}_{n}",
    "K{s}_tile_{serial}",
]
WITHOUT = [
    "{serial}",
    "{n}",
    "{label}{serial}",
    "{label}_{serial}",
    "img_{serial}_class{c}",
    "tile_{x}_{y}",
    "tile_x{x}_y{y}",
    "{LABEL}-TCGA-AAI{word}{n}",
    "{serial:x}c0ffee{n}",
    "field{serial_pair}_copy{half_pair}",
]
WORDS = ["alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine"]


def written(scheme, by_slide):
    """Each tile's class and slide."""
    tiles = {}
    for slide in range(10):
        for n in range(6):
            serial, c = 6 * slide + n, (slide if by_slide else n) % 2
            parts = {
                "s": slide,
                "n": n,
                "half": n // 3,
                "block": "b" * (n // 3),
                "x": 512 * n,
                "y": 512 * slide,
            }
            parts |= {
                "serial": 977 * serial % 4001,
                "c": c,
                "label": "ab"[c],
                "LABEL": "AB"[c],
                "word": WORDS[slide],
            }
            name = scheme.format(**parts, serial_pair=serial // 2, half_pair=n % 2)
            tiles[f"{'ab'[c]}/{name}.png"] = "ab"[c], slide
    return tiles


def found_in(tiles):
    grouping, _ = find_in_names({tile: label for tile, (label, _) in tiles.items()})
    return grouping.names if grouping else {}


@pytest.mark.parametrize("by_slide", [True, False], ids=["one class a slide", "mixed slides"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_slides_are_found(scheme, by_slide):
    tiles = written(scheme, by_slide)
    found = found_in(tiles)
    pairs = {(slide, found[tile]) for tile, (_, slide) in tiles.items()}
    assert len(pairs) == len(set(found.values())) == 10


@pytest.mark.parametrize("scheme", WITHOUT)
def test_no_slides_are_invented(scheme):
    assert not found_in(written(scheme, by_slide=True))


def test_each_class_may_have_its_own_scheme():
    first, second = written("TCGA-ZZ-90{s:02}_{n}", True), written("lab_K{s}_{n}", True)
    tiles = {tile: each for tile, each in first.items() if each[0] == "a"}
    tiles |= {tile: each for tile, each in second.items() if each[0] == "b"}
    assert len(set(found_in(tiles).values())) == 10


@given(
    st.lists(st.text("ab1 2_-.x=[]é", min_size=1, max_size=12), min_size=1, max_size=30),
    st.randoms(),
)
def test_any_names_give_one_reading_whatever_their_order(stems, random):
    tiles = {f"{number % 2}/{stem}.png": (str(number % 2), 0) for number, stem in enumerate(stems)}
    assert found_in(tiles) == found_in(dict(random.sample(list(tiles.items()), len(tiles))))
