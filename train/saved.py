"""The model folder: JSON and plain arrays only, so that loading one runs no code from it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import InputError
from pipeline.files import checksum, read_json, write_json
from pipeline.params import parse_recipe
from pipeline.stores import check_version
from train.calibration import probabilities
from train.familiarity import Familiarity
from train.network import Input, Network
from train.pretrained import Trunk

FORMAT_VERSION = 2
CARD, WEIGHTS, SIGNATURES = "model.json", "weights.npz", "signatures.npy"


class Card(TypedDict):
    """What `model.json` holds, besides its format version and the weights' checksum."""

    classes: list[str]
    recipe: dict[str, Any]
    loss: dict[str, Any]
    working_size: list[int]
    preprocessing: dict[str, dict[str, Any]]  # Each store's parameters.
    inputs: list[Input]
    trunk: Trunk | None  # The pretrained network, if there is one.
    temperature: float | None  # None: there were no validation tiles to calibrate on.
    familiarity: Familiarity
    epoch: int
    history: list[dict[str, float]]
    device: str
    synthetic: bool
    dataset: str  # The fingerprint of the stores and split that it was fitted on.


def save_model(folder: Path, card: Card, network: Network, signatures: NDArray[Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights: dict[str, Any] = network.weights()
    np.savez(folder / WEIGHTS, **weights)
    np.save(folder / SIGNATURES, signatures)
    weights_checksum = checksum((folder / WEIGHTS).read_bytes())
    write_json(
        folder / CARD, {"format_version": FORMAT_VERSION, **card, "weights": weights_checksum}
    )


class SavedModel:
    """A model folder. Keras is imported only when `network` is first used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / CARD).is_file():
            raise InputError(f"{folder} is not a model folder: it has no {CARD}.")
        saved = read_json(folder / CARD)
        version = saved.get("format_version") if isinstance(saved, dict) else None
        check_version(folder, version, FORMAT_VERSION)
        if version == 1:
            saved["trunk"] = None
        if missing := {*Card.__annotations__, "weights"} - set(saved):
            raise InputError(f"{folder / CARD} is damaged: it lacks {', '.join(sorted(missing))}.")
        weights = folder / WEIGHTS
        if not weights.is_file() or checksum(weights.read_bytes()) != saved["weights"]:
            raise InputError(f"{weights} is missing or damaged.")
        self.card: Card = saved
        self.recipe = parse_recipe(f"{folder / CARD}: recipe", saved["recipe"])

    def _load(self, name: str) -> Any:
        try:
            return np.load(self.folder / name, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise InputError(f"{self.folder / name} is not a file of plain arrays.") from error

    @cached_property
    def network(self) -> Network:
        card = self.card
        try:
            network = Network(
                self.recipe, card["inputs"], len(card["classes"]), trunk=card["trunk"]
            )
            with self._load(WEIGHTS) as weights:
                network.set_weights(weights)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.folder / WEIGHTS} does not fit its {CARD}.") from error
        return network

    def signatures(self) -> NDArray[Any] | None:
        """The copy finder's signatures of the train and val tiles, unless they were removed."""
        return self._load(SIGNATURES) if (self.folder / SIGNATURES).exists() else None

    def logits(self, tensors: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return self.network.architecture.logits(self.network.scores(tensors))

    def probabilities(self, tensors: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        return probabilities(self.logits(tensors), self.card["temperature"])
