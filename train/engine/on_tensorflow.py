"""The `Backend` for TensorFlow."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tensorflow as tf
from tensorflow.python.client import device_lib

from histocaps.train.engine.backend import Batcher, Device, cpu_has_bfloat16, cpu_name

FEWEST_CHANNELS = 16  # With fewer, finding a gradient's zeros costs more than multiplying them.


def _has_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def start() -> Device:
    tf.get_logger().setLevel("ERROR")
    library = f"TensorFlow {tf.__version__}"
    if not _has_gpu():
        has_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"  # Nothing else uses them.
        return Device(cpu_name(), library, bfloat16=has_onednn and cpu_has_bfloat16())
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


@tf.custom_gradient
def _convolve(images: Any, weights: Any, bias: Any) -> Any:
    def gradients(slopes: Any) -> Any:
        from histocaps.train.engine import sparse_gradients

        if images.shape[-1] >= FEWEST_CHANNELS:
            by_image, by_weight = tf.numpy_function(
                sparse_gradients.gradients, [images, weights, slopes], [tf.float32] * 2, False
            )
        else:
            by_image = tf.nn.conv2d_transpose(slopes, weights, tf.shape(images), 1, "VALID")
            by_weight = tf.compat.v1.nn.conv2d_backprop_filter(
                images, weights.shape, slopes, [1] * 4, "VALID"
            )
        # Without the reshape, oneDNN joins this to the weights' gradient, at twice the cost.
        by_bias = tf.raw_ops.BiasAddGrad(out_backprop=tf.reshape(slopes, (-1, bias.shape[0])))
        by_image.set_shape(images.shape)
        by_weight.set_shape(weights.shape)
        return by_image, by_weight, by_bias

    return tf.nn.bias_add(tf.nn.conv2d(images, weights, 1, "VALID"), bias), gradients


def convolution(dtype: str) -> Callable[..., Any] | None:
    if _has_gpu() or dtype != "float32":
        return None
    return lambda *tensors: _convolve(*map(tf.convert_to_tensor, tensors))


def _normalise(maps: Any, scale: Any, offset: Any, epsilon: float) -> Any:
    """In one operation. Keras takes a dozen, each a pass over the maps in float32."""
    normalised, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
        maps, scale, offset, epsilon=epsilon
    )
    count = tf.cast(tf.reduce_prod(tf.shape(maps)[:-1]), tf.float32)
    return normalised, mean, unbiased * (count - 1) / count


def batch_norm() -> Callable[..., Any] | None:
    return None if _has_gpu() else _normalise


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
