import shutil
import signal

import pytest
from hypothesis import settings

from tests.support import TINY, run, set_params, write_tiles

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
# A shell starts background jobs deaf to Ctrl-C, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def workspace(tmp_path):
    """Tiny parameters, and no tiles yet."""
    set_params(tmp_path, TINY)
    return tmp_path


@pytest.fixture(scope="session")
def _built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    set_params(folder, TINY)
    write_tiles(folder / "tiles")
    run(folder, "pipeline", "all")
    return folder


@pytest.fixture(scope="session")
def _trained(_built, tmp_path_factory):
    folder = shutil.copytree(_built, tmp_path_factory.mktemp("trained"), dirs_exist_ok=True)
    for model in ("capsnet", "cnn"):
        run(folder, "train", "fit", model)
        run(folder, "train", "evaluate", model)
    return folder


@pytest.fixture
def built(_built, tmp_path):
    """A workspace with its stores and split."""
    return shutil.copytree(_built, tmp_path / "work")


@pytest.fixture
def trained(_trained, tmp_path):
    """A workspace with both models fitted and evaluated."""
    return shutil.copytree(_trained, tmp_path / "work")


def pytest_collection_modifyitems(items):
    """Whatever fits a model is slow."""
    for item in items:
        if "trained" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
