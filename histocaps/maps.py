"""Writes each slide's class map as a picture and as GeoJSON, and a table of the classes' areas."""

import json
import warnings
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from PIL import ImageColor

from histocaps.classifier import Prediction
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import inside, replacing, write_json
from histocaps.pipeline.slides.outlines import features
from histocaps.pipeline.tables import write_table
from histocaps.slides import Cut
from histocaps.train.report.drawing import class_colours, shortened

AREAS = ("slide", "class", "tiles", "unfamiliar_tiles", "area_mm2", "share", "slide_mpp")
MARK = {"generator": "histocaps"}
OPACITY = 0.6
STRIPE = 6  # Pixels of the picture from one stripe of the hatching to the next.


def _draw(
    cut: Cut, labels: NDArray[Any], unfamiliar: NDArray[Any], legend: dict[str, str]
) -> Figure:
    """The slide, and beside it the same under its classes."""
    picture = cut.tissue.picture
    side = len(picture) // cut.grid.rows
    labels, unfamiliar = (each.repeat(side, 0).repeat(side, 1) for each in (labels, unfamiliar))
    colours = np.array([ImageColor.getrgb(each) for each in legend.values()])
    blended = (1 - OPACITY) * picture.mean(axis=2, keepdims=True) + OPACITY * colours[labels]
    coloured = np.where(labels[..., None] >= 0, blended, picture).astype(np.uint8)
    coloured[unfamiliar & (np.indices(labels.shape).sum(axis=0) % STRIPE < 2)] = 0

    height = float(
        np.clip(5 * cut.grid.rows * cut.grid.height / (cut.grid.columns * cut.grid.width), 2, 8)
    )
    figure = Figure((10, height + 0.7 + 0.25 * (1 + len(legend) // 4)), layout="constrained")
    extent = 0, cut.grid.columns * cut.grid.width, cut.grid.rows * cut.grid.height, 0
    for axes, pixels in zip(figure.subplots(1, 2, sharey=True), (picture, coloured), strict=True):
        axes.imshow(pixels, extent=extent)
        axes.tick_params(labelsize=7)
    handles = [Patch(color=colour) for colour in legend.values()]
    handles.append(Patch(facecolor="white", edgecolor="black", hatch="////"))
    key = figure.legend(
        handles, [*legend, "unfamiliar"], loc="outside lower center", ncols=4, frameon=False
    )
    title = figure.suptitle(f"{PurePosixPath(cut.name).name}. For research, not diagnosis.")
    for text in (title, *key.get_texts()):
        text.set_parse_math(False)
    return figure


class Maps:
    def __init__(self, folder: Path, slides: list[str], classes: list[str]) -> None:
        self.folder, self.classes, self.colours = folder, classes, class_colours(len(classes))
        self.areas: list[list[object]] = []
        # A slide's files go by its stem, unless another slide has the same.
        stems = Counter(PurePosixPath(name).stem.casefold() for name in slides)
        self.names = {
            name: stem if stems[(stem := PurePosixPath(name).stem).casefold()] == 1 else name
            for name in slides
        }
        if taken := [str(path) for name in slides for path in self._others_files(name)]:
            raise InputError(
                "these files are not maps, and would be lost. Give another folder in "
                f"--maps:{listing(taken)}"
            )

    def _path(self, slide: str, suffix: str) -> Path:
        return inside(self.folder, self.names[slide] + suffix)

    def _others_files(self, slide: str) -> list[Path]:
        """Such as the user's own annotations, which have the same name."""
        regions, picture = self._path(slide, ".geojson"), self._path(slide, ".png")
        if regions.is_file():
            with regions.open("rb") as file:
                if file.read(100).startswith(json.dumps(MARK).removesuffix("}").encode()):
                    return []
        return [path for path in (regions, picture) if path.exists()]

    def write(self, cut: Cut, placed: list[tuple[tuple[int, int], Prediction]]) -> None:
        labels, unfamiliar = np.full(cut.tissue.tiles.shape, -1), np.zeros_like(cut.tissue.tiles)
        for cell, each in placed:
            labels[cell], unfamiliar[cell] = self.classes.index(each.predicted), each.unfamiliar
        regions: list[dict[str, Any]] = []
        legend, mpp = {}, cut.facts.mpp or 0
        for number, (name, colour) in enumerate(zip(self.classes, self.colours, strict=True)):
            own, kind = labels == number, {"name": name, "color": ImageColor.getrgb(colour)}
            regions += features(own, unfamiliar, cut.grid, cut.facts.origin, kind)
            count, doubtful = int(own.sum()), int(unfamiliar[own].sum())
            area = count * cut.grid.width * cut.grid.height * (mpp / 1000) ** 2
            self.areas.append(
                [cut.name, name, count, doubtful, round(area, 6), count / len(placed), mpp]
            )
            legend[
                f"{number + 1}. {shortened(name)}: {area:.3g} mm², {count / len(placed):.0%}"
            ] = colour
        collection = MARK | {"type": "FeatureCollection", "features": regions}
        write_json(self._path(cut.name, ".geojson"), collection, indent=None)
        with replacing(self._path(cut.name, ".png")) as partial, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            _draw(cut, labels, unfamiliar, legend).savefig(partial, dpi=150)
        write_table(self.folder / "areas.csv", AREAS, self.areas)
