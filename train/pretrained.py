"""Reads a pretrained image network with KerasHub, and builds it again from plain JSON."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import InputError
from pipeline.files import read_json
from pipeline.inputs.weights import WEIGHT_FILES, find_weights, require_extra, weights_checksum
from pipeline.params import BackboneRecipe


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
    recipe: BackboneRecipe  # With what the family decides filled in.
    trunk: Trunk
    weights: dict[str, NDArray[Any]]
    mean: list[float]
    deviation: list[float]


def _models() -> Any:
    require_extra()
    import keras_hub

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


def _at_size(folder: Path, size: int) -> tuple[str, dict[str, Any], dict[str, NDArray[Any]]]:
    """The family, configuration and weights of the network in `folder`, for tiles of `size`."""
    read = _models().Backbone.from_preset
    network = read(str(folder))
    family = type(network).__name__
    if family not in FAMILIES:
        raise ValueError(f"it is a {family}")
    config = {key: value for key, value in network.get_config().items() if key != "dtype"}
    if not FAMILIES[family].any_size:
        patch = int(np.max(config["patch_size"]))
        config["image_shape"] = [size, size, 3]
    if family == "DINOV2Backbone":  # KerasHub resizes these positions as it reads them.
        config["use_mask_token"] = False
        network = read(str(folder), image_shape=(size, size, 3), use_mask_token=False)
    weights = {weight.path: weight.numpy() for weight in network.weights}
    if family == "ViTBackbone":
        (path,) = (path for path in weights if "position_embedding" in path)
        weights[path] = resize_positions(weights[path], size // patch)
    return family, config, weights


def load_pretrained(recipe: BackboneRecipe) -> Pretrained:
    require_extra()
    found = find_weights(recipe.weights)
    folder = found if isinstance(found, Path) else _download(found)
    try:
        family, config, weights = _at_size(folder, recipe.size)
    except Exception as error:  # KerasHub passes on whatever reading the files raised.
        raise InputError(
            f"the network in {recipe.weights} cannot be used ({_first_line(error)}); {SUPPORTED}, "
            "with safetensors weights."
        ) from error
    filled = replace(
        recipe,
        learning_rate=recipe.learning_rate or FAMILIES[family].learning_rate,
        crop=recipe.crop if FAMILIES[family].any_size else None,
    )
    trunk = Trunk(family=family, config=config, checksum=weights_checksum(folder))
    return Pretrained(filled, trunk, weights, *_input_scale(folder))
