"""The `evaluate` and `cv` sections of `params.yaml`."""

from pydantic import Field

from histocaps.pipeline.settings import Settings


class Evaluate(Settings):
    shifts: bool


class CrossValidation(Settings):
    models: list[str] = Field(description="a list of models")
    folds: int = Field(ge=2, le=1000)
    repeats: int = Field(ge=1, le=100)
