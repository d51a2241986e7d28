"""The base class of every section of `params.yaml`, and the wording of its errors."""

import json
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from histocaps.pipeline.errors import InputError

S = TypeVar("S", bound="Settings")

SECTION = "a section of keys and values"
KINDS = {"string": "text", "boolean": "true or false", "null": "null", "object": SECTION}
NUMBERS = {"number": "a number", "integer": "a whole number"}

Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]
Text = Annotated[str, Field(min_length=1)]


class RefusalError(InputError):
    """A parameter has a value that is not allowed."""

    def __init__(self, key: str, value: object, allowed: str) -> None:
        super().__init__(f"{key} is {json.dumps(value, default=str)}; allowed: {allowed}.")
        self.key, self.value, self.allowed = key, value, allowed


def satisfies(accepts: Callable[[Any], object]) -> AfterValidator:
    """A further rule for a field. The field's `description` puts it into words."""

    def check(value: Any) -> Any:
        if not accepts(value):
            raise ValueError
        return value

    return AfterValidator(check)


def _allowed(schema: dict[str, Any]) -> str:
    """A field's JSON schema in words."""
    if "description" in schema:
        return str(schema["description"])
    if "anyOf" in schema:
        return ", or ".join(map(_allowed, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " or ".join(map(str, schema.get("enum") or [schema["const"]]))
    if schema["type"] == "array":
        return f"a list of {_allowed(schema['items'])}"
    ends = (("from", schema.get("minimum")), ("to", schema.get("maximum")))
    limits = "".join(
        f" {word} {str(end).removesuffix('.0')}" for word, end in ends if end is not None
    )
    return (KINDS | NUMBERS)[schema["type"]] + limits


class Settings(BaseModel):
    """Checked, unchangeable parameters. Their defaults stand in `params.yaml` only."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, section: str, values: object) -> Self:
        """Check `values`, or raise one line that names the key, its value and what is allowed."""
        try:
            return cls.model_validate(values)
        except RefusalError as error:  # From a rule that spans keys.
            raise RefusalError(f"{section}.{error.key}", error.value, error.allowed) from None
        except ValidationError as error:
            where = error.errors()[0]["loc"]
        if not isinstance(values, dict):
            raise RefusalError(section, values, SECTION)
        key = f"{section}.{where[0]}"
        if where[0] not in cls.model_fields:
            keys = f"keys {', '.join(cls.model_fields)}"
            raise RefusalError(f"unknown parameter {key}", values.get(where[0]), keys)
        allowed = _allowed(cls.model_json_schema()["properties"][where[0]])
        raise RefusalError(key, values.get(where[0]), allowed)

    def identity(self) -> dict[str, Any]:
        """All that these settings contribute to a result, for its stamp."""
        return self.model_dump()


def declarations(package: str, base: type[S]) -> dict[str, type[S]]:
    """The subclass of `base` that each file of a package defines, by the file's name."""
    found = {}
    for _, name, _ in pkgutil.iter_modules(import_module(package).__path__):
        module = import_module(f"{package}.{name}")
        for each in vars(module).values():
            if getattr(each, "__module__", None) == module.__name__ and base in getattr(
                each, "__mro__", ()
            ):
                found[name] = each
    return found
