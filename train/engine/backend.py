"""Starts Keras quietly, and chooses the adapter for its backend."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol, cast

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing

Batcher = Callable[[Any, Any], Any]  # (data, one step's plan) -> (inputs, labels)


class Device(NamedTuple):
    name: str
    libraries: str
    gpu_memory: int = 0  # Bytes; 0 on a CPU.
    bfloat16: bool = False  # Whether it has instructions for that type.

    def precision(self, asked: str) -> str:
        return asked if asked != "auto" else "bfloat16" if self.bfloat16 else "float32"

    def record(self, precision: str) -> dict[str, str]:
        """All that affects the rounding of a result."""
        return {"hardware": self.name, "precision": precision, "libraries": self.libraries}


class Backend(Protocol):
    def start(self) -> Device:
        """Configure the library, and say where it computes."""

    def upload(self, array: Any) -> Any:
        """A copy of `array` on the device."""

    def convolve(self, layer: Any, images: Any) -> Any | None:
        """The result of one of `train.layers`' convolutions, if there is a quicker way to train."""

    def batch_norm(self) -> Callable[..., Any] | None:
        """Likewise, a function of (maps, scale, offset, epsilon): the result, mean and variance."""

    def compile_steps(self, model: Any, batch: Batcher, learn: bool) -> Callable[[Any, Any], None]:
        """A function of (data, plan) that runs Keras' `train_step` on each row of the plan.

        Without `learn` it only runs the model as in training, which moves its running statistics.
        """

    def compile_forward(
        self, model: Any, prepare: Callable[[Any], Any], fuse: bool = False
    ) -> Callable[[Any], Any]:
        """A function from stored tensors to the model's output with its current weights.

        `fuse` asks for XLA even on a CPU.
        """


def cpu_name() -> str:
    """The processor's family and the cores in use. Both decide how sums are rounded."""
    from dask.system import cpu_count
    from llvmlite.binding import get_host_cpu_name

    return f"CPU {get_host_cpu_name()} x {cpu_count()}"


def cpu_has(*features: str) -> bool:
    """Whether the processor has any of these instruction sets, by LLVM's names."""
    from llvmlite.binding import get_host_cpu_features

    return any(map(get_host_cpu_features().get, features))


@contextmanager
def quietly(backend: str) -> Iterator[None]:
    """Load libraries with our settings, where the user has none, and without their log lines.

    TensorFlow writes some lines to stderr before it reads its log level.
    """
    # oneDNN is off by default on AMD, and faster there too.
    ours = {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}
    unset, saved = ours.keys() - os.environ.keys(), os.dup(2)
    os.environ.update({name: ours[name] for name in unset})
    with open(os.devnull, "wb") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        for name in unset:
            del os.environ[name]


def backend_name() -> str:
    """A program that has imported Keras keeps its own backend."""
    loaded = sys.modules.get("keras")
    return loaded.backend.backend() if loaded else os.environ.get("KERAS_BACKEND", "tensorflow")


@cache
def start() -> tuple[Backend, Device]:
    """Call this before importing Keras."""
    if (name := backend_name()) not in ("tensorflow", "jax"):
        raise InputError(f"KERAS_BACKEND is {name!r}; allowed: tensorflow or jax.")
    if not find_spec(name):
        raise InputError(f"KERAS_BACKEND is {name}, which is not installed (see the README).")
    with quietly(name):
        if name == "jax":
            from histocaps.train.engine import on_jax as backend
        else:
            from histocaps.train.engine import on_tensorflow as backend  # type: ignore[no-redef]
        device = backend.start()
        import keras

        keras.ops.sum([0.0])  # The first operation logs too.
    libraries = f"{device.libraries}, Keras {keras.__version__}"
    return cast(Backend, backend), device._replace(libraries=libraries)


def set_seed(seed: int) -> None:
    start()
    from keras.utils import set_random_seed

    with quietly(backend_name()):  # Under JAX too, this imports TensorFlow if it is installed.
        set_random_seed(seed)


@contextmanager
def computing_in(precision: str) -> Iterator[None]:
    """Layers that are made in this block compute in `precision`, and keep float32 weights."""
    start()
    import keras

    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else precision)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@cache
def explain_unused_gpu() -> None:
    """If this machine has NVIDIA's tools and yet computes on its CPU, show the library's reason.

    That is in log lines which `start` has turned off, so another process looks for the card again.
    """
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if start()[1].gpu_memory or hidden or not shutil.which("nvidia-smi"):
        return
    script = f"from histocaps.train.engine.on_{backend_name()} import start; start()"
    logged = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"},
        capture_output=True,
        text=True,
    ).stderr
    reasons = dict.fromkeys(re.findall(r"(?im)(?:^|\] )([^]\n]*(?:cuda|cuinit|gpu).*)", logged))
    say(f"nvidia-smi is here, but no GPU can be used (see the README):{listing(reasons, 5)}")
