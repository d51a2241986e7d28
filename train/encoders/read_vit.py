"""Reads a vision transformer, as timm or transformers saved it, into the weights of `vit.py`."""

import math
import re
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from histocaps.train.encoders.checkpoint import (
    Array,
    Checkpoint,
    Config,
    SizeError,
    UnusableError,
    Weights,
)


class Names(NamedTuple):
    """What one format calls each weight. From `norm1` on, they lie within a block."""

    patches: str
    class_token: str
    registers: str
    positions: str
    norm: str
    blocks: str
    norm1: str
    attention: tuple[str, ...]  # Query, key and value: in one matrix, or in three.
    mixing: str
    scale1: str
    norm2: str
    expanding: str
    shrinking: str
    scale2: str


TIMM = Names(
    *("patch_embed.proj", "cls_token", "reg_token", "pos_embed", "norm", "blocks"),
    *("norm1", ("attn.qkv",), "attn.proj", "ls1.gamma"),
    *("norm2", "mlp.fc1", "mlp.fc2", "ls2.gamma"),
)
DINOV2 = TIMM._replace(
    patches="embeddings.patch_embeddings.projection",
    class_token="embeddings.cls_token",
    registers="embeddings.register_tokens",
    positions="embeddings.position_embeddings",
    norm="layernorm",
    blocks="encoder.layer",
    attention=tuple(f"attention.attention.{each}" for each in ("query", "key", "value")),
    mixing="attention.output.dense",
    scale1="layer_scale1.lambda1",
    scale2="layer_scale2.lambda1",
)
GATED_DINOV2 = DINOV2._replace(expanding="mlp.weights_in", shrinking="mlp.weights_out")
VIT = DINOV2._replace(
    norm1="layernorm_before",
    norm2="layernorm_after",
    expanding="intermediate.dense",
    shrinking="output.dense",
)

TRANSFORMERS_TYPES = ("vit", "dinov2", "dinov2_with_registers")
TIMM_NAME = re.compile(r"vit_([a-z]+)_patch\d+(_\d+)?(_reg\d+)?(_dinov2)?")
TIMM_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16, "giant": 16}
WIDE_GIANT, WIDE_GIANT_HEADS = 1536, 24  # As in DINOv2, H-optimus and UNI2.
# The arguments of timm's that show in the weights, or that do not change the features.
TIMM_ARGUMENTS = re.compile(
    r"img_size|patch_size|in_chans|embed_dim|depth|num_heads|mlp_ratio|qkv_bias|init_values"
    r"|reg_tokens|no_embed_class|num_classes|global_pool|dynamic_img_(size|pad)|\w*drop\w*_rate"
)


def resize_positions(grid: Array, side: int, antialias: bool) -> Array:
    """(y, x, width) position embeddings for `side` x `side` patches, by PyTorch's bicubic rules."""
    rows = np.eye(len(grid), dtype=np.float32)
    weights = (
        np.asarray(Image.fromarray(rows).resize((len(grid), side), Image.Resampling.BICUBIC))
        if antialias
        else cv2.resize(rows, (len(grid), side), interpolation=cv2.INTER_CUBIC)
    )
    return np.asarray(np.einsum("ay,bx,yxw->abw", weights, weights, grid, optimize=True))


class _Reader:
    def __init__(self, checkpoint: Checkpoint, names: Names) -> None:
        self.checkpoint, self.names = checkpoint, names
        self.width, _, self.patch, _ = checkpoint.shape(f"{names.patches}.weight")

    def linear(self, name: str, inputs: int, outputs: int, needs_bias: bool = True) -> Weights:
        has_bias = needs_bias or f"{name}.bias" in self.checkpoint
        return {
            "kernel": self.checkpoint.take(f"{name}.weight", outputs, inputs).T,
            "bias": self.checkpoint.take(f"{name}.bias", outputs)
            if has_bias
            else np.zeros(outputs, np.float32),
        }

    def norm(self, name: str) -> Weights:
        parts = {"gamma": "weight", "beta": "bias"}
        return {
            ours: self.checkpoint.take(f"{name}.{its}", self.width) for ours, its in parts.items()
        }

    def tokens(self, side: int, antialias: bool) -> Weights:
        """The class token and the registers come with their positions added, if they have any."""
        checkpoint, names, width = self.checkpoint, self.names, self.width
        prefix = checkpoint.take(names.class_token, 1, 1, width)[0]
        if names.registers in checkpoint:
            count = checkpoint.shape(names.registers)[1]
            prefix = np.vstack([prefix, checkpoint.take(names.registers, 1, count, width)[0]])
        count = checkpoint.shape(names.positions)[1]
        table, grid = checkpoint.take(names.positions, 1, count, width)[0], math.isqrt(count)
        if (placed := count - grid**2) not in (0, 1, len(prefix)):
            raise UnusableError(f"its {count} positions are no square grid")
        kernel = checkpoint.take(f"{names.patches}.weight", width, 3, self.patch, self.patch)
        positions = resize_positions(table[placed:].reshape(grid, grid, width), side, antialias)
        return {
            "kernel": kernel.transpose(2, 3, 1, 0).reshape(-1, width),
            "bias": checkpoint.take(f"{names.patches}.bias", width),
            "prefix": prefix + np.pad(table[:placed], ((0, len(prefix) - placed), (0, 0))),
            "positions": positions.reshape(side**2, width),
        }

    def block(self, number: int, config: Config, needs_bias: bool) -> Weights:
        names, width, hidden = self.names, self.width, config["hidden"]
        own, share = f"{names.blocks}.{number}.", 3 * width // len(names.attention)
        thirds = [self.linear(own + each, width, share, needs_bias) for each in names.attention]
        parts = {
            "norm1": self.norm(own + names.norm1),
            "attention": {key: np.hstack([each[key] for each in thirds]) for key in thirds[0]},
            "mixing": self.linear(own + names.mixing, width, width),
            "norm2": self.norm(own + names.norm2),
            "expanding": self.linear(own + names.expanding, width, hidden * (1 + config["gated"])),
            "shrinking": self.linear(own + names.shrinking, hidden, width),
        }
        if config["scaled"]:
            parts["mixing"]["scale"] = self.checkpoint.take(own + names.scale1, width)
            parts["shrinking"]["scale"] = self.checkpoint.take(own + names.scale2, width)
        return {f"{part}_{key}": each for part in parts for key, each in parts[part].items()}

    def read(self, size: int, stated: Config, antialias: bool) -> tuple[Config, Weights]:
        """`stated` is what the weights cannot show: `heads` and `epsilon`."""
        checkpoint, names, first = self.checkpoint, self.names, f"{self.names.blocks}.0."
        if size % self.patch:
            near = size // self.patch * self.patch
            raise SizeError(
                f"its patch of {self.patch} px does not divide the size, {size}: "
                f"{near} or {near + self.patch} would do"
            )
        if self.width % stated["heads"]:
            raise UnusableError(f"{stated['heads']} heads do not divide its width of {self.width}")
        hidden = checkpoint.shape(f"{first}{names.shrinking}.weight")[1]
        tokens = self.tokens(size // self.patch, antialias)
        config = stated | {
            "size": size,
            "patch": self.patch,
            "width": self.width,
            "prefix": len(tokens["prefix"]),
            "depth": checkpoint.count(rf"{names.blocks}\.(\d+)\."),
            "hidden": hidden,
            "gated": checkpoint.shape(f"{first}{names.expanding}.weight")[0] == 2 * hidden,
            "scaled": first + names.scale1 in checkpoint,
        }
        needs_bias = f"{first}{names.attention[0]}.bias" in checkpoint
        layers = {"tokens": tokens, "norm": self.norm(names.norm)} | {
            f"block{number + 1}": self.block(number, config, needs_bias)
            for number in range(config["depth"])
        }
        return config, {
            f"{name}/{key}": each for name in layers for key, each in layers[name].items()
        }


def from_timm(checkpoint: Checkpoint, saved: Config, size: int) -> tuple[Config, Weights]:
    match, arguments = TIMM_NAME.fullmatch(saved["architecture"]), saved.get("model_args", {})
    if unknown := [name for name in arguments if not TIMM_ARGUMENTS.fullmatch(name)]:
        raise UnusableError(f"its model_args set {', '.join(unknown)}")
    if not match or match[1] not in TIMM_HEADS:
        raise UnusableError(f"it is a {saved['architecture']}")
    reader = _Reader(checkpoint, TIMM)
    usual = (
        WIDE_GIANT_HEADS
        if (match[1], reader.width) == ("giant", WIDE_GIANT)
        else TIMM_HEADS[match[1]]
    )
    return reader.read(size, {"heads": arguments.get("num_heads", usual), "epsilon": 1e-6}, True)


def from_transformers(checkpoint: Checkpoint, saved: Config, size: int) -> tuple[Config, Weights]:
    is_vit, is_gated = saved["model_type"] == "vit", saved.get("use_swiglu_ffn")
    if not is_gated and saved.get("hidden_act", "gelu") != "gelu":
        raise UnusableError(f"its activation is {saved['hidden_act']}")
    stated = {
        "heads": saved.get("num_attention_heads", 12),
        "epsilon": saved.get("layer_norm_eps", 1e-12 if is_vit else 1e-6),
    }
    reader = _Reader(checkpoint, VIT if is_vit else GATED_DINOV2 if is_gated else DINOV2)
    config, weights = reader.read(size, stated, saved["model_type"] == "dinov2_with_registers")
    if config["depth"] != saved.get("num_hidden_layers", 12):
        raise UnusableError(f"it has weights for {config['depth']} blocks only")
    return config, weights
