"""The `data` and `split` sections of `params.yaml`."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from histocaps.pipeline.settings import RefusalError, Seed, Settings, Text, satisfies

MOST_HELD_OUT = 0.95
PLAUSIBLE = (0.05, 100)  # Microns per pixel: finer than light can show, to a printer's 250 dpi.


def _is_pattern(text: str) -> bool:
    try:
        return bool(re.compile(text).pattern)
    except re.error:
        return False


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


# One text stands for a list of it.
Texts = Annotated[
    list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Pattern = Annotated[str, Field(description="none, or a regular expression"), satisfies(_is_pattern)]
Microns = Annotated[float, Field(ge=PLAUSIBLE[0], le=PLAUSIBLE[1])]
Level = Annotated[
    int,
    Field(description="a folder level (1 is the top folder, -1 holds the tile)"),
    satisfies(lambda level: level != 0),
]


class Labelling(Settings):
    """Which files are tiles, and where their classes and patients come from."""

    labels: Text | None
    tile_column: Text | None
    label_column: Text | None
    group_column: Text | None
    label_level: Level | None
    group_level: Literal["auto", "none"] | Level
    split_column: Text | None
    ignore_columns: Texts
    test_set: Annotated[Text, BeforeValidator(_number_as_text)] | None
    exclude: Texts
    bits: Annotated[int, Field(ge=8, le=16)] | None
    annotations: bool | None
    on_error: Literal["fail", "skip"]


class Cutting(Settings):
    """The scale of the tiles, and how slides are cut into them."""

    mpp: Microns | None
    slide_mpp: Microns | None
    tiles_per_slide: int = Field(ge=1, le=10_000_000)


class Data(Cutting, Labelling):
    source: Text = Field(description="demo, or the path of a folder or zip, as text")
    size: Annotated[int, Field(ge=16, le=4096)] | None
    fit: Literal["crop", "resize"] | None


class Naming(Settings):
    """How patients are taken from the tiles' names."""

    group_pattern: Pattern | None


class Split(Naming):
    by: Literal["group", "tile", "folder"]
    val: float = Field(ge=0, le=0.9)
    test: float = Field(ge=0, le=0.9)
    seed: Seed
    keep: Text | None

    @model_validator(mode="after")
    def _leaves_tiles_to_train_on(self) -> Self:
        if self.val + self.test > MOST_HELD_OUT:
            room = f"at most {MOST_HELD_OUT - self.test:g} with split.test at {self.test:g}"
            raise RefusalError("val", self.val, room)
        if not self.test and (self.keep or self.by != "group"):
            raise RefusalError(
                "test", self.test, "above 0 with split.keep, or unless split.by is group"
            )
        return self
