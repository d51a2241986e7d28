"""Starts Keras quietly, and chooses the adapter for its backend."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol, cast

from pipeline.errors import InputError

Batcher = Callable[[Any, Any], Any]  # (data, one step's plan) -> (inputs, labels)


class Device(NamedTuple):
    name: str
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


@cache
def start() -> tuple[Backend, Device]:
    """Call this before importing Keras."""
    name = os.environ["KERAS_BACKEND"]
    if name not in ("tensorflow", "jax"):
        raise InputError(f"KERAS_BACKEND is {name!r}; allowed: tensorflow or jax.")
    if not find_spec(name):
        raise InputError(f"KERAS_BACKEND is {name}, which is not installed (see the README).")
    with _quiet():
        backend = cast(Backend, import_module(f"train.engine.on_{name}"))
        device = backend.start()
        import_module("keras").ops.sum([0.0])  # The first operation logs too.
    return backend, device
