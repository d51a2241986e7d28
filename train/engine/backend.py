"""Starts Keras quietly, and chooses the adapter for its backend."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol, cast

from histocaps.pipeline.errors import InputError

Batcher = Callable[[Any, Any], Any]  # (data, one step's plan) -> (inputs, labels)


class Device(NamedTuple):
    name: str
    libraries: str
    gpu_memory: int = 0  # Bytes; 0 on a CPU.
    bfloat16: bool = False


class Backend(Protocol):
    def start(self) -> Device:
        """Configure the library, and say where it computes."""

    def upload(self, array: Any) -> Any:
        """A copy of `array` on the device."""

    def compile_steps(self, model: Any, batch: Batcher) -> Callable[[Any, Any], None]:
        """A function of (data, plan) that runs Keras' `train_step` on each row of the plan."""

    def compile_forward(self, model: Any, prepare: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A function from stored tensors to the model's scores with its current weights."""


def cpu_name() -> str:
    """The processor's family and the cores in use. Both decide how sums are rounded."""
    from dask.system import cpu_count
    from llvmlite.binding import get_host_cpu_name

    return f"CPU {get_host_cpu_name()} x {cpu_count()}"


@contextmanager
def _quiet() -> Iterator[None]:
    """Drop what C++ writes to stderr. TensorFlow logs some lines before it reads its log level."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


@contextmanager
def _defaults(**variables: str) -> Iterator[None]:
    """Set those of these variables that the user has not, while the libraries read them."""
    unset = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in unset})
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


@cache
def start() -> tuple[Backend, Device]:
    """Call this before importing Keras. A program that has imported it keeps its own backend."""
    loaded = sys.modules.get("keras")
    name = loaded.backend.backend() if loaded else os.environ.get("KERAS_BACKEND", "tensorflow")
    if name not in ("tensorflow", "jax"):
        raise InputError(f"KERAS_BACKEND is {name!r}; allowed: tensorflow or jax.")
    if not find_spec(name):
        raise InputError(f"KERAS_BACKEND is {name}, which is not installed (see the README).")
    # oneDNN is off by default on AMD, and faster there too. Under JAX it would only log a line.
    onednn = "0" if name == "jax" else "1"
    with (
        _defaults(KERAS_BACKEND=name, TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS=onednn),
        _quiet(),
    ):
        if name == "jax":
            from histocaps.train.engine import on_jax as backend
        else:
            from histocaps.train.engine import on_tensorflow as backend  # type: ignore[no-redef]
        device = backend.start()
        import keras

        keras.ops.sum([0.0])  # The first operation logs too.
    libraries = f"{device.libraries}, Keras {keras.__version__}"
    return cast(Backend, backend), device._replace(libraries=libraries)
