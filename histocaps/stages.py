"""Every DVC stage as a call. Its stamp covers exactly the code and settings of that call."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from histocaps.params import Params
from histocaps.pipeline.stamps import stamp
from histocaps.pipeline.stores.anchors import Anchors
from histocaps.pipeline.stores.recipe import StoreRecipe


class Stage:
    """A call of `run` in `module`.

    The keywords have no effect on its outputs, and are not stamped. One says where the tiles lie: a
    stage depends on their checksums instead.
    """

    def __init__(self, module: str, *arguments: object, **keywords: object) -> None:
        self.module, self.arguments, self.keywords = f"histocaps.{module}", arguments, keywords

    def stamp(self) -> dict[str, Any]:
        return stamp(self.module, *self.arguments)

    def run(self) -> None:
        import_module(self.module).run(*self.arguments, **self.keywords)


def shifts_stage(recipe: StoreRecipe) -> str:
    """A network's is a stage of its own in `dvc.yaml`, since it does not depend on the split."""
    return f"{recipe.stage()}_shifts" if recipe.runs_network else f"shifts@{recipe.stage()}"


def pipeline_stages(params: Params) -> dict[str, Stage]:
    """The stages after the scan, in order, by their names in `dvc.yaml`."""
    source, raw = params.data.source, params.stores["raw"]
    stages = {
        name: Stage("pipeline.stages.store", recipe, source=source)
        for name, recipe in params.stores.items()
    }
    stages["embed"] = Stage("train.stages.embed", params.stores["embed"], source=source)
    later = [each for each in params.stores.values() if each is not raw and not each.runs_network]
    stages["raw"] = Stage(
        "pipeline.stages.raw", raw, params.data.on_error, source=source, later=[*later, Anchors()]
    )
    stages["group"] = Stage("pipeline.stages.group", Anchors(), source=source)
    stages["split"] = Stage("pipeline.stages.split", params.split)
    return stages | {
        shifts_stage(recipe): Stage(
            "pipeline.stages.shifts", recipe, params.evaluate.shifts, source=source
        )
        for recipe in params.stores.values()
    }


def train_stages(params: Params) -> dict[str, Stage]:
    @cache
    def tiles() -> Mapping[str, Any]:
        from histocaps.pipeline.sources.tiles import accepted_tiles

        return {tile.name: tile for tile in accepted_tiles(params.data.source)}

    cv = params.cv
    tensors = {name: recipe.tensors for name, recipe in params.models.items()}
    stages = {"inputs": Stage("train.stages.inputs", tensors, params.evaluate.shifts)}
    for name, recipe in params.models.items():
        stages[f"train@{name}"] = Stage("train.stages.fit", name, recipe)
        is_validated = name in cv.models
        stages[f"cv@{name}"] = (
            Stage("train.stages.cv", name, recipe, cv.folds, cv.repeats, params.split)
            if is_validated
            else Stage("train.stages.no_cv", name)
        )
        stages[f"evaluate@{name}"] = Stage(
            "train.stages.evaluate", name, recipe, params.evaluate, is_validated
        )
    stages["report"] = Stage(
        "train.stages.report",
        {name: recipe for name, recipe in params.stores.items() if recipe.is_wanted},
        tensors,
        read_tile=lambda name: tiles()[name].read(),
    )
    return stages
