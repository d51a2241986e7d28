"""What a fit has done so far, saved after each epoch so that it can go on from there."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.files import replacing

Epoch = dict[str, float]
Weights = dict[str, NDArray[Any]]

KINDS = ("best", "last")


@dataclass
class Progress:
    history: list[Epoch] = field(default_factory=list)
    best: Weights = field(default_factory=dict)
    last: Weights = field(default_factory=dict)  # Both as they were scored.


def save(path: Path, done: Progress, state: list[Any]) -> None:
    arrays: dict[str, Any] = {
        f"{kind}/{name}": each for kind in KINDS for name, each in getattr(done, kind).items()
    }
    arrays |= {f"state/{number}": each.numpy() for number, each in enumerate(state)}
    with replacing(path) as partial:
        np.savez(partial, history=json.dumps(done.history), **arrays)


def restore(path: Path, state: list[Any]) -> Progress:
    """Set the variables in `state` from `path`. Without a whole file there, nothing is done yet."""
    try:
        with path.open("rb") as file:
            saved = dict(np.load(file))
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        return Progress()
    for number, variable in enumerate(state):
        variable.assign(saved[f"state/{number}"])
    kinds = {
        kind: {key.partition("/")[2]: saved[key] for key in saved if key.startswith(f"{kind}/")}
        for kind in KINDS
    }
    return Progress(json.loads(str(saved["history"])), **kinds)
