"""Runs one epoch of training steps, with the data and its augmentation on the device."""

import math
import os
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from histocaps.pipeline.errors import InputError
from histocaps.train.augment import Augmentation
from histocaps.train.engine.backend import Device, start
from histocaps.train.network import Network
from histocaps.train.recipe import Training

GPU_SHARE = 0.4  # Of the card's memory, for the data; the rest is for the model's work.
CPU_BUDGET = 2**30
RENEWAL_TILES = 1024
TILES_A_CALL = {"cpu": 512, "gpu": 16_384}  # Enough to hide the call, and still answer Ctrl-C.


def memory_budget(device: Device) -> int:
    """The bytes of data that may stay on the device."""
    if given := os.environ.get("HISTOCAPS_MEMORY_MB"):
        if not given.isdecimal():
            raise InputError(f"HISTOCAPS_MEMORY_MB is {given!r}; allowed: a whole number.")
        return int(given) * 2**20
    return int(GPU_SHARE * device.gpu_memory) or CPU_BUDGET


class Confusion(keras.metrics.Metric):
    """Counts of (true, predicted) over the steps since the last reset."""

    def __init__(self, classes: int) -> None:
        super().__init__(name="confusion", dtype="float32")
        self.classes = classes
        self.counts = self.add_variable((classes, classes), "zeros", name="counts")

    def update_state(self, labels: Any, scores: Any, sample_weight: Any = None) -> None:
        true = ops.one_hot(ops.cast(labels, "int32"), self.classes)
        predicted = ops.one_hot(ops.argmax(scores, axis=-1), self.classes)
        self.counts.assign_add(ops.einsum("bt,bp->tp", true, predicted))

    def result(self) -> Any:
        return self.counts.value


def make_optimizer(recipe: Training, steps: int) -> keras.optimizers.Optimizer:
    rate: Any = recipe.learning_rate
    total, cosine = steps * recipe.epochs, keras.optimizers.schedules.CosineDecay
    end = 0.0 if recipe.schedule == "cosine" else 1.0  # As a share of the rate.
    if rising := int(recipe.warmup * total):
        rate = cosine(0.0, total - rising, end, warmup_target=rate, warmup_steps=rising)
    elif recipe.schedule == "cosine":
        rate = cosine(rate, total)
    return {"adam": keras.optimizers.Adam, "rmsprop": keras.optimizers.RMSprop}[recipe.optimizer](
        rate
    )


def epoch_order(
    random: np.random.Generator, rows: NDArray[np.intp], labels: NDArray[np.int32], balance: bool
) -> NDArray[np.intp]:
    """`rows` shuffled. With `balance`, as many of each class, repeating only those that run out."""
    if balance:
        classes = [rows[labels[rows] == each] for each in np.unique(labels[rows])]
        share = math.ceil(len(rows) / len(classes))
        rows = np.concatenate([np.resize(random.permutation(each), share) for each in classes])
    return random.permutation(rows)


class Stepper:
    """Data within the memory budget is uploaded once. Larger data is streamed, a call's batches
    at a time. The batches are the same either way.
    """

    def __init__(
        self,
        network: Network,
        loss: keras.losses.Loss,
        arrays: list[NDArray[Any]],
        labels: NDArray[np.int32],
        rows: NDArray[np.intp],
    ) -> None:
        (backend, device), recipe = start(), network.recipe
        self.network, self.recipe, self.model = network, recipe, network.model
        self.arrays, self.labels, self.rows = arrays, labels, rows
        self.batch_size = min(recipe.batch_size, len(rows))
        self.steps = math.ceil(len(rows) / self.batch_size)
        self.augmentation = recipe.augmentation() if recipe.augment else Augmentation()

        self.confusion = Confusion(self.model.output.shape[-1])
        self.model.compile(make_optimizer(recipe, self.steps), loss, metrics=[self.confusion])
        self.model.optimizer.build(self.model.trainable_variables)
        self.model.compute_metrics(None, labels[:1], ops.zeros((1, self.confusion.classes)))
        self._learn, self._observe = (
            backend.compile_steps(self.model, self._batch, learn) for learn in (True, False)
        )
        self.norms = [
            layer
            for layer in self.model._flatten_layers()
            if isinstance(layer, keras.layers.BatchNormalization)
        ]

        budget, row_bytes = memory_budget(device), sum(array[0].nbytes for array in arrays)
        self.streamed = row_bytes * len(labels) > budget
        self.data = None if self.streamed else [backend.upload(array) for array in arrays]
        tiles = min(TILES_A_CALL["gpu" if device.gpu_memory else "cpu"], budget // row_bytes)
        self.most_steps = max(1, tiles // self.batch_size)  # In one call.

    def _batch(self, data: Any, plan: Any) -> tuple[Any, Any]:
        rows, labels, draws = plan
        changed = [self.augmentation.apply(ops.take(each, rows, axis=0), draws) for each in data]
        return self.network.standardise(changed), labels

    def state(self) -> list[Any]:
        """Every variable that the next step depends on, dropout's seed included."""
        return [*self.model.variables, *self.model.optimizer.variables]

    def _run(
        self,
        compiled: Callable[[Any, Any], None],
        seed: int,
        steps: int,
        advance: Callable[[int], object],
    ) -> None:
        random, shape = np.random.default_rng([self.recipe.seed, seed]), (steps, self.batch_size)
        shuffled = epoch_order(random, self.rows, self.labels, self.recipe.balance)
        order = np.resize(shuffled, shape)  # The last batch wraps around.
        draws = self.augmentation.draw(random, shape)
        for part in np.array_split(np.arange(steps), math.ceil(steps / self.most_steps)):
            data, rows = self.data, order[part]
            labels = self.labels[rows]
            if self.streamed:
                data = [array[rows.ravel()] for array in self.arrays]
                rows = np.arange(rows.size).reshape(rows.shape)
            compiled(data, [rows.astype(np.int32), labels, draws[part]])
            advance(rows.size)

    def run_epoch(self, epoch: int, advance: Callable[[int], object]) -> tuple[float, NDArray[Any]]:
        """The epoch's mean loss and confusion matrix. Its batches depend on its number alone."""
        self.model.reset_metrics()
        self._run(self._learn, epoch, self.steps, advance)
        return float(self.model.metrics[0].result()), self.confusion.counts.numpy()

    def renew_statistics(self) -> None:
        """Measure the batch-norm statistics afresh, on training batches, with the present weights.

        Those gathered during training belong to earlier weights, and can halve the accuracy.
        """
        if not self.norms:
            return
        steps = min(self.steps, math.ceil(RENEWAL_TILES / self.batch_size))
        statistics = [
            (each, layer.momentum)
            for layer in self.norms
            for each in (layer.moving_mean, layer.moving_variance)
        ]
        for variable, _ in statistics:
            variable.assign(np.zeros(variable.shape, np.float32))
        self._run(self._observe, 0, steps, lambda _: None)
        for variable, momentum in statistics:  # A running mean that starts at zero falls short.
            variable.assign(variable.numpy() / (1 - momentum**steps))
