"""The `Backend` for TensorFlow."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensorflow as tf
from tensorflow.python.client import device_lib

from histocaps.train.engine import tensorflow_cpu
from histocaps.train.engine.backend import Batcher, Device, cpu_has, cpu_name


def _has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def start() -> Device:
    tf.get_logger().setLevel("ERROR")
    library = f"TensorFlow {tf.__version__}"
    if not _has_gpu():
        has_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"  # Nothing else uses them.
        return Device(
            cpu_name(), library, bfloat16=has_onednn and cpu_has("avx512bf16", "amx-bf16")
        )
    gpus = tf.config.list_physical_devices("GPU")
    with suppress(RuntimeError):  # A program that has used TensorFlow has made its own choice.
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    # This opens the cards with that setting. `list_local_devices` would open them without it.
    tf.config.list_logical_devices("GPU")
    # float32 must mean float32, for a model to predict alike on every machine.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    details = tf.config.experimental.get_device_details(gpus[0])
    memory = next(each for each in device_lib.list_local_devices() if each.device_type == "GPU")
    return Device(
        f"GPU {details.get('device_name', '')}",
        library,
        memory.memory_limit,
        details.get("compute_capability", (0, 0)) >= (8, 0),
    )


def upload(array: Any) -> Any:
    return tf.identity(array)


def convolve(layer: Any, images: Any) -> Any | None:
    return None if _has_gpu() else tensorflow_cpu.convolve(layer, images)


def batch_norm() -> Callable[..., Any] | None:
    return None if _has_gpu() else tensorflow_cpu.normalise


def compile_steps(model: Any, batch: Batcher, learn: bool) -> Callable[[Any, Any], None]:
    # XLA makes one pass of the augmentation, which is twenty times quicker on a CPU.
    batch = tf.function(batch, jit_compile=True, autograph=False)

    def steps(data: Any, plan: Any) -> None:
        def step(number: Any) -> list[Any]:
            inputs, labels = batch(data, [each[number] for each in plan])
            if learn:
                model.train_step((inputs, labels))
            else:
                model(inputs, training=True)
            return [number + 1]

        count = plan[0].shape[0]
        tf.while_loop(lambda number: number < count, step, [0], parallel_iterations=1)

    # On a CPU, XLA's convolutions are several times slower than oneDNN's.
    return tf.function(steps, jit_compile=_has_gpu(), autograph=False)  # type: ignore[no-any-return]


def compile_forward(
    model: Any, prepare: Callable[[Any], Any], fuse: bool = False
) -> Callable[[Any], Any]:
    def forward(tensors: Any) -> Any:
        return model(prepare(tensors), training=False)

    return tf.function(forward, jit_compile=fuse or _has_gpu(), autograph=False)  # type: ignore[no-any-return]
