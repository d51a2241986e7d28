"""Pictures of slides with their tiles in the colours of their classes."""

from collections import defaultdict
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from histocaps.pipeline import paths
from histocaps.pipeline.files import read_json
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.slides.tiles import place_of
from histocaps.train.dataset import Dataset
from histocaps.train.report.drawing import class_colours, picture


def slide_charts(dataset: Dataset) -> dict[str, Any]:
    """The `pictures` by caption and the `colours` by class; or nothing, for a source of tiles."""
    if not (slides := read_json(paths.SLIDE_INDEX)):
        return {}
    colours, tiles, pictures = class_colours(len(dataset.classes)), defaultdict(list), {}
    for tile, label, subset in zip(dataset.tiles, dataset.labels, dataset.subsets, strict=True):
        slide, x, y = place_of(tile)
        tiles[slide].append((x, y, colours[label], subset))
    for name, listed in slides.items():
        grid = Grid(*listed["grid"])
        with Image.open(paths.SLIDES / listed["picture"]) as image:
            pen = ImageDraw.Draw(image)
            scale = np.divide(image.size, (grid.columns * grid.width, grid.rows * grid.height))
            for x, y, colour, _ in tiles[name]:
                corner, end = scale * (x, y), scale * (x + grid.width, y + grid.height)
                pen.rectangle([*corner, *np.maximum(corner, end - 1)], outline=colour, width=2)
            subsets = " and ".join(sorted({subset for *_, subset in tiles[name]})) or "unused"
            counts = ", ".join(f"{n} {kind}" for kind, n in listed["counts"].items() if n)
            pictures[f"{name} ({subsets}): {counts}"] = picture(np.asarray(image), max(image.size))
    return {"pictures": pictures, "colours": dict(zip(dataset.classes, colours, strict=True))}
