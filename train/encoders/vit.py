"""The vision transformer (Dosovitskiy et al., 2021), with layer scale, registers and SwiGLU.

Under bfloat16, only the products with weights and the activation are rounded. Attention, the
running sum of the blocks and its norms stay in float32.
"""

from typing import Any

from keras import Input, layers, ops

from histocaps.train.encoders.checkpoint import Config


class _Part(layers.Layer):
    """A layer whose weights are all filled from a file."""

    def __init__(self, config: Config, name: str, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__(name=name, autocast=False)
        self.settings, self.shapes = config, shapes

    def build(self, shape: tuple[int, ...]) -> None:
        self.own = {
            key: self.add_weight(shape=each, initializer="zeros", name=key, autocast=False)
            for key, each in self.shapes.items()
        }

    def linear(self, rows: Any, prefix: str) -> Any:
        rows, kernel, bias = (
            ops.cast(each, self.compute_dtype)
            for each in (rows, self.own[f"{prefix}kernel"], self.own[f"{prefix}bias"])
        )
        return ops.add(ops.matmul(rows, kernel), bias)

    def normalised(self, rows: Any, prefix: str) -> Any:
        centred = rows - ops.mean(rows, axis=-1, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=-1, keepdims=True)
        unit = centred * ops.rsqrt(variance + self.settings["epsilon"])
        return ops.add(unit * self.own[f"{prefix}gamma"], self.own[f"{prefix}beta"])


class Tokens(_Part):
    """The class token and any registers, then one token per patch with its position."""

    def __init__(self, config: Config) -> None:
        self.side, width = config["size"] // config["patch"], config["width"]
        shapes = {
            "kernel": (3 * config["patch"] ** 2, width),
            "bias": (width,),
            "prefix": (config["prefix"], width),
            "positions": (self.side**2, width),
        }
        super().__init__(config, "tokens", shapes)

    def call(self, images: Any) -> Any:
        side, patch = self.side, self.settings["patch"]
        bands = ops.reshape(images, (-1, patch, side, 3 * patch))
        patches = ops.reshape(ops.transpose(bands, (0, 2, 1, 3)), (-1, 3 * patch**2))
        tokens = ops.cast(self.linear(patches, ""), "float32")
        tokens = ops.reshape(tokens, (-1, side**2, self.settings["width"])) + self.own["positions"]
        prefix = ops.zeros_like(tokens[:, :1]) + self.own["prefix"]
        return ops.concatenate([prefix, tokens], axis=1)


class Block(_Part):
    """Self-attention and then a perceptron, each on normalised tokens and added to them."""

    def __init__(self, config: Config, name: str) -> None:
        width, hidden = config["width"], config["hidden"]
        products = {
            "attention": (width, 3 * width),
            "mixing": (width, width),
            "expanding": (width, hidden * (1 + config["gated"])),
            "shrinking": (hidden, width),
        }
        vectors = ["norm1_gamma", "norm1_beta", "norm2_gamma", "norm2_beta"]
        vectors += ["mixing_scale", "shrinking_scale"] * config["scaled"]
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(vectors, (width,))
        for key, shape in products.items():
            shapes |= {f"{key}_kernel": shape, f"{key}_bias": shape[1:]}
        super().__init__(config, name, shapes)

    def attend(self, rows: Any, count: int) -> Any:
        heads, width = self.settings["heads"], self.settings["width"]
        joined = ops.cast(self.linear(rows, "attention_"), "float32")
        joined = ops.reshape(joined, (-1, count, 3 * heads, width // heads))
        query, key, value = ops.split(ops.transpose(joined, (0, 2, 1, 3)), 3, axis=1)
        scores = ops.matmul(query * (width // heads) ** -0.5, ops.transpose(key, (0, 1, 3, 2)))
        mixed = ops.matmul(ops.softmax(scores), value)
        return ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, width))

    def activate(self, rows: Any) -> Any:
        if self.settings["gated"]:
            gate, values = ops.split(rows, 2, axis=-1)
            return ops.silu(gate) * values
        return 0.5 * rows * (1 + ops.erf(rows * 0.5**0.5))  # Keras' GELU has no form in ONNX.

    def branch(self, rows: Any, prefix: str) -> Any:
        rows = ops.cast(self.linear(rows, prefix), "float32")
        return rows * self.own[f"{prefix}scale"] if self.settings["scaled"] else rows

    def call(self, tokens: Any) -> Any:
        _, count, width = tokens.shape
        rows = ops.reshape(tokens, (-1, width))  # Plain matrices take the libraries' best paths.
        rows += self.branch(self.attend(self.normalised(rows, "norm1_"), count), "mixing_")
        expanded = self.linear(self.normalised(rows, "norm2_"), "expanding_")
        rows += self.branch(self.activate(expanded), "shrinking_")
        return ops.reshape(rows, (-1, count, width))


class Norm(_Part):
    def __init__(self, config: Config) -> None:
        super().__init__(config, "norm", dict.fromkeys(("gamma", "beta"), (config["width"],)))

    def call(self, tokens: Any) -> Any:
        return self.normalised(tokens, "")


def build(config: Config) -> tuple[Any, list[Any]]:
    """The input, and the tokens after each block as they leave the final norm."""
    images, norm, outputs = Input((config["size"], config["size"], 3)), Norm(config), []
    tokens = Tokens(config)(images)
    for number in range(1, config["depth"] + 1):
        tokens = Block(config, f"block{number}")(tokens)
        outputs.append(norm(tokens))
    return images, outputs
