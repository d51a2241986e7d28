"""The model folder: JSON and plain arrays only, so that loading one runs no code from it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import checksum, read_json, write_json
from histocaps.pipeline.stores.check import TILE, agrees, check_tensors
from histocaps.pipeline.stores.format import address, check_version
from histocaps.pipeline.stores.recipe import StoreRecipe, Tensors, recorded_recipe
from histocaps.train.calibration import probabilities
from histocaps.train.familiarity import Familiarity
from histocaps.train.migrations import migrate
from histocaps.train.recipe import Model, Record, architecture

FORMAT_VERSION = 3
CARD, WEIGHTS, CHECK, SIGNATURES = "model.json", "weights.npz", "check.npz", "signatures.npy"
LOGITS = "check logits"
LOGIT_TOLERANCE = 0.005


class Card(Record):
    """What `model.json` holds, besides its format version and its files' checksums."""

    classes: list[str]
    recipe: dict[str, Any]
    working_size: list[int]
    pixels: dict[str, Any]  # How files became tiles: `fit` and `bits`.
    scale: dict[str, Any]  # The tiles' physical size, as in `data/scale.json`.
    preprocessing: dict[str, dict[str, Any]]  # Each store's parameters.
    temperature: float | None  # None: there were no validation tiles to calibrate on.
    familiarity: Familiarity
    synthetic: bool
    dataset: str  # The fingerprint of the stores and split that it was fitted on.
    patients: list[str] | None  # Their pseudonyms under that fingerprint. None: not recorded.
    made_by: str | None  # The fingerprint of the stamp of its fit.


def save_model(
    folder: Path, card: Card, model: Model, check: Tensors, signatures: NDArray[Any]
) -> None:
    """`check` holds the check tile, and the tensors that the stores' own code gave for it."""
    folder.mkdir(parents=True, exist_ok=True)
    logits = model.logits([check[name] for name in model.recipe.tensors])
    files: dict[str, Any] = {WEIGHTS: model.weights(), CHECK: check | {LOGITS: logits}}
    for name, arrays in files.items():
        np.savez(folder / name, **arrays)
    np.save(folder / SIGNATURES, signatures)
    checksums = {name: checksum((folder / name).read_bytes()) for name in files}
    write_json(folder / CARD, {"format_version": FORMAT_VERSION, **card, "files": checksums})


class SavedModel:
    """A model folder. Keras is imported only when `model` is first used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / CARD).is_file():
            raise InputError(f"{folder} is not a model folder: it has no {CARD}.")
        saved = read_json(folder / CARD)
        check_version(
            folder, isinstance(saved, dict) and saved.get("format_version"), FORMAT_VERSION
        )
        try:
            saved = migrate(saved)
            self.card: Card = {key: saved[key] for key in Card.__annotations__}  # type: ignore[assignment]
            self.files: dict[str, str] = saved["files"]
        except KeyError as error:
            raise InputError(f"{folder / CARD} is damaged: it lacks {error.args[0]}.") from error
        for name in {WEIGHTS, *self.files} & {WEIGHTS, CHECK}:
            file = folder / name
            if not file.is_file() or checksum(file.read_bytes()) != self.files.get(name):
                raise InputError(f"{file} is missing or damaged.")
        section = f"{folder / CARD}: recipe"
        self.recipe = architecture(section, saved["recipe"]).parse(section, saved["recipe"])

    def _load(self, name: str) -> Any:
        try:
            loaded = np.load(self.folder / name, allow_pickle=False)
            return dict(loaded) if name.endswith(".npz") else loaded
        except (ValueError, EOFError) as error:
            raise InputError(f"{self.folder / name} is not a file of plain arrays.") from error

    @cached_property
    def _check(self) -> Tensors | None:
        """Models of formats 1 and 2 have none."""
        return self._load(CHECK) if CHECK in self.files else None

    def _mismatch(self, what: str) -> InputError:
        return InputError(
            f"{self.folder} was made by other code than this: {what} for its check tile has "
            "changed, so its predictions would be wrong. Use the code that fitted it (in a clone, "
            "`python -m histocaps`), or refit it."
        )

    @cached_property
    def model(self) -> Model:
        try:
            model = self.recipe.load(self.card, self._load(WEIGHTS))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.folder / WEIGHTS} does not fit its {CARD}.") from error
        if check := self._check:
            found = model.logits([check[name] for name in self.recipe.tensors])
            if not np.allclose(found, check[LOGITS], LOGIT_TOLERANCE, LOGIT_TOLERANCE):
                raise self._mismatch("the network's output")
        return model

    @cached_property
    def transforms(self) -> list[StoreRecipe]:
        """The recipes that make the model's tensors, and the thumbnail that `unfamiliar` needs."""
        recorded: dict[str, Any] = {"raw": {}} | self.card["preprocessing"]
        recipes = (recorded_recipe(*each).serving(self.recipe.tensors) for each in recorded.items())
        transforms = [
            self.recipe.for_new_tiles(transform, lambda: self.model)
            for transform in {each.stage(): each for each in recipes}.values()
        ]
        if check := self._check:
            for transform in transforms:
                for name, found in check_tensors(transform, check[TILE]).items():
                    # An encoder that stops early gives only the first of its store's features.
                    kept = found.shape[1] if transform.runs_network else None
                    if name in check and not agrees(found, check[name][:, :kept]):
                        raise self._mismatch(f"the {address(name)[0]} transform's result")
        return transforms

    def signatures(self) -> NDArray[Any] | None:
        """The copy finder's signatures of the train and val tiles, unless they were removed."""
        return self._load(SIGNATURES) if (self.folder / SIGNATURES).exists() else None

    def probabilities(self, tensors: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        return probabilities(self.model.logits(tensors), self.card["temperature"])
