"""Write the HTML report of the models that are turned on, and of the data."""

from typing import Any

from numpy.typing import NDArray

from pipeline import paths
from pipeline.build import read_unchanged
from pipeline.console import say
from pipeline.errors import InputError
from pipeline.files import read_json
from pipeline.inputs.images import decode
from pipeline.inputs.locate import locate
from pipeline.params import STORE_NAMES, Params
from pipeline.tables import read_rows
from pipeline.transforms.resize import resample
from train.dataset import Dataset
from train.report.data_section import data_section
from train.report.model_section import model_section
from train.report.page import write_page


def run(params: Params) -> None:
    dataset, checksums = Dataset(STORE_NAMES), dict(read_rows(paths.TILES))
    raw = dataset.stores["raw"]

    def load(tile: str) -> NDArray[Any]:
        try:
            content = read_unchanged(locate(params.data.source), tile, checksums[tile])
        except InputError:  # The stores may have travelled without their source.
            return raw.take([raw.tiles.index(tile)]).squeeze(0)
        return resample(decode(content), tuple(raw.attributes["working_size"]))

    models = []
    for name in params.models:  # Not the folders: a model that was turned off leaves its own.
        folder = paths.REPORTS / name
        if read_json(folder / "details.json")["model"]["dataset"] != (
            Dataset(params.models[name].stores).fingerprint
        ):
            raise InputError(f"{folder} is from other stores or another split. Run `dvc repro`.")
        validated = read_json(folder / "cv.json") if name in params.cv.models else {}
        models.append(model_section(name, folder, load) | validated)
    write_page(paths.REPORT, dataset.summary, models, data_section(dataset, load))
    say(f"Wrote {paths.REPORT}.")
