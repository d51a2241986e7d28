"""The residual network (He et al., 2016) in timm's format: its reader and its layers.

Its four stages are called blocks here, like a transformer's, and each has several units.
"""

import re
from typing import Any

from histocaps.train.encoders.checkpoint import Checkpoint, Config, Weights

TIMM_NAME = re.compile(r"(tv_|wide_)?resnet\d+(_2)?")
NORM = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
STEM_SIZE = 7


def from_timm(checkpoint: Checkpoint) -> tuple[Config, Weights]:
    """The configuration lists each unit's convolutions as [filters, size]."""
    weights: Weights = {}

    def take(ours: str, convolution: str, norm: str, inputs: int, size: int = 0) -> list[int]:
        filters, *_, found = checkpoint.shape(f"{convolution}.weight")
        kernel = checkpoint.take(f"{convolution}.weight", filters, inputs, *2 * [size or found])
        weights[f"{ours}/kernel"] = kernel.transpose(2, 3, 1, 0)
        for key, its in NORM.items():
            weights[f"{ours}_norm/{key}"] = checkpoint.take(f"{norm}.{its}", filters)
        return [filters, found]

    stem = channels = take("stem", "conv1", "bn1", 3, STEM_SIZE)[0]
    steps, blocks = (1, 2, 3) if "layer1.0.conv3.weight" in checkpoint else (1, 2), []
    for block in (1, 2, 3, 4):
        units = []
        for unit in range(max(1, checkpoint.count(rf"layer{block}\.(\d+)\."))):
            ours, its, inputs, found = f"block{block}_{unit}", f"layer{block}.{unit}", channels, []
            for step in steps:
                found.append(
                    take(f"{ours}_{step}", f"{its}.conv{step}", f"{its}.bn{step}", channels)
                )
                channels = found[-1][0]
            if inputs != channels or (block > 1 and not unit):
                take(f"{ours}_shortcut", f"{its}.downsample.0", f"{its}.downsample.1", inputs, 1)
            units.append(found)
        blocks.append(units)
    return {"stem": stem, "blocks": blocks}, weights


def build(config: Config) -> tuple[Any, list[Any]]:
    """The input, of any size, and the maps after each block."""
    from keras import Input, layers

    from histocaps.train.layers import BatchNorm, Convolution

    def convolve(maps: Any, name: str, filters: int, size: int, stride: int) -> Any:
        if stride > 1 and size == 1:  # oneDNN's own strided form can corrupt memory.
            maps, stride = layers.MaxPooling2D(1, stride)(maps), 1
        if stride > 1:  # PyTorch pads both sides alike, and Keras does not.
            maps = layers.ZeroPadding2D(size // 2)(maps)
        options = {"strides": stride, "padding": "valid" if stride > 1 else "same"}
        maps = Convolution(filters, size, use_bias=False, name=name, **options)(maps)
        return BatchNorm(momentum=0.9, epsilon=1e-5, name=f"{name}_norm")(maps)

    def unit(maps: Any, name: str, convolutions: list[list[int]], stride: int) -> Any:
        shortcut, strided = maps, [size for _, size in convolutions].index(3) + 1
        for step, (filters, size) in enumerate(convolutions, 1):
            maps = layers.ReLU()(maps) if step > 1 else maps
            maps = convolve(maps, f"{name}_{step}", filters, size, stride if step == strided else 1)
        if stride > 1 or shortcut.shape[-1] != filters:
            shortcut = convolve(shortcut, f"{name}_shortcut", filters, 1, stride)
        return layers.ReLU()(layers.Add()([maps, shortcut]))

    images, outputs = Input((None, None, 3)), []
    maps = layers.ReLU()(convolve(images, "stem", config["stem"], STEM_SIZE, 2))
    maps = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(maps))
    for block, units in enumerate(config["blocks"], 1):
        for number, convolutions in enumerate(units):
            stride = 2 if block > 1 and not number else 1
            maps = unit(maps, f"block{block}_{number}", convolutions, stride)
        outputs.append(maps)
    return images, outputs
