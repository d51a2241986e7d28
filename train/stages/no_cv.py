"""The `cv` stage of a model that is not cross-validated. DVC still needs its outputs."""

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.files import write_json
from histocaps.pipeline.tables import write_table


def run(name: str) -> None:
    write_json(paths.REPORTS / name / "cv.json", {})
    write_table(
        paths.REPORTS / name / "cv_predictions.csv", ("tile", "label", "repeat", "fold"), []
    )
    write_json(paths.TEMPERATURES / f"{name}.json", None)
    say(f"{name} is not in cv.models, so it is not cross-validated.")
