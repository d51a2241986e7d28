"""Layers' computations that TensorFlow trains more quickly on a CPU than Keras' own."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

FEWEST_CHANNELS = 16  # With fewer, finding a gradient's zeros costs more than multiplying them.
PLACES_A_FILTER = 4  # With more output positions in a batch, copying their patches does not pay.


@tf.custom_gradient
def _skipping_zeros(images: Any, weights: Any, bias: Any) -> Any:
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


def _by_patches(layer: Any, shape: tuple[int, ...], *tensors: Any) -> Any:
    """As a product of matrices, with one patch a row.

    oneDNN reorders a convolution's weights and their gradient in every step. On small maps, that
    takes as long as the sums.
    """
    (down, across), size = layer.strides, layer.kernel_size
    border = size[0] // 2 if layer.padding == "same" else 0

    @tf.custom_gradient
    def convolve(images: Any, weights: Any) -> Any:
        padded = tf.pad(images, [(0, 0), (border, border), (border, border), (0, 0)])
        tiles, height, width, channels = padded.shape
        places = sliding_window_view(np.arange(height * width).reshape(height, width), size)
        pixels = tf.reshape(padded, (tiles, -1, channels))
        patches = tf.gather(pixels, places[::down, ::across].ravel(), axis=1)
        matrix = tf.reshape(weights, (-1, layer.filters))
        patches = tf.reshape(patches, (-1, matrix.shape[0]))

        def gradients(slopes: Any) -> Any:
            by_image = tf.nn.conv2d_transpose(
                slopes, weights, images.shape, layer.strides, layer.padding.upper()
            )
            rows = tf.reshape(slopes, (-1, layer.filters))
            return by_image, tf.reshape(tf.matmul(patches, rows, transpose_a=True), weights.shape)

        return tf.reshape(patches @ matrix, shape), gradients

    return convolve(*tensors)


def convolve(layer: Any, images: Any) -> Any | None:
    tensors = [tf.convert_to_tensor(each) for each in (images, *layer.weights)]
    if layer.use_bias:  # Then no batch norm follows, which would leave no slope at zero.
        return _skipping_zeros(*tensors) if layer.compute_dtype == "float32" else None
    shape = layer.compute_output_shape(images.shape)
    is_small = None not in shape and math.prod(shape[:-1]) <= PLACES_A_FILTER * layer.filters
    return _by_patches(layer, shape, *tensors) if is_small else None


def normalise(maps: Any, scale: Any, offset: Any, epsilon: float) -> Any:
    """In one operation. Keras takes a dozen, each a pass over the maps in float32."""
    normalised, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
        maps, scale, offset, epsilon=epsilon
    )
    count = tf.cast(tf.reduce_prod(tf.shape(maps)[:-1]), tf.float32)
    return normalised, mean, unbiased * (count - 1) / count
