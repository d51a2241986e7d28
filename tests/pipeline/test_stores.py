import json
import shutil
import warnings

import numpy as np
import pytest
import xarray
from PIL import Image

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.stores.format import Store
from tests import oracle
from tests.support import encoded, noise, put, rows, run, set_params, stages, tissue

STORE_NAMES = ("raw", "enhanced", "fft", "dwt")


def store(workspace, name):
    return Store(workspace / f"data/stores/{name}.zarr")


def test_stores_hold_the_plain_definition_and_open_in_xarray(tmp_path):
    tiles = {f"a/{field:02}.png": tissue("airy", field % 8) for field in range(18)}
    tiles |= {f"b/{level}.png": np.full((64, 64, 3), level, np.uint8) for level in (0, 128, 255)}
    for name, pixels in tiles.items():
        put(tmp_path / "tiles" / name, pixels)
    set_params(tmp_path, {"data.source": "tiles"})
    stages(tmp_path, "scan", "raw", "enhance", "features")
    expected = [oracle.tensors(pixels) for pixels in tiles.values()]
    for name, dtype in zip(STORE_NAMES, ["uint8", "uint8", "float16", "float16"], strict=True):
        with warnings.catch_warnings(action="error"):
            opened = xarray.open_zarr(tmp_path / f"data/stores/{name}.zarr")
        assert opened.image.dims == ("tile", "y", "x", "channel")
        assert opened.image.dtype == dtype
        assert opened.tile.values.tolist() == list(tiles)
        for found, each in zip(opened.image.values, expected, strict=True):
            assert oracle.error(name, found, each[name]) <= oracle.TOLERANCE[name]


def test_unreadable_files_are_named_together_or_skipped_everywhere(workspace):
    good = {
        "a/1.png": noise(1),
        "a/9.png": noise(2),
        "b/1.png": noise(3),
        "b/odd.png": noise(4, 1, 7),
    }
    cut = encoded(noise(5, 64, 64), "JPEG")[:1500]
    bad = {"a/2_empty.png": b"", "a/3_text.jpg": b"hello", "a/4_cut.jpg": cut}
    for name, content in (good | bad).items():
        put(workspace / "tiles" / name, content)
    stages(workspace, "scan")
    message = run(workspace, "pipeline", "raw", fails=True)
    assert all(name in message for name in [*bad, "data.on_error=skip"])
    assert not (workspace / "data/stores").exists()

    set_params(workspace, {"data.on_error": "skip"})
    stages(workspace, "scan", "raw", "enhance", "features")
    assert [row["tile"] for row in rows(workspace / "data/skipped.csv")] == list(bad)
    for name in STORE_NAMES:
        assert store(workspace, name).tiles == list(good)
        assert np.isfinite(store(workspace, name).block(0)).all()
    assert np.abs(store(workspace, "raw").take([1]) - oracle.tensors(noise(2))["raw"]).max() <= 1


@pytest.mark.parametrize("stage", ["raw", "enhance", "features"])
def test_a_file_changed_after_the_scan_is_noticed(built, stage):
    shutil.rmtree(built / "data/.work")
    put(built / "tiles/airy/secret3_0.png", noise(0, 64, 64))
    assert "secret3_0.png changed after the scan" in run(built, "pipeline", stage, fails=True)


@pytest.mark.parametrize("file", ["image/c.1.0.0.0", "image/zarr.json", "tile/c.0", "zarr.json"])
@pytest.mark.parametrize("damage", ["delete", "cut"])
def test_damage_is_never_read_as_zeros(built, file, damage):
    path = built / "data/stores/raw.zarr" / file
    if damage == "delete":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-9])
    for command in (("inspect", "raw"), ("train", "fit", "capsnet")):
        message = run(built, *command, fails=True)
        assert "missing" in message or "damaged" in message


def test_a_newer_format_is_refused(built):
    path = built / "data/stores/fft.zarr/zarr.json"
    metadata = json.loads(path.read_text())
    metadata["attributes"]["format_version"] += 1
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="Upgrade histocaps"):
        store(built, "fft")


def test_inspect_describes_and_draws(built):
    text = run(built, "inspect", "enhanced")
    red = np.concatenate(list(store(built, "enhanced").blocks()))[..., 0]
    for part in ("(48, 50, 50, 3)", "uint8", "airy 16", "gamma=2.0", f"{red.min()} to {red.max()}"):
        assert part in text
    assert run(built, "inspect").count("integrity   ok") == 4
    run(built, "inspect", "--tile", "airy/secret1_0", "--out", "one.png")
    run(built, "inspect", "--sample", 3, "--out", "three.png")
    with Image.open(built / "one.png") as one, Image.open(built / "three.png") as three:
        assert three.height == pytest.approx(3 * one.height, abs=3)
    assert "fits several" in run(
        built, "inspect", "--tile", "secret1_0", "--out", "x.png", fails=True
    )
