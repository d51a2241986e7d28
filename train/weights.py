"""Finds the pretrained weights that a recipe names, without the network and without Keras."""

import hashlib
import re
from importlib.util import find_spec
from pathlib import Path

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint

WEIGHT_FILES = ["*.json", "*.safetensors", "*.weights.h5"]  # Never code, and never a pickle.
HUB_NAME = r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*(?:@[\w.-]+)?)"


def require_extra() -> None:
    if not all(map(find_spec, ("keras_hub", "safetensors"))):
        raise InputError(
            "a backbone model needs the `backbone` extra, which is not installed. In a checkout, "
            "run `pip install -c constraints.txt -e '.[backbone]'` (see docs/backbone.md)."
        )


def find_weights(name: str) -> Path | str:
    """The folder of that name if there is one, or else the name on Hugging Face."""
    folder = paths.resolve(name)
    if (folder / "config.json").is_file():
        return folder
    if not folder.exists() and (match := re.fullmatch(HUB_NAME, name, re.ASCII)):
        return match[1]
    raise InputError(
        f"the weights {name!r} are neither a folder with a config.json nor a Hugging Face name "
        "such as timm/resnet18.a1_in1k."
    )


def weights_checksum(folder: Path) -> str:
    digests = {}
    for path in (path for pattern in WEIGHT_FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return fingerprint(digests)


def identify_weights(name: str) -> str:
    """Text that changes when the weights do. A name on Hugging Face stands for itself."""
    require_extra()
    found = find_weights(name)
    return weights_checksum(found) if isinstance(found, Path) else found
