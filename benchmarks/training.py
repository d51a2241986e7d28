"""A training step in this project's loop, beside plain Keras `fit` on the same model.

Each runs in its own process, as `python -m benchmarks.training MODEL LOOP`, because the libraries
read their settings once. The data is random: a step's time does not depend on it.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Row, python
from histocaps.params import load_params
from histocaps.train.engine.backend import start
from histocaps.train.network import Network, input_statistics
from histocaps.train.recipe import Training
from tests.support import ROOT

STEPS = {"cpu": 12, "gpu": 500}
EPOCHS = 3  # Timed, after one that compiles.
STORES = {"capsnet": ((50, 50, 3), np.uint8), "cnn": ((64, 64, 2), np.float16)}


def _library_defaults() -> None:
    """Undo this project's own settings, so that the baseline is what a plain script gets."""
    setattr(start()[0], "convolve", lambda layer, images: None)  # noqa: B010
    if os.environ.get("KERAS_BACKEND") == "jax":
        sys.modules["jax"].config.update("jax_default_matmul_precision", None)
    else:
        sys.modules["tensorflow"].config.experimental.enable_tensor_float_32_execution(True)


def _prepare(name: str, plain: bool) -> tuple[Callable[[], Any], int, str]:
    """A function that trains one epoch, its number of steps, and the device."""
    if plain:
        import keras  # noqa: F401  Before `start` can set its environment.
    _, device = start()
    from histocaps.train.engine.stepper import Stepper, make_optimizer

    params, random = load_params(ROOT / "params.yaml"), np.random.default_rng(0)
    recipe: Any = params.models[name]
    steps = STEPS["gpu" if device.gpu_memory else "cpu"]
    rows, (shape, dtype) = np.arange(steps * recipe.batch_size), STORES[name]
    arrays = [random.integers(0, 256, (len(rows), *shape), np.uint8).astype(dtype) for _ in "ab"]
    labels = (rows % 5).astype(np.int32)
    policy = "bfloat16" if device.bfloat16 and not plain else "float32"
    network = Network(recipe, [input_statistics(each, rows) for each in arrays], 5, policy)
    loss = recipe.loss()
    if not plain:
        stepper = Stepper(network, loss, arrays, labels, rows)
        return lambda: stepper.run_epoch(1, lambda _: None), steps, device.name
    _library_defaults()
    inputs, model = [each.astype(np.float32) / 255 for each in arrays], network.model
    model.compile(make_optimizer(recipe, steps), loss, metrics=["sparse_categorical_accuracy"])
    return lambda: model.fit(inputs, labels, recipe.batch_size, verbose=0), steps, device.name


def main(name: str, loop: str) -> None:
    epoch, steps, device = _prepare(name, plain=loop == "plain")
    seconds = []
    for _ in range(1 + EPOCHS):
        began = time.perf_counter()
        epoch()
        seconds.append(time.perf_counter() - began)
    print(f"\nstep|{1000 * statistics.median(seconds[1:]) / steps}|{device}|")


def steps() -> Iterator[Row]:
    for name, recipe in load_params(ROOT / "params.yaml").models.items():
        assert isinstance(recipe, Training)
        outputs = (python(ROOT, __name__, name, loop).output for loop in ("plain", "own"))
        (plain, device, _), (own, *_) = (each.split("step|")[1].split("|", 2) for each in outputs)
        yield (
            f"{name}, batch {recipe.batch_size}, {device}",
            f"{float(own):.1f} ms a step, against {float(plain):.1f} for plain `fit`; "
            f"**{float(plain) / float(own):.2f}x**",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
