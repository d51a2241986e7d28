"""Only new content is decoded and transformed, and what is kept for that stays bounded."""

import shutil

import pytest

from histocaps.pipeline.sources import tiles
from tests.support import contents, put, set_params, stages, tissue, write_tiles

STORES = ("scan", "raw", "enhance", "features", "group")


@pytest.fixture
def decoded(monkeypatch):
    """A list that grows by one for each tile that a stage decodes."""
    found, real = [], tiles.decode
    monkeypatch.setattr(tiles, "decode", lambda *given: found.append(1) or real(*given))
    return found


def results(folder):
    return contents(folder / "data/stores"), (folder / "data/copies.csv").read_bytes()


def test_a_first_build_decodes_each_tile_once(workspace, decoded):
    write_tiles(workspace / "tiles", range(3))
    stages(workspace, *STORES)
    assert len(decoded) == 18


def test_added_moved_and_removed_tiles_give_a_fresh_builds_bytes(built, decoded):
    put(built / "tiles/airy/a_new_one.png", tissue("airy", 20))
    put(built / "tiles/airy/secret1_0.png", tissue("airy", 21))
    (built / "tiles/airy/secret2_0.png").rename(built / "tiles/fibrous/moved.png")
    (built / "tiles/crowded/secret3_1.png").unlink()
    stages(built, *STORES)
    assert len(decoded) == 2
    updated = results(built)
    shutil.rmtree(built / "data/.work")
    stages(built, "enhance", "features", "raw", "group")  # So each decodes for itself.
    assert len(decoded) == 2 + 4 * 48
    assert results(built) == updated


def test_a_damaged_row_is_made_again(built, decoded):
    before, file = results(built), max(built.glob("data/.work/rows/features/*/*.npy"))
    file.write_bytes(file.read_bytes()[:-9] + b"nine more")
    stages(built, "features")
    assert (len(decoded), results(built)) == (16, before)


def test_an_experiment_keeps_its_baseline_and_older_rows_go(built, decoded):
    def size():
        return sum(map(len, contents(built / "data/.work/rows/enhance").values()))

    first = size()
    for gamma in (1.5, 2, 1.2, 2):
        set_params(built, {"enhance.gamma": gamma})
        stages(built, "enhance")
    assert (len(decoded), size()) == (2 * 48, 2 * first)
    for file in built.glob("tiles/*/secret[1-7]*"):
        file.unlink()
    for _ in range(2):
        stages(built, *STORES)
    assert len(decoded) == 2 * 48
    assert size() - first < first / 6
