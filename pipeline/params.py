"""The `data` and `split` sections of `params.yaml`."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from histocaps.pipeline.settings import RefusalError, Seed, Settings, Text, satisfies

MOST_HELD_OUT = 0.95


def _is_pattern(text: str) -> bool:
    try:
        return bool(re.compile(text).pattern)
    except re.error:
        return False


Pattern = Annotated[str, Field(description="a regular expression"), satisfies(_is_pattern)]
Level = Annotated[
    int,
    Field(description="a folder level (1 is the top folder, -1 holds the tile)"),
    satisfies(lambda level: level != 0),
]


class Labelling(Settings):
    """Where classes and patients come from."""

    labels: Text | None
    tile_column: Text | None
    label_column: Text | None
    group_column: Text | None
    label_level: Level | None
    group_level: Literal["auto", "none"] | Level
    on_error: Literal["fail", "skip"]


class Data(Labelling):
    source: Text = Field(description="demo, or the path of a folder or zip, as text")
    size: Annotated[int, Field(ge=16, le=4096)] | None


class Naming(Settings):
    """How patients are taken from the tiles' names."""

    group_pattern: Pattern | None


class Split(Naming):
    by: Literal["group", "tile", "folder"]
    val: float = Field(ge=0, le=0.9)
    test: float = Field(ge=0.01, le=0.9)
    seed: Seed

    @model_validator(mode="after")
    def _leaves_tiles_to_train_on(self) -> Self:
        if self.val + self.test > MOST_HELD_OUT:
            room = f"at most {MOST_HELD_OUT - self.test:g} with split.test at {self.test:g}"
            raise RefusalError("val", self.val, room)
        return self
