"""Reads and checks the whole of `params.yaml`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.params import Data, Split
from histocaps.pipeline.settings import SECTION, RefusalError, Settings
from histocaps.pipeline.stores.recipe import StoreRecipe, store_stages
from histocaps.train.params import CrossValidation, Evaluate
from histocaps.train.recipe import Recipe, architecture, architectures

PARAMS = Path("params.yaml")
# A wheel keeps the files of a new workspace in a folder of their own. A checkout is a workspace.
_HERE = Path(__file__).parent
TEMPLATE = _HERE / "template" if (_HERE / "template").is_dir() else _HERE.parent


@dataclass(frozen=True)
class Params:
    data: Data
    split: Split
    stores: dict[str, StoreRecipe]  # By stage.
    models: dict[str, Recipe]
    evaluate: Evaluate
    cv: CrossValidation


def read_yaml(path: Path, reader: YAML | None = None) -> Any:
    """With the YAML reader that DVC uses."""
    if not path.exists():
        raise InputError(f"{path} is not here. Run this in a workspace (see `histocaps init`).")
    try:
        values = (reader or YAML(typ="safe")).load(path)
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return _section(str(path), values)


def _section(key: str, values: Any) -> Any:
    if not isinstance(values, dict):
        raise RefusalError(key, values, SECTION)
    return values


def _add_defaults(values: Any, defaults: Mapping[str, Any]) -> None:
    """Add each key that a file from an older release lacks. No model is turned on by that."""

    def fill(section: object, default: object) -> None:
        if isinstance(section, dict) and isinstance(default, dict):
            section.update({key: each for key, each in default.items() if key not in section})

    for name, default in defaults.items():
        if name != "models":
            fill(values.setdefault(name, default), default)
    shipped = [*defaults.get("models", {}).values(), *defaults.get("extras", {}).values()]
    for name, entry in _section("models", values.get("models")).items():
        kind = _section(f"models.{name}", entry).get("architecture")
        fill(entry, next((each for each in shipped if each["architecture"] == kind), None))


def update_keys(values: Any) -> None:
    """Give a file from an older release today's keys. Its `average` goes only if it is off."""
    _add_defaults(values, read_yaml(TEMPLATE / PARAMS))
    for section in (values.get("backbone"), *values["models"].values()):
        if isinstance(section, dict) and section.get("average") == 0:
            del section["average"]


def _missing(schema: type[Settings], values: Mapping[str, Any]) -> list[str]:
    return [
        key for key, each in schema.model_fields.items() if each.is_required() and key not in values
    ]


def _own(schema: type[Settings], values: Mapping[str, Any]) -> dict[str, Any]:
    """Its part of a section that a model and a store share."""
    return {key: each for key, each in values.items() if key in schema.model_fields}


def parse_params(values: Mapping[str, Any]) -> Params:
    shared = dict(each.shared for each in architectures().values() if each.shared)
    schemas: dict[str, type[Settings]] = {"data": Data, "split": Split, "cv": CrossValidation}
    own_sections = {name: each for name, each in store_stages().items() if not each.section}
    schemas |= {"evaluate": Evaluate, **own_sections, **shared}
    for key in values.keys() - {*schemas, "models", "extras", "version"}:
        raise RefusalError(f"unknown parameter {key}", values[key], f"keys {', '.join(schemas)}")
    sections = {
        name: (schema, _section(name, values.get(name, {}))) for name, schema in schemas.items()
    }
    missing = [f"{name}.{key}" for name, each in sections.items() for key in _missing(*each)]
    for name, entry in values["models"].items():
        if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
            raise RefusalError("a key of models", name, "letters, digits and underscores")
        recipe = architecture(section := f"models.{name}", entry)
        common = recipe.shared[1].model_fields if recipe.shared else {}
        missing += [f"{section}.{key}" for key in _missing(recipe, entry) if key not in common]
        inherited = _own(recipe, sections[recipe.shared[0]][1]) if recipe.shared else {}
        sections[section] = recipe, inherited | entry
    if missing:
        raise InputError(
            f"add {', '.join(missing)} to params.yaml. docs/parameters.md gives their defaults."
        )
    parsed: dict[str, Any] = {
        name: schema.parse(name, each) for name, (schema, each) in sections.items()
    }
    models = {name: parsed[f"models.{name}"] for name in values["models"]}
    if not len(set(listed := parsed["cv"].models) & set(models)) == len(listed):
        raise RefusalError("cv.models", listed, f"a list of {', '.join(models)}, each once")
    tensors = {tensor for each in models.values() for tensor in each.tensors}
    stores = {
        stage: each.parse(stage, _own(each, values.get(each.section or stage, {}))).serving(tensors)
        for stage, each in store_stages().items()
    }
    evaluate, cv = parsed["evaluate"], parsed["cv"]
    if not parsed["split"].test:  # Then there are no test tiles to shift, either.
        evaluate, cv = Evaluate(shifts=False), cv.model_copy(update={"models": list(models)})
    return Params(parsed["data"], parsed["split"], stores, models, evaluate, cv)


def load_params(path: Path = PARAMS) -> Params:
    values = read_yaml(path)
    update_keys(values)
    return parse_params(values)
