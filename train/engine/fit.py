"""Trains epoch by epoch, keeps the best by validation, and resumes from a checkpoint."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint
from histocaps.train.engine.backend import start
from histocaps.train.engine.checkpoint import Epoch, Weights, restore, save
from histocaps.train.evaluation.confusion import confusion_matrix, counts_of, summarise
from histocaps.train.network import Network
from histocaps.train.recipe import Examples, Fitted, NetworkRecipe, Record

CURVES = ("accuracy", "precision", "recall", "f1", "mcc", "kappa")


def best_epoch(history: list[Epoch]) -> int:
    """The most accurate on validation, with the loss breaking ties. Without one, the last."""
    if "val_loss" not in history[-1]:
        return len(history)
    return int(max(history, key=lambda each: (each["val_accuracy"], -each["val_loss"]))["epoch"])


def has_stalled(history: list[Epoch], patience: int | None) -> bool:
    """Whether neither validation accuracy nor loss has improved for `patience` epochs."""
    if not history or patience is None or "val_loss" not in history[-1]:
        return False
    lowest = min(history, key=lambda each: each["val_loss"])["epoch"]
    return len(history) - max(lowest, best_epoch(history)) >= patience


def _curves(subset: str, loss: float, confusion: NDArray[Any]) -> Epoch:
    scores = summarise(counts_of(confusion))
    values = {"loss": loss} | {name: scores[name] for name in CURVES}
    return {f"{subset}_{name}": round(float(value), 6) for name, value in values.items()}


def moving_average(average: Weights, weights: Weights, share: float) -> Weights:
    """`share` of the average so far and the rest of `weights`, batch-norm statistics included."""
    return {name: new + share * (average.get(name, new) - new) for name, new in weights.items()}


def fit(name: str, recipe: NetworkRecipe, examples: Examples, checkpoint: Path) -> Fitted:
    _, device = start()
    from keras.utils import set_random_seed  # Only once `start` has configured Keras.

    from histocaps.train.engine.stepper import Stepper

    arrays, labels, _, train, val = examples
    mixed = recipe.precision == "bfloat16" or (recipe.precision == "auto" and device.bfloat16)
    run = {
        "hardware": device.name,
        "precision": "bfloat16" if mixed else "float32",
        "libraries": device.libraries,
    }
    checkpoint = checkpoint.with_stem(f"{checkpoint.stem}-{fingerprint(run)}")
    set_random_seed(recipe.seed)
    network = recipe.untrained(examples, "mixed_bfloat16" if mixed else "float32")
    recipe, loss, classes = network.recipe, recipe.loss(), examples.classes
    stepper = Stepper(network, loss, arrays, labels, train)
    weights_count = network.model.count_params()
    say(
        f"Training {name} on {device.name} in {run['precision']}: {len(train)} "
        f"tiles{', streamed' if stepper.streamed else ''}, {weights_count:,} weights."
    )

    done = restore(checkpoint, stepper.state())
    if history := done.history:
        say(f"Resuming after epoch {len(history)}.")
    while len(history) < recipe.epochs and not has_stalled(history, recipe.patience):
        number, began = len(history) + 1, time.monotonic()
        with progress(f"epoch {number}", stepper.steps * stepper.batch_size) as bar:
            bar.leave = False
            epoch = {"epoch": number} | _curves("train", *stepper.run_epoch(number, bar.update))
        trained = weights = network.weights()
        if recipe.average:
            done.average = weights = moving_average(done.average, trained, recipe.average)
        if len(val):
            network.set_weights(weights)
            scores = network.scores(arrays, val, views=1)
            network.set_weights(trained)
            confusion = confusion_matrix(labels[val], scores.argmax(axis=1), classes)
            epoch |= _curves("val", float(loss(labels[val], scores.astype(np.float32))), confusion)
        if not all(map(math.isfinite, [*epoch.values(), *map(np.sum, weights.values())])):
            section = recipe.uses if network.trunk else f"models.{name}"
            raise InputError(
                f"the loss of {name} became NaN or infinite in epoch {number}. Lower "
                f"{section}.learning_rate (now {recipe.learning_rate:g})"
                + (f", or set {section}.precision=float32." if mixed else ".")
            )
        history.append(epoch)
        if best_epoch(history) == number:
            done.best = weights
        save(checkpoint, done, stepper.state())
        shown = (key for key in epoch if key.endswith(("loss", "accuracy")))
        figures = ", ".join(f"{key} {epoch[key]:.4f}" for key in shown)
        say(f"epoch {number}/{recipe.epochs}: {figures} ({time.monotonic() - began:.1f} s)")

    final = Network(recipe, network.inputs, classes, trunk=network.trunk) if mixed else network
    final.set_weights(done.best)
    kept = best_epoch(history)
    record = Record(inputs=final.inputs, trunk=final.trunk, epoch=kept, history=history, run=run)
    return Fitted(final, record)
