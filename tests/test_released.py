"""Each zip in `released/` is a small synthetic workspace as that release wrote it."""

import shutil

import pytest
from ruamel.yaml import YAML

from histocaps import Classifier, __version__
from histocaps.params import load_params
from histocaps.pipeline.stores.check import agrees
from histocaps.pipeline.stores.format import Store, address
from histocaps.train.saved import SavedModel
from tests.support import ROOT, probabilities, rows, run, stages


@pytest.fixture(params=sorted((ROOT / "tests/released").glob("*.zip")), ids=lambda path: path.stem)
def released(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_its_stores_open_whole(released):
    assert run(released, "inspect").count("integrity   ok") == 4


@pytest.mark.slow
def test_its_models_give_the_same_predictions(released):
    for saved in (released / "data/models").iterdir():
        before = rows(released / "data/reports" / saved.name / "predictions.csv")
        model = SavedModel(saved)
        stores = (
            Store(released / f"data/stores/{store}.zarr", array)
            for store, array in map(address, model.recipe.tensors)
        )
        from_stores = model.probabilities([each.block(0) for each in stores])
        from_tiles = Classifier(saved).predict(released / "tiles")
        for old, stored, alone in zip(before, from_stores, from_tiles, strict=True):
            assert stored == pytest.approx(probabilities(old), abs=1e-4)
            assert list(alone.probabilities.values()) == pytest.approx(probabilities(old), abs=0.01)
        run(released, "evaluate", "--model", saved, "tiles")


def test_its_stores_are_built_again_alike(released):
    """Another processor may round a few values differently, so the bytes are not compared."""
    before = {path.name: Store(path) for path in (released / "data/stores").iterdir()}
    values = {name: store.block(0) for name, store in before.items()}
    stages(released, "scan", "raw", "enhance", "features")
    for name, old in before.items():
        new = Store(old.path)
        assert agrees(new.block(0), values[name])
        assert new.attributes | {"checksums": 0} == old.attributes | {"checksums": 0}


def test_upgrade_keeps_the_users_settings_and_adds_the_rest(released):
    (released / ".gitignore").write_text("/mine\n")
    before = load_params(released / "params.yaml")
    run(released, "upgrade")
    assert load_params(released / "params.yaml") == before
    written = YAML().load(released / "params.yaml")
    assert (written["version"], written["loss"]["folds"]) == (__version__, 3)
    assert "average" not in (released / "params.yaml").read_text()
    assert (released / "dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()
    assert {"/mine", "/data/*"} < set((released / ".gitignore").read_text().splitlines())
