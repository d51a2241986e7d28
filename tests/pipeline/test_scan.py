import os
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from histocaps.pipeline.sources import containers, survey
from tests.support import contents, encoded, noise, put, rows, run, set_params, stages


@pytest.fixture
def tiles(workspace):
    for number, name in enumerate(["a b/x.png", "a b/Y.PNG", "é'\"$c/x.png"]):
        put(workspace / "tiles" / name, noise(number))
    return workspace / "tiles"


def scanned(workspace):
    stages(workspace, "scan")
    return {
        name: text
        for name, text in contents(workspace / "data").items()
        if "/" not in name and name != "reading.json"
    }


def test_clutter_is_ignored_and_nothing_depends_on_place(workspace, tiles, monkeypatch):
    clean = scanned(workspace)
    assert len(rows(workspace / "data/files.csv")) == 3
    for name in (".DS_Store", "__MACOSX/a b/x.png", "a b/._x.png", "a b/Thumbs.db", "notes.txt"):
        put(tiles / name, b"clutter")
    put(tiles / ".ipynb_checkpoints/x.png", noise(9))
    before = contents(tiles)
    shutil.make_archive(workspace / "my tiles", "zip", tiles)
    (tiles / "a b/loop").symlink_to(tiles)
    (workspace / "link").symlink_to(tiles)
    monkeypatch.setenv("HOME", str(workspace))
    for place in ("tiles", "my tiles.zip", "~/link", str(tiles)):
        set_params(workspace, {"data.source": place})
        assert scanned(workspace) == clean
    assert contents(tiles) == before


def test_checksums_are_remembered_until_a_file_changes(workspace, tiles, monkeypatch):
    monkeypatch.setattr(survey, "SETTLED", 0)
    first, opened = scanned(workspace), []
    monkeypatch.setattr(
        survey, "read", lambda *args: opened.append(args[1]) or containers.read(*args)
    )
    assert scanned(workspace) == first
    assert not opened
    status = (tiles / "a b/x.png").stat()
    put(tiles / "a b/x.png", noise(7))
    os.utime(tiles / "a b/x.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert scanned(workspace)["files.csv"] != first["files.csv"]
    assert opened == ["a b/x.png"]


@pytest.mark.parametrize("name", ["../out.png", "/abs.png", "a/../../out.png", "..\\out.png"])
def test_a_zip_member_outside_the_zip_is_refused(workspace, name):
    with zipfile.ZipFile(workspace / "t.zip", "w") as archive:
        archive.writestr(name, encoded(noise(0)))
    set_params(workspace, {"data.source": "t.zip"})
    assert "outside itself" in run(workspace, "pipeline", "scan", fails=True)


def test_a_member_that_unpacks_too_far_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(containers, "MAX_FILE_BYTES", 2**20)
    with zipfile.ZipFile(workspace / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/big.png", bytes(2**21))
    set_params(workspace, {"data.source": "t.zip"})
    assert "a/big.png: 2 MB, over the limit" in run(workspace, "pipeline", "scan", fails=True)


@pytest.mark.parametrize(
    ("files", "place", "message"),
    [
        ([], "tiles", "does not exist"),
        (["tiles/notes.txt"], "tiles", "holds no JPEG"),
        (["t.h5"], "t.h5", "is HDF5. Save each tile"),
        (["t.tar.gz"], "t.tar.gz", "Unpack it with `tar -xf`"),
        (["tiles/x.npz"], "tiles", "x.npz is NumPy arrays"),
        (["tiles/data/x.parquet"], "tiles", "Parquet"),
        (["t.zip"], "t.zip", "not a folder or a whole zip"),
        (["tiles/x.png", "tiles/y.png"], "tiles", "no tile has a label"),
        (["tiles/a/x.png"], "tiles", "two or more"),
        (
            [*(f"tiles/a/{n}.png" for n in range(5)), "tiles/b/s.svs"],
            "tiles",
            "folder of their own",
        ),
    ],
)
def test_an_unusable_source_says_why(workspace, files, place, message):
    for name in files:
        put(workspace / name, noise(0))
    set_params(workspace, {"data.source": place})
    assert message in run(workspace, "pipeline", "scan", fails=True)


def test_the_demo_has_five_classes_and_its_copies_are_found(tmp_path):
    set_params(tmp_path, {})
    assert "synthetic" in stages(tmp_path, "scan", "raw", "group", "split")
    split = rows(tmp_path / "data/split.csv")
    pairs = {(row["tile"].partition("_copy")[0], row["group"]) for row in split}
    assert len({row["label"] for row in split}) == 5
    assert len(pairs) == len({field for field, _ in pairs}) == len({group for _, group in pairs})


def test_threads_read_a_zip_rightly(tmp_path):
    """Without a lock, this fails on Python 3.12.1 and 3.13.0."""
    members = {f"{number}.png": noise(number, 40, 40).tobytes() for number in range(50)}
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.extra = b"\xfe\xca\x04\x00more"  # Skipping such a field is the faulty step.
            archive.writestr(member, content)
    source, pause = containers.Zip(tmp_path / "t.zip"), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda name: containers.read(source, name), 60 * list(members)))
    finally:
        sys.setswitchinterval(pause)
    assert found == 60 * list(members.values())
