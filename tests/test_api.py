"""`from histocaps import ...`, as a user's own program meets it."""

import doctest
import json
import sys
from contextlib import chdir

import numpy as np
import pytest
from PIL import Image

from histocaps import Classifier, InputError, classifier, dataset
from tests.support import copy_checkout, edit, run, shell, tissue

UNTOUCHED = """
import json, logging, os, warnings
import cv2, numpy, PIL.Image, PIL.ImageFile

def state():
    pillow = PIL.ImageFile.MAXBLOCK, logging.getLogger("PIL").handlers[:]
    return dict(os.environ), warnings.filters[:], cv2.getNumThreads(), pillow

before = state()
from histocaps import Classifier, InputError
assert state() == before
found = Classifier("data/models/capsnet").predict(["tiles/airy/secret0_0.png"])
assert state()[2:] == before[2:]
assert not {"KERAS_BACKEND", "TF_ENABLE_ONEDNN_OPTS"} & os.environ.keys() - before[0].keys()
print(found[0].tile)
"""


@pytest.mark.parametrize("module", [classifier, dataset])
def test_the_examples_in_the_docstrings(trained, module):
    with chdir(trained):
        failed, attempted = doctest.testmod(module)
    assert (failed, attempted > 3) == (0, True)


@pytest.mark.slow
def test_it_works_beside_a_users_own_modules_and_leaves_their_settings(trained):
    for name in ("train.py", "pipeline.py"):
        (trained / name).write_text("raise SystemExit('The script of the user ran.')")
    assert "secret0_0.png" in shell(trained, sys.executable, "-c", UNTOUCHED)


def test_a_pillow_image_is_read_like_its_file(trained, tmp_path):
    model, exif = Classifier(trained / "data/models/capsnet"), Image.Exif()
    exif[0x0112] = 6
    plain = Image.fromarray(tissue("airy", 0))
    for number, image in enumerate([plain, plain.convert("RGBA"), plain.convert("P")]):
        image.save(path := tmp_path / f"{number}.png", exif=exif)
        with Image.open(path) as opened:
            direct, *others = model.predict(path) + model.predict(opened) + model.predict([opened])
        assert [each.probabilities for each in others] == 2 * [direct.probabilities]
    with pytest.raises(InputError, match="no fixed range"):
        model.predict(plain.convert("F"))


@pytest.mark.parametrize(
    ("name", "what"), [("fft", "the fft transform's result"), ("check logits", "network's output")]
)
def test_a_model_that_is_not_reproduced_refuses_to_predict(trained, name, what):
    from histocaps.pipeline.files import checksum

    folder = trained / "data/models/cnn"
    with np.load(folder / "check.npz") as saved:
        np.savez(folder / "check.npz", **dict(saved) | {name: saved[name] * 1.02})
    card = json.loads((folder / "model.json").read_text())
    card["files"]["check.npz"] = checksum((folder / "check.npz").read_bytes())
    (folder / "model.json").write_text(json.dumps(card))
    assert what in run(trained, "predict", "--model", folder, "tiles", fails=True)
    assert not (trained / "predictions.csv").exists()


@pytest.mark.slow
def test_a_model_from_edited_transforms_predicts_only_with_that_code(built):
    """In a read-only install with no home, too: there is then nowhere to cache kernels."""
    params = (built / "params.yaml").read_bytes()
    copy_checkout(built)
    (built / "params.yaml").write_bytes(params)
    edit(built / "pipeline/transforms/features/spectrum.py", "np.log(2)", "np.log10(2)")
    for package in built.glob("*/**/__init__.py"):
        package.with_name("__pycache__").touch()  # As a file, it is in the way even for root.
    homeless = {"HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null"}
    shell(built, sys.executable, "-m", "histocaps", "pipeline", "features", env=homeless)
    run(built, "train", "fit", "cnn")  # With other code than built the stores.
    predict = ("predict", "--model", "data/models/cnn", "tiles")
    assert "the fft transform's result" in run(built, *predict, fails=True)
    shell(built, sys.executable, "-m", "histocaps", *predict, env=homeless)
