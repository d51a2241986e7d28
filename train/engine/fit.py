"""Trains epoch by epoch, keeps the best by validation, and resumes from a checkpoint."""

import math
import time
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.console import progress, say
from pipeline.errors import InputError
from pipeline.files import code_fingerprint, fingerprint
from pipeline.inputs.weights import identify_weights
from pipeline.params import BackboneRecipe, Params, Recipe
from train.engine.backend import start
from train.engine.checkpoint import Epoch, Weights, restore, save
from train.models import architecture
from train.network import Input, Network, describe_input
from train.pretrained import load_pretrained
from train.scoring.confusion import confusion_matrix, summarise

CURVES = ("accuracy", "precision", "recall", "f1", "mcc", "kappa")


@dataclass(frozen=True)
class Fitted:
    network: Network  # In float32, with the kept epoch's weights.
    history: list[Epoch]
    epoch: int  # The kept epoch, from 1.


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
    scores = summarise(confusion)
    values = {"loss": loss} | {name: scores[name] for name in CURVES}
    return {f"{subset}_{name}": round(float(value), 6) for name, value in values.items()}


def moving_average(average: Weights, weights: Weights, share: float) -> Weights:
    """`share` of the average so far and the rest of `weights`, batch-norm statistics included."""
    return {name: new + share * (average.get(name, new) - new) for name, new in weights.items()}


def _untrained(
    recipe: Recipe, arrays: list[NDArray[Any]], train: NDArray[np.intp], classes: int, policy: str
) -> Network:
    if not isinstance(recipe, BackboneRecipe):
        return Network(recipe, [describe_input(array, train) for array in arrays], classes, policy)
    found = load_pretrained(recipe)
    inputs = [Input(shape=list(arrays[0].shape[1:]), mean=found.mean, deviation=found.deviation)]
    network = Network(found.recipe, inputs, classes, policy, found.trunk)
    network.model.set_weights(found.weights + network.model.get_layer("classes").get_weights())
    return network


def fit(
    name: str,
    params: Params,
    arrays: list[NDArray[Any]],
    labels: NDArray[np.int32],
    train: NDArray[np.intp],
    val: NDArray[np.intp],
    checkpoint: Path,
) -> Fitted:
    """Fit the model `name` on the rows `train`. Nothing but those and `val` is looked at."""
    _, device = start()
    from keras.utils import set_random_seed  # Only once `start` has configured Keras.

    from train.engine.stepper import Stepper

    recipe, classes = params.recipe(name), int(labels.max()) + 1
    mixed = recipe.precision == "bfloat16" or (recipe.precision == "auto" and device.bfloat16)
    set_random_seed(recipe.seed)
    network = _untrained(recipe, arrays, train, classes, "mixed_bfloat16" if mixed else "float32")
    recipe, loss = network.recipe, network.architecture.loss(params)
    stepper = Stepper(network, recipe, loss, arrays, labels, train)
    weights_count = network.model.count_params()
    say(
        f"Training {name} on {device.name} in {'bfloat16' if mixed else 'float32'}: {len(train)} "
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
    return Fitted(final, history, best_epoch(history))


def loss_settings(name: str, params: Params) -> dict[str, Any]:
    start()
    settings = architecture(params.recipe(name)).loss(params).get_config()
    return {key: value for key, value in settings.items() if key != "name"}  # Keras numbers names.


def run_key(name: str, params: Params, *inputs: object) -> str:
    """Stands for all that decides a fit, so that no other run's checkpoint is taken up."""
    recipe, (_, device) = params.recipe(name), start()
    weights = identify_weights(recipe.weights) if isinstance(recipe, BackboneRecipe) else None
    settings = asdict(recipe), loss_settings(name, params), weights
    libraries = version("keras"), device.name
    return fingerprint(settings, inputs, libraries, code_fingerprint("pipeline", "train"))
