"""The one loader of pretrained networks. It builds them again from plain JSON and arrays."""

from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import read_json
from histocaps.train.encoders import presets, read_vit, resnet
from histocaps.train.encoders.checkpoint import (
    Checkpoint,
    Config,
    SizeError,
    UnusableError,
    Weights,
)
from histocaps.train.encoders.files import find_folder
from histocaps.train.encoders.known import remembered_checksum

SUPPORTED = (
    "allowed: a ResNet or ViT in timm's format, a ViT or DINOv2 in that of transformers, or a "
    "KerasHub preset of those"
)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Trunk(TypedDict):
    """The network without its weights, as a model folder records it."""

    family: str  # vit, resnet, or one of KerasHub's classes.
    config: Config
    checksum: str  # Of the files that it started from.


class Pretrained(NamedTuple):
    trunk: Trunk
    weights: Weights
    mean: list[float]  # Both are of levels from 0 to 255.
    deviation: list[float]


def is_transformer(trunk: Trunk) -> bool:
    return trunk["family"] not in ("resnet", "ResNetBackbone")


def build_trunk(trunk: Trunk) -> tuple[Any, list[Any]]:
    """Keras tensors in the current precision: the input, and the output of each block."""
    if trunk["family"] == "vit":
        from histocaps.train.encoders import vit

        return vit.build(trunk["config"])
    if trunk["family"] == "resnet":
        return resnet.build(trunk["config"])
    if trunk["family"] in presets.FAMILIES:
        return presets.build(trunk["family"], trunk["config"])
    raise InputError(f"the model's network is a {trunk['family']!r}; {SUPPORTED}.")


def _input_scale(folder: Path, saved: Config) -> list[list[float]]:
    """The mean and deviation that the network was trained to see removed."""
    stated, factor = saved.get("pretrained_cfg", saved), 1 / 255
    if (file := folder / "preprocessor_config.json").exists():
        stated = {key.removeprefix("image_"): value for key, value in read_json(file).items()}
        factor = stated.get("rescale_factor", factor) if stated.get("do_rescale", True) else 1
    scale = stated.get("mean", IMAGENET[0]), stated.get("std", IMAGENET[1])
    scale = scale if stated.get("do_normalize", True) else (0, 1)
    return [(np.broadcast_to(each, 3) / factor).tolist() for each in scale]


def _read(folder: Path, saved: Config, size: int) -> tuple[str, Config, Weights]:
    name = saved.get("architecture") or saved.get("model_type") or ""
    if "registered_name" in saved or name.startswith("resnetv2"):
        return presets.read(folder, size)
    checkpoint = Checkpoint(folder)
    if name in read_vit.TRANSFORMERS_TYPES:
        found = "vit", *read_vit.from_transformers(checkpoint, saved, size)
    elif "architecture" in saved and name.startswith("vit_"):
        found = "vit", *read_vit.from_timm(checkpoint, saved, size)
    elif resnet.TIMM_NAME.fullmatch(name) and not saved.get("model_args"):
        found = "resnet", *resnet.from_timm(checkpoint)
    else:
        raise UnusableError(f"it is a {name}" if name else "its config.json names no architecture")
    checkpoint.finish()
    return found


def load_pretrained(name: str, size: int) -> Pretrained:
    """The network in a folder or on Hugging Face, for square tiles of `size` pixels."""
    folder = find_folder(name)
    try:
        saved = read_json(folder / "config.json")
        family, config, weights = _read(folder, saved, size)
        mean, deviation = _input_scale(folder, saved)
    except (ValueError, TypeError, AttributeError) as error:  # Also from a malformed config.json.
        advice = "" if isinstance(error, SizeError) else f"; {SUPPORTED}"
        raise InputError(f"the network in {name} cannot be used ({error}){advice}.") from error
    trunk = Trunk(family=family, config=config, checksum=remembered_checksum(folder))
    return Pretrained(trunk, weights, mean, deviation)
