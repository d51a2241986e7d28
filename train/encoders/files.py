"""Finds the files of a pretrained network, in a folder or on Hugging Face."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint

WEIGHTS = ["model*.safetensors", "*.weights.h5"]  # Never code, and never a pickle.
FILES = ["*.json", *WEIGHTS]
HUB_NAME = r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?"
CONVERSION = (
    "python -c \"import torch, safetensors.torch as s; s.save_file(torch.load('pytorch_model.bin', "
    "map_location='cpu', weights_only=True), 'model.safetensors')\""
)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _download(repository: str, revision: str | None) -> Path:
    """A model that was fetched before is used as it is, so later runs need no network."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

    with suppress(LocalEntryNotFoundError):
        held = Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=FILES, local_files_only=True
            )
        )
        if (held / "config.json").is_file() and _files(held, WEIGHTS):
            return held
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=FILES))
    except Exception as error:  # The client passes on those of its HTTP library too.
        if any(isinstance(each, GatedRepoError) for each in (error, error.__cause__)):
            raise InputError(
                f"{repository} is gated. Ask for access on its page on Hugging Face, and then set "
                "HF_TOKEN to a token of that account."
            ) from error
        raise InputError(
            f"{repository} is no folder here, and Hugging Face did not give it: "
            f"{first_line(error)}\nCheck the name and the network, and set HF_TOKEN if the model "
            "is private or gated. Or give a folder that holds its files."
        ) from error


def find_folder(name: str) -> Path:
    """The folder of that name if there is one, or else a download from Hugging Face."""
    folder = paths.resolve(name)
    if not folder.exists() and (match := re.fullmatch(HUB_NAME, name, re.ASCII)):
        folder = _download(match[1], match[2])
    if not (folder / "config.json").is_file():
        raise InputError(
            f"the weights {name!r} are neither a folder with a config.json nor such a model on "
            "Hugging Face, as facebook/dinov2-small is."
        )
    if not _files(folder, WEIGHTS):
        raise InputError(
            f"{name} has no model.safetensors. A pickle such as pytorch_model.bin can run code, so "
            "histocaps opens none. If you trust it, put it in a folder with its JSON files, give "
            f"that folder as the weights, and convert it there with PyTorch:\n  {CONVERSION}"
        )
    return folder


def files_state(folder: Path) -> str:
    """Changes whenever the files may have, and is quick to take."""
    states = ((str(path), path.stat()) for path in _files(folder, FILES))
    return fingerprint([(name, each.st_size, each.st_ctime_ns) for name, each in states])


def files_checksum(folder: Path) -> str:
    digests = {}
    for path in _files(folder, FILES):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return fingerprint(digests)
