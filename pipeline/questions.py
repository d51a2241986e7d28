"""Stops where the data can be read in more than one way, with settings ready to paste."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from histocaps.pipeline.errors import InputError, listing

Answer = tuple[Mapping[str, object], str]  # Parameters by their full keys, and what they mean.


def _hydra(value: object) -> str:
    """A value in the grammar of DVC's `-S`."""
    if isinstance(value, list):
        return f"[{','.join(map(_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"(?!(?:null|true|false|inf|nan)$)[a-z][\w-]*", value, re.ASCII | re.I):
        return value
    return "'" + re.sub(r"(\\*)('|$)", lambda at: 2 * at[1] + "\\'" * len(at[2]), value) + "'"


def as_override(key: str, value: object) -> str:
    """`-S key=value`, quoted for a shell. Double quotes read better, where they are safe."""
    text = f"{key}={_hydra(value)}"
    plain = shlex.quote(text) == text or re.search(r'["$`\\!]', text)
    return f"-S {shlex.quote(text)}" if plain else f'-S "{text}"'


def as_options(key: str, value: object) -> str:
    """The same setting as options of `histocaps evaluate`."""
    option = "--" + key.partition(".")[2].replace("_", "-")
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{option}={shlex.quote(str(each))}" for each in values)


class Question(InputError):
    """The evidence, and each answer that the user could give."""

    def __init__(self, evidence: str, answers: Sequence[Answer]) -> None:
        self.evidence, self.answers = evidence, answers
        super().__init__(self.worded("`dvc exp run`, or set it in params.yaml", as_override))

    def worded(self, where: str, option: Callable[[str, object], str]) -> str:
        lines = (
            " ".join(option(*each) for each in settings.items()) + f"    # {meaning}"
            for settings, meaning in self.answers
        )
        which = "one of these" if len(self.answers) > 1 else "this"
        return f"{self.evidence}\nAdd {which} to {where}:{listing(lines)}"
