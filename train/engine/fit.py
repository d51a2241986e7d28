"""Trains epoch by epoch, chooses the one to keep, and resumes from a checkpoint."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.console import progress, say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint
from histocaps.train.engine.backend import explain_unused_gpu, set_seed, start
from histocaps.train.engine.checkpoint import Epoch, Progress, Weights, restore, save
from histocaps.train.evaluation.confusion import confusion_matrix, counts_of, summarise
from histocaps.train.network import Network
from histocaps.train.recipe import Examples, Fitted, NetworkRecipe, Record

CURVES = ("accuracy", "precision", "recall", "f1", "mcc", "kappa")
CLEAR = 2.0  # Standard errors. One of many epochs is often a little better by chance.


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


def is_clearly_better(gains: NDArray[Any], groups: NDArray[np.intp]) -> bool:
    """Whether tiles that are won (1) outnumber those lost (-1) by two standard errors.

    That must hold by tile, and by group as far as so many groups can show it.
    """
    sums = np.bincount(groups, gains)
    by_group = min(CLEAR, 0.8 * math.sqrt(len(set(groups.tolist())))) * np.linalg.norm(sums)
    return bool(gains.sum() > max(CLEAR * np.linalg.norm(gains), by_group))


def _keep(network: Network, done: Progress, examples: Examples) -> tuple[int, str]:
    """Give the network the last epoch's weights, unless the best one's are clearly better."""

    def hits(weights: Weights) -> NDArray[np.intp]:
        network.set_weights(weights)
        scores = network.scores(examples.arrays, val, views=1)
        return np.asarray(scores.argmax(axis=1) == examples.labels[val], np.intp)

    val, best, last = examples.val, best_epoch(done.history), len(done.history)
    if best < last and is_clearly_better(hits(done.best) - hits(done.last), examples.groups[val]):
        network.set_weights(done.best)
        return best, f"Epoch {best} of {last} was kept, as clearly the best on validation."
    network.set_weights(done.last)
    why = ", as none before it was clearly better on validation" if len(val) else ""
    return last, f"The last of {last} epochs was kept{why}."


def fit(name: str, recipe: NetworkRecipe, examples: Examples, checkpoint: Path) -> Fitted:
    _, device = start()
    from histocaps.train.engine.stepper import Stepper  # Only once `start` has configured Keras.

    arrays, labels, _, train, val, *_ = examples
    run = device.record(precision := device.precision(recipe.precision))
    checkpoint = checkpoint.with_stem(f"{checkpoint.stem}-{fingerprint(run)}")
    set_seed(recipe.seed)
    network = recipe.untrained(examples, precision)
    recipe, loss, classes = network.recipe, recipe.loss(), examples.classes
    stepper, mixed = Stepper(network, loss, arrays, labels, train), precision != "float32"
    say(
        f"Training {name} on {device.name} in {precision}: {len(train)} "
        f"tiles{', streamed' * stepper.streamed}, {network.model.count_params():,} weights."
    )
    explain_unused_gpu()

    done = restore(checkpoint, stepper.state())
    if history := done.history:
        say(f"Resuming after epoch {len(history)}.")
    while len(history) < recipe.epochs and not has_stalled(history, recipe.patience):
        number, began = len(history) + 1, time.monotonic()
        with progress(f"epoch {number}", stepper.steps * stepper.batch_size) as bar:
            bar.leave = False
            epoch = {"epoch": number} | _curves("train", *stepper.run_epoch(number, bar.update))
        if len(val) or number == recipe.epochs:
            stepper.renew_statistics()
        done.last = network.weights()
        if len(val):
            scores = network.scores(arrays, val, views=1)
            confusion = confusion_matrix(labels[val], scores.argmax(axis=1), classes)
            epoch |= _curves("val", float(loss(labels[val], scores.astype(np.float32))), confusion)
        if not all(map(math.isfinite, [*epoch.values(), *map(np.sum, done.last.values())])):
            section = recipe.uses if network.trunk else f"models.{name}"
            raise InputError(
                f"the loss of {name} became NaN or infinite in epoch {number}. Lower "
                f"{section}.learning_rate (now {recipe.learning_rate:g})"
                + (f", or set {section}.precision=float32." if mixed else ".")
            )
        history.append(epoch)
        if best_epoch(history) == number:
            done.best = done.last
        save(checkpoint, done, stepper.state())
        shown = (key for key in epoch if key.endswith(("loss", "accuracy")))
        figures = ", ".join(f"{key} {epoch[key]:.4f}" for key in shown)
        say(f"epoch {number}/{recipe.epochs}: {figures} ({time.monotonic() - began:.1f} s)")

    final = Network(recipe, network.inputs, classes, trunk=network.trunk) if mixed else network
    kept, chosen = _keep(final, done, examples)
    record = Record(
        inputs=final.inputs, trunk=final.trunk, epoch=kept, chosen=chosen, history=history, run=run
    )
    return Fitted(final, record)
