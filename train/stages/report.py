"""Write the HTML report of the models that are turned on, and of the data."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import replacing
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.transforms.resize import resample
from histocaps.train.dataset import Dataset
from histocaps.train.report.comparisons import compare_models
from histocaps.train.report.data_section import data_section
from histocaps.train.report.feature_maps import feature_maps
from histocaps.train.report.methods import methods_paragraph
from histocaps.train.report.model_section import model_section
from histocaps.train.report.page import write_page


def run(
    recipes: dict[str, StoreRecipe],
    tensors: dict[str, list[str]],
    *,
    read_tile: Callable[[str], NDArray[Any]],
) -> None:
    dataset = Dataset([store for each in recipes.values() for store in each.stores])
    raw = dataset.stores["raw"]

    def load(tile: str) -> NDArray[Any]:
        try:
            return resample(read_tile(tile), tuple(raw.attributes["working_size"]))
        except InputError:  # The stores may have travelled without their source.
            return raw.take([raw.tiles.index(tile)]).squeeze(0)

    models = []
    for name in tensors:  # Not the folders: a model that was turned off leaves its own.
        folder = paths.REPORTS / name
        section = model_section(name, folder, load)
        if section["model"]["dataset"] != Dataset(tensors[name]).fingerprint:
            raise InputError(f"{folder} is from other stores or another split. Run `dvc repro`.")
        section["mapped"], section["maps"] = feature_maps(folder / "features.npz", dataset)
        section["figures"] |= dict(
            zip(("map", "map_by_slide"), section["maps"].values(), strict=False)
        )
        models.append(section)
    data = data_section(dataset, list(recipes.values()), load)
    part = "cv" if all(each["headline"] == "cv" for each in models) else "test"
    data |= {"compared_on": part, "methods": methods_paragraph(dataset.summary, models, data)}
    write_page(
        paths.REPORT, dataset.summary, models, compare_models(dataset, list(tensors), part), data
    )
    with replacing(paths.REPORT / "methods.txt") as partial:
        partial.write_bytes(f"{data['methods']}\n".encode())
    say(f"Wrote {paths.REPORT / 'index.html'}, with figures, tables and methods beside it.")
