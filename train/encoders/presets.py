"""The networks that KerasHub reads and builds: its own presets, and timm's pre-activation ResNets.

Backbones of model format 2 are all of these families too.
"""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from histocaps.pipeline.errors import InputError
from histocaps.train.encoders.checkpoint import Config, SizeError, UnusableError, Weights
from histocaps.train.encoders.files import first_line
from histocaps.train.encoders.read_vit import resize_positions
from histocaps.train.engine.backend import backend_name, quietly, start

FAMILIES = ("ResNetBackbone", "ViTBackbone", "DINOV2Backbone")


def _models() -> Any:
    if not find_spec("keras_hub"):
        raise InputError(
            "this network needs KerasHub, from the `backbone` extra. In a checkout, run "
            "`pip install -c constraints.txt -e '.[backbone]'` (see docs/encoders.md)."
        )
    start()
    try:
        with quietly(backend_name()):
            import keras_hub
    except ImportError as error:
        raise InputError(
            f"KerasHub does not work with the libraries here ({first_line(error)}). Install the "
            "`backbone` extra, which picks versions that fit."
        ) from error
    return keras_hub.models


def build(family: str, config: Config) -> tuple[Any, list[Any]]:
    """The input, and the maps after each stage of a ResNet or the last block of a transformer."""
    network = getattr(_models(), family)(**config)
    is_resnet = family == "ResNetBackbone"
    earlier = list(network.pyramid_outputs.values())[:-1] if is_resnet else []
    return network.inputs[0], [*earlier, network.outputs[0]]


def _read(models: Any, folder: Path, size: int) -> tuple[str, Config, Weights]:
    network = models.Backbone.from_preset(str(folder), load_weights=False)
    if (family := type(network).__name__) not in FAMILIES:
        raise UnusableError(f"it is a {family}")
    config = network.get_config()
    del config["dtype"], config["name"]  # The recipe decides one, and the other renames weights.
    side = None if family == "ResNetBackbone" else size
    config["image_shape"], options = [side, side, 3], {}
    if size % (patch := int(np.max(config.get("patch_size", 1)))):
        raise SizeError(f"its patch of {patch} px does not divide the size, {size}")
    if family == "DINOV2Backbone":
        config["use_mask_token"] = False  # It serves pretraining, and would get no gradient.
        options["image_shape"] = (size, size, 3)  # KerasHub resizes its positions as it reads.
    values = []
    for weight in models.Backbone.from_preset(str(folder), **options).weights:
        value = weight.numpy()
        if family == "ViTBackbone" and "position_embedding" in weight.path:
            grid = value[1:].reshape(math.isqrt(len(value) - 1), -1, value.shape[-1])
            resized = resize_positions(grid, size // patch, antialias=True)
            value = np.vstack([value[:1], resized.reshape(-1, value.shape[-1])])
        if weight.name != "mask_token":
            values.append(value)
    names = [weight.path for weight in getattr(models, family)(**config).weights]
    return family, config, dict(zip(names, values, strict=True))


def read(folder: Path, size: int) -> tuple[str, Config, Weights]:
    """The family, configuration and weights of the network in `folder`, for tiles of `size`."""
    models = _models()
    try:
        return _read(models, folder, size)
    except Exception as error:  # KerasHub passes on whatever reading the files raised.
        raise UnusableError(first_line(error)) from error
