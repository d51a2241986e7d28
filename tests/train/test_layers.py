"""The quicker ways to train a layer, against their definitions and against Keras' own."""

from unittest import mock

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histocaps.train.engine import sparse_gradients, tensorflow_cpu
from histocaps.train.engine.backend import computing_in, start
from histocaps.train.layers import BatchNorm, Convolution

both_precisions = pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)]
)


@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.5, 1]))
def test_each_slope_adds_its_filter_and_its_patch(seed, share):
    random = np.random.default_rng(seed)
    tiles, rows, columns, channels, filters = random.integers(1, [5, 11, 7, 20, 10])
    images = random.standard_normal((tiles, rows + 2, columns + 2, channels), np.float32)
    weights = random.standard_normal((3, 3, channels, filters), np.float32)
    slopes = random.standard_normal((tiles, rows, columns, filters), np.float32)
    slopes *= random.random(slopes.shape) < share
    by_image, by_weight = np.zeros(images.shape), np.zeros(weights.shape)
    for (tile, y, x, number), slope in np.ndenumerate(slopes):
        by_image[tile, y : y + 3, x : x + 3] += slope * weights[..., number]
        by_weight[..., number] += slope * images[tile, y : y + 3, x : x + 3]
    found = sparse_gradients.gradients(images, weights, slopes)
    np.testing.assert_allclose(found[0], by_image, atol=1e-4)
    np.testing.assert_allclose(found[1], by_weight, atol=1e-4)


def test_a_step_moves_the_weights_as_it_does_those_of_conv2d(monkeypatch):
    def after_a_step(layer):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((14, 12, 3))])
        for number, filters in enumerate([4, 16, 5]):  # Only the last has channels enough to skip.
            model.add(layer(filters, name=f"conv{number}"))
        for each in (keras.layers.MaxPooling2D(3, 2), keras.layers.ReLU()):
            model.add(each)
        model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=False)
        model.train_on_batch(images, np.ones((3, *model.output_shape[1:])))
        return np.concatenate([each.ravel() for each in model.get_weights()])

    real, calls = sparse_gradients.gradients, []
    monkeypatch.setattr(sparse_gradients, "gradients", lambda *a: calls.append(1) or real(*a))
    images = np.random.default_rng(0).standard_normal((3, 14, 12, 3), np.float32)
    expected = after_a_step(lambda filters, name: keras.layers.Conv2D(filters, 3, name=name))
    np.testing.assert_allclose(after_a_step(Convolution), expected, atol=1e-5)
    assert len(calls) == (0 if start()[1].gpu_memory else 1)


@both_precisions
@pytest.mark.parametrize(
    ("size", "options"), [(3, {"padding": "same"}), (3, {"strides": 2}), (1, {"padding": "same"})]
)
def test_small_maps_train_by_patches_as_they_do_in_conv2d(size, options, precision, tolerance):
    def after_a_step(layer):
        keras.utils.set_random_seed(0)
        with computing_in(precision):
            model = keras.Sequential([keras.Input((5, 8, 3)), keras.layers.Dense(4)])
            model.add(layer(20, size, use_bias=False, **options))
        model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=False)
        model.train_on_batch(images, np.ones((2, *model.output_shape[1:])))
        return np.concatenate([each.ravel() for each in model.get_weights()])

    images = np.random.default_rng(0).standard_normal((2, 5, 8, 3), np.float32)
    with mock.patch.object(tensorflow_cpu, "_by_patches", wraps=tensorflow_cpu._by_patches) as way:
        found = after_a_step(Convolution)
    np.testing.assert_allclose(found, after_a_step(keras.layers.Conv2D), atol=tolerance)
    assert way.called != bool(start()[1].gpu_memory)


@both_precisions
def test_a_step_moves_the_weights_and_statistics_of_batch_norm_as_keras_does(precision, tolerance):
    def after_a_step(layer):
        keras.utils.set_random_seed(0)
        with computing_in(precision):
            model = keras.Sequential([keras.Input((2, 1, 3)), keras.layers.Dense(4)])
            model.add(layer(momentum=0.6, epsilon=0.01))
        model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=False)
        model.train_on_batch(images, targets)
        return np.concatenate([each.ravel() for each in model.get_weights()])

    random = np.random.default_rng(0)
    images, targets = (random.normal(1, 2, (3, 2, 1, each)).astype("float32") for each in (3, 4))
    expected = after_a_step(keras.layers.BatchNormalization)
    np.testing.assert_allclose(after_a_step(BatchNorm), expected, atol=tolerance)
