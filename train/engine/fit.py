"""Trains epoch by epoch, keeps the best by validation, and resumes from a checkpoint."""

import json
import math
import time
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from pipeline.console import progress, say
from pipeline.errors import InputError
from pipeline.files import code_fingerprint, fingerprint, replacing
from pipeline.params import Params
from train.engine.backend import start
from train.models import architecture
from train.network import Network, describe_input
from train.scoring.confusion import confusion_matrix, summarise

CURVES = ("accuracy", "precision", "recall", "f1", "mcc", "kappa")
Epoch = dict[str, float]
Weights = dict[str, NDArray[Any]]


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


def _save(path: Path, history: list[Epoch], best: Weights, state: list[Any]) -> None:
    arrays: dict[str, Any] = {f"best/{name}": weight for name, weight in best.items()}
    arrays |= {f"state/{number}": each.numpy() for number, each in enumerate(state)}
    with replacing(path) as partial:
        np.savez(partial, history=json.dumps(history), **arrays)


def _restore(path: Path, network: Network, state: list[Any]) -> tuple[list[Epoch], Weights]:
    try:
        with path.open("rb") as file:
            saved = dict(np.load(file))
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        return [], {}
    for number, variable in enumerate(state):
        variable.assign(saved[f"state/{number}"])
    history = json.loads(str(saved["history"]))
    say(f"Resuming after epoch {len(history)}.")
    return history, {name: saved[f"best/{name}"] for name in network.weights()}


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
    inputs = [describe_input(array, train) for array in arrays]
    set_random_seed(recipe.seed)
    network = Network(recipe, inputs, classes, "mixed_bfloat16" if mixed else "float32")
    loss = network.architecture.loss(params)
    stepper = Stepper(network, recipe, loss, arrays, labels, train)
    weights_count = network.model.count_params()
    say(
        f"Training {name} on {device.name} in {'bfloat16' if mixed else 'float32'}: {len(train)} "
        f"tiles{', streamed' if stepper.streamed else ''}, {weights_count:,} weights."
    )

    history, best = _restore(checkpoint, network, stepper.state())
    while len(history) < recipe.epochs and not has_stalled(history, recipe.patience):
        number, began = len(history) + 1, time.monotonic()
        with progress(f"epoch {number}", stepper.steps * stepper.batch_size) as bar:
            bar.leave = False
            epoch = {"epoch": number} | _curves("train", *stepper.run_epoch(number, bar.update))
        if len(val):
            scores = network.scores(arrays, val)
            confusion = confusion_matrix(labels[val], scores.argmax(axis=1), classes)
            epoch |= _curves("val", float(loss(labels[val], scores.astype(np.float32))), confusion)
        weights = network.weights()
        if not all(map(math.isfinite, [*epoch.values(), *map(np.sum, weights.values())])):
            raise InputError(
                f"the loss of {name} became NaN or infinite in epoch {number}. Lower "
                f"models.{name}.learning_rate (now {recipe.learning_rate:g})"
                + (f", or set models.{name}.precision=float32." if mixed else ".")
            )
        history.append(epoch)
        if best_epoch(history) == number:
            best = weights
        _save(checkpoint, history, best, stepper.state())
        shown = (key for key in epoch if key.endswith(("loss", "accuracy")))
        figures = ", ".join(f"{key} {epoch[key]:.4f}" for key in shown)
        say(f"epoch {number}/{recipe.epochs}: {figures} ({time.monotonic() - began:.1f} s)")

    final = Network(recipe, inputs, classes) if mixed else network
    final.set_weights(best)
    return Fitted(final, history, best_epoch(history))


def loss_settings(name: str, params: Params) -> dict[str, Any]:
    start()
    settings = architecture(params.recipe(name)).loss(params).get_config()
    return {key: value for key, value in settings.items() if key != "name"}  # Keras numbers names.


def run_key(name: str, params: Params, *inputs: object) -> str:
    """Stands for all that decides a fit, so that no other run's checkpoint is taken up."""
    recipe, (_, device) = params.recipe(name), start()
    settings = asdict(recipe), loss_settings(name, params)
    libraries = version("keras"), device.name
    return fingerprint(settings, inputs, libraries, code_fingerprint("pipeline", "train"))
