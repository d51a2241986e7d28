"""A frozen encoder: tiles in, features pooled from several depths out."""

import re
import threading
from typing import Any, NamedTuple, TypedDict

import numpy as np

from histocaps.pipeline.errors import InputError
from histocaps.train.batches import map_batches, standardise
from histocaps.train.encoders.checkpoint import Array, Weights
from histocaps.train.encoders.loader import Trunk, build_trunk, is_transformer, load_pretrained
from histocaps.train.engine.backend import computing_in, cpu_has, start

# Transformers are pooled at up to six depths, or as few as three if they are wide.
FEATURES, FEWEST_DEPTHS, MOST_DEPTHS = 4608, 3, 6
BATCH = {"cpu": 4, "gpu": 64}  # Never 1, for which oneDNN has only very slow convolutions.
AT_ONCE = {"cpu": 16, "gpu": 2}  # Batches in flight, which bounds the memory for any core count.


class Part(NamedTuple):
    """One pooled vector. The parts lie in order of depth, and the last is the usual probe's."""

    name: str
    block: int
    width: int


class Description(TypedDict):
    """All of an encoder but its weights, as its store and a model folder record it."""

    trunk: Trunk
    size: int
    mean: list[float]
    deviation: list[float]
    parts: list[Any]  # Each is a `Part` as a list. Fewer than all stop the network early.


def _pooled(trunk: Trunk, outputs: list[Any]) -> list[tuple[str, int, Any]]:
    from keras import ops

    last, found = len(outputs), []
    if is_transformer(trunk):
        config, width = trunk["config"], outputs[0].shape[-1]
        prefix = config.get("prefix") or 1 + config.get("num_register_tokens", 0)
        count = min(max(FEATURES // width, FEWEST_DEPTHS), MOST_DEPTHS, last)
        for block in (step * last // count for step in range(1, count + 1)):
            tokens = ops.cast(outputs[block - 1], "float32")
            found.append((f"block {block} mean", block, ops.mean(tokens[:, prefix:], axis=1)))
        return [*found, ("class token", last, tokens[:, 0])]
    for block, maps in enumerate(outputs, 1):
        maps = ops.cast(maps, "float32")
        mean = ops.mean(maps, axis=(1, 2))
        found.append((f"stage {block} mean", block, mean))
        if block < last:
            variance = ops.mean(ops.square(maps - mean[:, None, None]), axis=(1, 2))
            found.append((f"stage {block} deviation", block, ops.sqrt(variance)))
    return found


def precision_for(trunk: Trunk, asked: str) -> str:
    """On a CPU without AMX, fusing a transformer in float32 gains more than bfloat16 does."""
    device = start()[1]
    is_slower = is_transformer(trunk) and not (device.gpu_memory or cpu_has("amx-bf16"))
    return "float32" if asked == "auto" and is_slower else device.precision(asked)


class Encoder:
    """With no `parts` in its description, it gives all, and lists them in its own."""

    def __init__(self, description: Description, weights: Weights, precision: str) -> None:
        backend, device = start()
        from keras import Model, ops

        self.precision = precision_for(description["trunk"], precision)
        with computing_in(self.precision):
            images, outputs = build_trunk(description["trunk"])
            pooled = _pooled(description["trunk"], outputs)[: len(description["parts"]) or None]
            self.model = Model(images, ops.concatenate([each for *_, each in pooled], axis=-1))
        self.model.set_weights([weights[each.path] for each in self.model.weights])
        self.description = description.copy()
        self.description["parts"] = [[name, block, each.shape[-1]] for name, block, each in pooled]
        kind = "gpu" if device.gpu_memory else "cpu"
        self.batch_size, self._turn = BATCH[kind], threading.Semaphore(AT_ONCE[kind])
        # On a CPU, a transformer's many small steps are quicker fused, but bfloat16 needs oneDNN.
        fuse = is_transformer(description["trunk"]) and self.precision == "float32"
        self._forward = backend.compile_forward(self.model, self.standardise, fuse)

    def standardise(self, tensors: list[Any]) -> Any:
        return standardise(tensors[0], self.description)

    def __call__(self, images: Array) -> Array:
        """float32 (tile, feature) of (tile, size, size, 3) RGB up to 255. Threads may call it."""

        def features(rows: Array) -> Array:
            with self._turn:
                return np.asarray(self._forward([images[rows]]))

        return map_batches(features, np.arange(len(images)), self.batch_size)


def load_encoder(name: str, size: int, precision: str) -> Encoder:
    trunk, weights, mean, deviation = load_pretrained(name, size)
    description = Description(trunk=trunk, size=size, mean=mean, deviation=deviation, parts=[])
    return Encoder(description, weights, precision)


def needed_weights(name: str, description: Description) -> Weights:
    """Those up to the deepest of the description's parts."""
    found = load_pretrained(name, description["size"])
    if found.trunk["checksum"] != description["trunk"]["checksum"]:
        raise InputError(f"the embedding store is from other files than {name}. Run `dvc repro`.")
    deepest = Part(*description["parts"][-1]).block
    return {
        name: each
        for name, each in found.weights.items()
        if not (block := re.match(r"block(\d+)", name)) or int(block[1]) <= deepest
    }
