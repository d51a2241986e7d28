"""Reads a pretrained image network with KerasHub, and builds it again from plain JSON."""

import math
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import read_json
from histocaps.train.weights import WEIGHT_FILES, find_weights, require_extra, weights_checksum


class Family(NamedTuple):
    learning_rate: float
    any_size: bool  # Whether one network takes both a training crop and the whole tile.


# A model folder can name these classes of KerasHub and no others.
FAMILIES = {
    "ResNetBackbone": Family(7e-4, any_size=True),
    "ViTBackbone": Family(3e-5, any_size=False),
    "DINOV2Backbone": Family(2e-5, any_size=False),
}
SUPPORTED = "allowed: a ResNet in timm's format, or a ViT or DINOv2 in that of transformers"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Trunk(TypedDict):
    """The network without its weights, as a model folder records it."""

    family: str
    config: dict[str, Any]
    checksum: str  # Of the files that it started from.


class Pretrained(NamedTuple):
    trunk: Trunk
    weights: list[NDArray[Any]]
    mean: list[float]
    deviation: list[float]


def _models() -> Any:
    require_extra()
    try:
        import keras_hub
    except ImportError as error:
        raise InputError(
            f"KerasHub does not work with the libraries here ({_first_line(error)}). Install the "
            "`backbone` extra, which picks versions that fit."
        ) from error
    return keras_hub.models


def build_trunk(trunk: Trunk) -> Any:
    """The network with random weights, in the current precision."""
    if trunk["family"] not in FAMILIES:
        raise InputError(f"the model's network is a {trunk['family']!r}; {SUPPORTED}.")
    return getattr(_models(), trunk["family"])(**trunk["config"])


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    try:
        return Path(
            snapshot_download(repository, revision=revision or None, allow_patterns=WEIGHT_FILES)
        )
    except Exception as error:  # The client passes on those of its HTTP library too.
        raise InputError(
            f"{name} is no folder here, and Hugging Face did not give it: {_first_line(error)}\n"
            "Check the name and the network, or give a folder that holds the model's files."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _input_scale(folder: Path) -> tuple[list[float], list[float]]:
    """The mean and deviation, from 0 to 255, that the network was trained to see removed."""
    stated = read_json(folder / "config.json").get("pretrained_cfg", {})
    if (file := folder / "preprocessor_config.json").exists():
        stated = {key.removeprefix("image_"): value for key, value in read_json(file).items()}
    mean, deviation = stated.get("mean", IMAGENET[0]), stated.get("std", IMAGENET[1])
    return [255.0 * each for each in mean], [255.0 * each for each in deviation]


def resize_positions(table: NDArray[Any], side: int) -> NDArray[Any]:
    """A ViT's position embeddings, (1 + patches, width), for a grid of `side` x `side` patches."""
    from keras import ops

    grid = table[1:].reshape(math.isqrt(len(table) - 1), -1, table.shape[-1])
    if len(grid) != side:
        grid = np.asarray(ops.image.resize(grid, (side, side), "bicubic"))
    return np.concatenate([table[:1], grid.reshape(side * side, -1)])


def _at_size(folder: Path, size: int) -> tuple[str, dict[str, Any], list[NDArray[Any]]]:
    """The family, configuration and weights of the network in `folder`, for tiles of `size`."""
    read = _models().Backbone.from_preset
    network = read(str(folder), load_weights=False)
    family = type(network).__name__
    if family not in FAMILIES:
        raise ValueError(f"it is a {family}")
    config = network.get_config()
    del config["dtype"], config["name"]  # The recipe decides one, and the other renames weights.
    side = None if FAMILIES[family].any_size else size
    config["image_shape"], options = [side, side, 3], {}
    if family == "DINOV2Backbone":
        config["use_mask_token"] = False  # It serves pretraining, and would get no gradient.
        options["image_shape"] = (size, size, 3)  # KerasHub resizes its positions as it reads.
    weights = []
    for weight in read(str(folder), **options).weights:
        if family == "ViTBackbone" and "position_embedding" in weight.path:
            weights.append(resize_positions(weight.numpy(), size // config["patch_size"][0]))
        elif weight.name != "mask_token":
            weights.append(weight.numpy())
    return family, config, weights


def load_pretrained(name: str, size: int) -> Pretrained:
    _models()  # Fails before any download.
    found = find_weights(name)
    folder = found if isinstance(found, Path) else _download(found)
    try:
        family, config, weights = _at_size(folder, size)
    except Exception as error:  # KerasHub passes on whatever reading the files raised.
        raise InputError(
            f"the network in {name} cannot be used ({_first_line(error)}); {SUPPORTED}, "
            "with safetensors weights."
        ) from error
    trunk = Trunk(family=family, config=config, checksum=weights_checksum(folder))
    return Pretrained(trunk, weights, *_input_scale(folder))
