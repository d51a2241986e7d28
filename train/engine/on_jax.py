"""The `Backend` for JAX, where a model's variables travel in and out of compiled functions."""

from collections.abc import Callable
from typing import Any

import jax

from histocaps.train.engine.backend import Batcher, Device, cpu_name


def start() -> Device:
    device, library = jax.devices()[0], f"JAX {jax.__version__}"
    if device.platform == "cpu":
        return Device(cpu_name(), library)
    # float32 must mean float32, for a model to predict alike on every machine.
    jax.config.update("jax_default_matmul_precision", "float32")
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return Device(
        f"GPU {device.device_kind}",
        library,
        (device.memory_stats() or {}).get("bytes_limit", 0),
        major.isdecimal() and int(major) >= 8,
    )


def upload(array: Any) -> Any:
    return jax.device_put(array)


def convolve(layer: Any, images: Any) -> None:
    return None


def batch_norm() -> None:
    return None


def _values(*groups: list[Any]) -> tuple[list[Any], ...]:
    return tuple([variable.value for variable in group] for group in groups)


def compile_steps(model: Any, batch: Batcher, learn: bool) -> Callable[[Any, Any], None]:
    groups = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )

    def step(state: Any, data: Any, row: Any) -> Any:
        if learn:
            return tuple(map(list, model.train_step(state, batch(data, row))[1]))
        _, moved = model.stateless_call(*state[:2], batch(data, row)[0], training=True)
        return state[0], list(moved), *state[2:]

    @jax.jit
    def steps(state: Any, data: Any, plan: Any) -> Any:
        return jax.lax.scan(lambda state, row: (step(state, data, row), None), state, plan)[0]

    one_step = jax.jit(step)

    def one_by_one(state: Any, data: Any, plan: Any) -> Any:
        for row in zip(*plan, strict=True):
            state = one_step(state, data, row)
        return state

    # On a CPU, convolutions are ten times slower inside a compiled loop.
    loop = one_by_one if jax.default_backend() == "cpu" else steps

    def run(data: Any, plan: Any) -> None:
        for group, values in zip(groups, loop(_values(*groups), data, plan), strict=True):
            for variable, value in zip(group, values, strict=True):
                variable.assign(value)

    return run


def compile_forward(
    model: Any, prepare: Callable[[Any], Any], fuse: bool = False
) -> Callable[[Any], Any]:
    @jax.jit
    def forward(state: Any, tensors: Any) -> Any:
        return model.stateless_call(*state, prepare(tensors), training=False)[0]

    groups = model.trainable_variables, model.non_trainable_variables
    return lambda tensors: forward(_values(*groups), tensors)
