"""The types and limits of everything in `params.yaml`. Defaults stand in that file only.

A key with a value here may be left out, of that file or of a saved model: its feature is then off.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipeline.errors import InputError
from pipeline.rules import (
    FLAG,
    NULL,
    SECTION,
    TEXT,
    Rule,
    check_keys,
    number,
    one_of,
    parse,
    refusal,
    some_of,
    whole,
)

CHANNELS = ("red", "green", "blue")
STORE_NAMES = ("raw", "enhanced", "fft", "dwt")
ARCHITECTURES = Path(__file__).parent.parent / "train" / "models"


def _is_pattern(value: object) -> bool:
    try:
        return isinstance(value, str) and bool(re.compile(value).pattern)
    except re.error:
        return False


def _is_wavelet(value: object) -> bool:
    if value == "haar":  # Spares every run with the default an import of NumPy.
        return True
    import pywt

    return value in pywt.wavelist(kind="discrete")


PATTERN = Rule("a regular expression", _is_pattern)
LEVEL = Rule(
    "a folder level (1 is the top folder, -1 holds the tile)",
    lambda value: type(value) is int and value != 0,
)
NAME = Rule(
    "letters, digits and underscores", lambda value: bool(re.fullmatch(r"\w+", value, re.ASCII))
)
ARCHITECTURE = one_of(*sorted(file.stem for file in ARCHITECTURES.glob("[!_]*.py")))
RATE = number(1e-8, 1)
Jitter = Annotated[float, number(0, 0.5)]
Margin = Annotated[float, number(0, 1)]
Weight = Annotated[float, number(0, 10)]
Seed = Annotated[int, whole(0, 2**31 - 1)]
OptionalText = Annotated[str | None, TEXT | NULL]


@dataclass(frozen=True)
class Labelling:
    """Where classes and patients come from."""

    labels: OptionalText
    tile_column: OptionalText
    label_column: OptionalText
    group_column: OptionalText
    label_level: Annotated[int | None, LEVEL | NULL]
    group_level: Annotated[int | str, one_of("auto", "none") | LEVEL]
    on_error: Annotated[str, one_of("fail", "skip")]


@dataclass(frozen=True)
class Data(Labelling):
    source: Annotated[str, Rule("demo, or the path of a folder or zip, as text", TEXT.accepts)]
    size: Annotated[int | None, whole(16, 4096) | NULL]


@dataclass(frozen=True)
class Enhance:
    alpha: Annotated[float, number(0, 2)]
    gamma: Annotated[float, number(0.1, 5)]
    sigma: Annotated[float, number(0.1, 50)]
    levels: Annotated[int, whole(1, 10)]
    delta: Annotated[float, number(0.001, 10)]


@dataclass(frozen=True)
class Features:
    radius: Annotated[float, number(0.1, 20)]
    amount: Annotated[float, number(0, 10)]
    threshold: Annotated[float, number(0, 1)]
    wavelet: Annotated[str, Rule("a discrete wavelet such as haar, db2 or sym4", _is_wavelet)]
    size: Annotated[int, whole(32, 256)]
    channels: Annotated[list[str], some_of(*CHANNELS)]


@dataclass(frozen=True)
class Split:
    by: Annotated[str, one_of("group", "tile", "folder")]
    val: Annotated[float, number(0, 0.9)]
    test: Annotated[float, number(0.01, 0.9)]
    seed: Seed
    group_pattern: Annotated[str | None, PATTERN | NULL]


@dataclass(frozen=True)
class Loss:
    m1_plus: Margin
    m2_plus: Margin
    m3_plus: Margin
    m1_minus: Margin
    m2_minus: Margin
    m3_minus: Margin
    lambda1: Weight
    lambda2: Weight
    lambda3: Weight
    folds: Annotated[int, whole(1, 3)] = 3

    def margins(self) -> list[tuple[float, float, float]]:
        """(m+, m-, lambda) of each fold in use."""
        return [
            (self.m1_plus, self.m1_minus, self.lambda1),
            (self.m2_plus, self.m2_minus, self.lambda2),
            (self.m3_plus, self.m3_minus, self.lambda3),
        ][: self.folds]


def _views(*counts: int) -> Rule:
    return Rule(" or ".join(map(str, counts)), lambda value: type(value) is int and value in counts)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The keys that every model has."""

    architecture: Annotated[str, ARCHITECTURE]
    stores: Annotated[list[str], some_of(*STORE_NAMES)]
    uses: Annotated[str, TEXT]
    epochs: Annotated[int, whole(1, 10_000)]
    patience: Annotated[int | None, whole(1, 10_000) | NULL]
    batch_size: Annotated[int, whole(1, 4096)]
    optimizer: Annotated[str, one_of("adam", "rmsprop")]
    learning_rate: Annotated[float | None, RATE]
    schedule: Annotated[str, one_of("cosine", "constant")]
    augment: Annotated[bool, FLAG]
    precision: Annotated[str, one_of("auto", "float32", "bfloat16")]
    seed: Seed
    warmup: Annotated[float, number(0, 0.5)] = 0.0
    balance: Annotated[bool, FLAG] = False
    average: Annotated[float, number(0, 0.99)] = 0.0
    views: Annotated[int, _views(1, 2, 4, 8)] = 1

    @property
    def tensors(self) -> list[str]:
        """The model's inputs: a store's name for its `image`, or NAME@SIZE for another array."""
        return self.stores


def _exactly(*stores: str) -> Rule:
    return Rule(f"[{', '.join(stores)}]", lambda value: value == list(stores))


@dataclass(frozen=True, kw_only=True)
class CapsnetRecipe(Recipe):
    stores: Annotated[
        list[str], _exactly("raw", "enhanced") | _exactly("raw") | _exactly("enhanced")
    ]
    uses: Annotated[str, one_of("loss")]
    jitter: Jitter
    stain: Jitter = 0.0
    filters: Annotated[int, whole(1, 512)]
    routings: Annotated[int, whole(1, 10)]


@dataclass(frozen=True, kw_only=True)
class CnnRecipe(Recipe):
    stores: Annotated[list[str], _exactly("fft", "dwt")]
    filters: Annotated[int, whole(1, 512)]
    dropout: Annotated[float, number(0, 0.9)]
    views: Annotated[int, _views(1, 2, 4)] = 1  # Its stores cannot be turned.


@dataclass(frozen=True, kw_only=True)
class BackboneRecipe(Recipe):
    stores: Annotated[list[str], _exactly("raw")]
    uses: Annotated[str, one_of("backbone")]
    weights: Annotated[str, Rule("a Hugging Face name or a folder, as text", TEXT.accepts)]
    size: Annotated[int, whole(32, 384)]
    crop: Annotated[int | None, whole(32, 384) | NULL]
    learning_rate: Annotated[float | None, RATE | NULL]
    jitter: Jitter
    stain: Jitter

    @property
    def tensors(self) -> list[str]:
        return [f"raw@{self.size}"]


@dataclass(frozen=True)
class Evaluate:
    shifts: Annotated[bool, FLAG] = False


@dataclass(frozen=True)
class CrossValidation:
    models: Annotated[list[str], Rule("a list of models", lambda value: isinstance(value, list))]
    folds: Annotated[int, whole(2, 20)]


@dataclass(frozen=True)
class Params:
    data: Data
    enhance: Enhance
    features: Features
    split: Split
    loss: Loss
    models: dict[str, Recipe]
    cv: CrossValidation
    evaluate: Evaluate

    def recipe(self, model: str) -> Recipe:
        one_of(*self.models).check("the model", model)
        return self.models[model]


def parse_recipe(section: str, values: Any) -> Recipe:
    SECTION.check(section, values)
    ARCHITECTURE.check(f"{section}.architecture", values.get("architecture"))
    schemas: dict[str, type[Recipe]] = {
        "capsnet": CapsnetRecipe,
        "cnn": CnnRecipe,
        "backbone": BackboneRecipe,
    }
    return parse(schemas.get(values["architecture"], Recipe), section, values)


def _parse_models(entries: dict[str, Any], backbone: Any) -> dict[str, Recipe]:
    """Each entry's recipe. A backbone's is completed from the section that it uses."""
    SECTION.check("backbone", backbone)
    if backbone:  # Checked alone too, so that an error names the key as it was written.
        entry = {"architecture": "backbone", "stores": ["raw"], "uses": "backbone"}
        parse(BackboneRecipe, "backbone", backbone | entry)
    recipes = {}
    for name, entry in entries.items():
        SECTION.check(f"models.{name}", entry)
        shared = backbone if entry.get("architecture") == "backbone" else {}
        recipes[name] = parse_recipe(f"models.{name}", shared | entry)
    return recipes


def parse_params(values: Any) -> Params:
    SECTION.check("params.yaml", values)
    optional = ["extras", "backbone", "evaluate"]
    check_keys("", values, list(dict.fromkeys([*Params.__annotations__, *optional])), optional)
    SECTION.check("models", values["models"])
    for name in values["models"]:
        NAME.check("a key of models", name)
    params = Params(
        parse(Data, "data", values["data"]),
        parse(Enhance, "enhance", values["enhance"]),
        parse(Features, "features", values["features"]),
        parse(Split, "split", values["split"]),
        parse(Loss, "loss", values["loss"]),
        _parse_models(values["models"], values.get("backbone", {})),
        parse(CrossValidation, "cv", values["cv"]),
        parse(Evaluate, "evaluate", values.get("evaluate", {})),
    )
    some_of(*params.models, least=0).check("cv.models", params.cv.models)
    if params.split.val + params.split.test > 0.95:
        room = f"at most {0.95 - params.split.test:g} with split.test at {params.split.test:g}"
        raise refusal("split.val", params.split.val, room)
    for fold, (plus, minus, _) in enumerate(params.loss.margins(), 1):
        if plus <= minus:
            raise refusal(
                f"loss.m{fold}_plus", plus, f"above loss.m{fold}_minus ({minus}), up to 1"
            )
    return params


def load_params(path: Path = Path("params.yaml")) -> Params:
    """Read and check the whole file, with the YAML reader that DVC uses."""
    if not path.exists():
        raise InputError(f"{path} is not here. Run this in a workspace (see `histocaps init`).")
    try:
        return parse_params(YAML(typ="safe").load(path))
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
