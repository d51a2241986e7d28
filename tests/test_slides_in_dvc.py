"""A probe from a folder of slides, by `init` and real DVC."""

import json
import shutil

import pytest

from tests.slides import SIDE, box, feature, write_annotated, write_annotations
from tests.support import cluster, contents, ran, rows, run, set_params, shell, write_weights

pytestmark = pytest.mark.slow
STORES = {"raw", "enhance", "features", "embed", "embed_shifts", "group"}


def test_from_slides_to_a_report_and_back_to_a_map(tmp_path):
    write_annotated(tmp_path / "slides")
    run(tmp_path, "init", "work", "--source", "slides", "--model", "probe")
    work = tmp_path / "work"
    write_weights(work / "encoder", "lunit")
    set_params(work, {"data.size": SIDE, "probe.weights": "encoder", "probe.size": 48})
    with cluster(tmp_path) as (address, add_worker):
        add_worker(threads=2)
        assert address in shell(work, "dvc", "repro", env={"HISTOCAPS_SCHEDULER": address})
    page = (work / "data/report/index.html").read_text()
    assert page.count("8 used, 1 unannotated</figcaption>") == 6
    assert "0.5 microns per pixel" in (work / "data/report/methods.txt").read_text()

    run(work, "predict", "--model", "data/models/probe", "../slides", "--maps", "maps")
    found = {row["tile"]: row["predicted"] for row in rows(work / "predictions.csv")}
    scored = rows(work / "data/reports/probe/predictions.csv")
    assert [found[row["tile"]] for row in scored] == [row["predicted"] for row in scored]

    write_annotations(tmp_path / "slides/s0.geojson", [feature("airy", box(0, 0, 2, 2))])
    changes = ("-S", "split.seed=1", "-S", "probe.layers=last")
    again = ran(shell(work, "dvc", "exp", "run", *changes))
    assert {"split", "train@probe", "report"} <= again and not again & STORES
    assert (
        "class token." in json.loads((work / "data/models/probe/model.json").read_text())["chosen"]
    )

    built = contents(work / "data/stores")
    shutil.rmtree(work / "data/.work")
    run(work, "pipeline", "all")  # On this machine alone.
    assert contents(work / "data/stores") == built
