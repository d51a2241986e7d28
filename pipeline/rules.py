"""Checks a mapping against a dataclass whose fields are annotated with what they allow."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeVar, get_type_hints

from pipeline.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    allowed: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.allowed}, or {other.allowed}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check(self, key: str, value: object) -> None:
        if not self.accepts(value):
            raise refusal(key, value, self.allowed)


NULL = Rule("null", lambda value: value is None)
TEXT = Rule("text", lambda value: isinstance(value, str) and value != "")
FLAG = Rule("true or false", lambda value: isinstance(value, bool))
SECTION = Rule(
    "a section of keys and values",
    lambda value: isinstance(value, dict) and all(isinstance(key, str) for key in value),
)


def number(low: float, high: float) -> Rule:
    return Rule(
        f"a number from {low:g} to {high:g}",
        lambda value: type(value) in (int, float) and low <= value <= high,
    )


def whole(low: int, high: int) -> Rule:
    return Rule(
        f"a whole number from {low} to {high}",
        lambda value: type(value) is int and low <= value <= high,
    )


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(choices), lambda value: value in choices)


def some_of(*choices: str, least: int = 1) -> Rule:
    return Rule(
        f"a list of {least} or more of {', '.join(choices)}, each once",
        lambda value: (
            isinstance(value, list)
            and all(item in choices for item in value)
            and len(set(value)) == len(value) >= least
        ),
    )


def refusal(key: str, value: object, allowed: str) -> InputError:
    return InputError(f"{key} is {json.dumps(value, default=str)}; allowed: {allowed}.")


def check_keys(
    prefix: str, values: Mapping[str, object], known: list[str], optional: Collection[str] = ()
) -> None:
    for key, value in values.items():
        if key not in known:
            raise refusal(f"unknown parameter {prefix}{key}", value, f"keys {', '.join(known)}")
    for key in known:
        if key not in values and key not in optional:
            raise InputError(f"{prefix}{key} is missing; docs/parameters.md gives its default.")


def parse(schema: type[T], section: str, values: Any) -> T:
    """Build `schema` from `values`, or raise one line naming the key, value and rule."""
    SECTION.check(section, values)
    hints = get_type_hints(schema, include_extras=True)
    optional = [each.name for each in fields(schema) if each.default is not MISSING]  # type: ignore[arg-type]
    check_keys(f"{section}.", values, list(hints), optional)
    for key, value in values.items():
        hints[key].__metadata__[0].check(f"{section}.{key}", value)
    floats = {
        key: float(value)
        for key, value in values.items()
        if hints[key].__origin__ in (float, float | None) and value is not None
    }
    return schema(**values | floats)
