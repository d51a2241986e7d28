"""Write the HTML report of the models that are turned on, and of the data."""

from functools import cache
from typing import Any

from numpy.typing import NDArray

from pipeline import paths
from pipeline.console import say
from pipeline.errors import InputError
from pipeline.files import read_json
from pipeline.inputs.reread import tile_reader
from pipeline.params import STORE_NAMES, Params
from pipeline.transforms.resize import resample
from train.dataset import Dataset
from train.report.data_section import data_section
from train.report.model_section import model_section
from train.report.page import write_page


def run(params: Params) -> None:
    dataset, reader = Dataset(STORE_NAMES), cache(tile_reader)
    raw = dataset.stores["raw"]

    def load(tile: str) -> NDArray[Any]:
        try:
            pixels = reader(params.data.source)(tile)
        except InputError:  # The stores may have travelled without their source.
            return raw.take([raw.tiles.index(tile)]).squeeze(0)
        return resample(pixels, tuple(raw.attributes["working_size"]))

    models = []
    for name in params.models:  # Not the folders: a model that was turned off leaves its own.
        folder = paths.REPORTS / name
        if read_json(folder / "details.json")["model"]["dataset"] != (
            Dataset(params.models[name].tensors).fingerprint
        ):
            raise InputError(f"{folder} is from other stores or another split. Run `dvc repro`.")
        validated = read_json(folder / "cv.json") if name in params.cv.models else {}
        models.append(model_section(name, folder, load) | validated)
    write_page(paths.REPORT, dataset.summary, models, data_section(dataset, load))
    say(f"Wrote {paths.REPORT}.")
