"""The report's account of the data: counts, copies, and what each transform does to a tile."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from histocaps.pipeline import paths
from histocaps.pipeline.files import read_json
from histocaps.pipeline.stores.recipe import StoreRecipe
from histocaps.pipeline.tables import read_rows
from histocaps.train.dataset import SUBSETS, Dataset
from histocaps.train.report.drawing import chart, new_axes, picture
from histocaps.train.report.slide_charts import slide_charts

Array = NDArray[Any]
Load = Callable[[str], Array]

COPY_EXAMPLES = 4


@chart
def histogram_chart(pixels: Array) -> Axes:
    axes = new_axes("Level", "Pixels", (3.4, 1.8))
    for channel, colour in enumerate(("#d62728", "#2ca02c", "#1f77b4")):
        axes.stairs(*np.histogram(pixels[..., channel], 64, (0, 256)), color=colour)
    axes.set_yticks([])
    return axes


def _counts(dataset: Dataset) -> dict[str, list[tuple[int, int]]]:
    """Each class's (tiles, groups) in each subset."""
    cells = list(zip(dataset.labels.tolist(), dataset.subsets.tolist(), strict=True))
    tiles = Counter(cells)
    groups = Counter(cell for cell, _ in set(zip(cells, dataset.groups.tolist(), strict=True)))
    return {
        name: [(tiles[label, subset], groups[label, subset]) for subset in SUBSETS]
        for label, name in enumerate(dataset.classes)
    }


def _copies(tiles: list[str], load: Load) -> dict[str, Any]:
    fields, field_of = defaultdict(list), dict(read_rows(paths.COPIES))
    for tile in tiles:
        fields[field_of[tile]].append(tile)
    copied = [tiles for tiles in fields.values() if len(tiles) > 1]
    examples = copied[:: max(1, len(copied) // COPY_EXAMPLES)][:COPY_EXAMPLES]
    return {
        "fields": len(fields),
        "copied_fields": len(copied),
        "copied_tiles": sum(map(len, copied)),
        "copies": [[(picture(load(tile)), tile) for tile in tiles[:6]] for tiles in examples],
    }


def _transform(recipe: StoreRecipe, tile: Array, tensors: dict[str, Array]) -> dict[str, Any]:
    """One tile's way through a transform: its steps, and the first row of each store."""
    steps, histograms = recipe.steps(tile), {}
    if steps:
        ends = {"Before": tile, "After": list(steps.values())[-1]}
        histograms = {name: histogram_chart(pixels) for name, pixels in ends.items()}
        steps = {"original": tile} | steps
    for store in recipe.stores:
        steps |= recipe.preview(store, tensors[store][0])
    return {"pictures": {name: picture(each) for name, each in steps.items()}, "charts": histograms}


def data_section(dataset: Dataset, recipes: list[StoreRecipe], load: Load) -> dict[str, Any]:
    """What the template needs. `dataset` has the stores of all the `recipes`."""
    stores, in_store = dataset.stores, np.flatnonzero(dataset.labelled)
    sample = np.random.default_rng(0).permutation(len(dataset.tiles))[:1]
    tensors = {name: store.take(in_store[sample]) for name, store in stores.items()}
    example = dataset.tiles[sample[0]]
    tile, reading = load(example), read_json(paths.READING)
    unused = {
        # A slide's are counted in its own account.
        "no label or group": [] if read_json(paths.SLIDE_INDEX) else dataset.summary["unlabelled"],
        "in a group of the given test set": dataset.summary["withheld"],
    }
    unreadable = read_rows(paths.SKIPPED)
    skipped = [(name, why) for why, names in unused.items() for name in names]
    return {
        **_copies(dataset.tiles, load),
        "account": reading["account"],
        "cutting": reading["cutting"],
        "groups": len(set(dataset.groups)),
        "working_size": stores["raw"].attributes["working_size"],
        "counts": _counts(dataset),
        "conflicts": dataset.summary["conflicts"],
        "skipped": [*unreadable, *skipped],
        "exclusions": ["unreadable"] * len(unreadable)
        + [why for _, why in skipped]
        + list(reading["left_out"].values()),
        "slides": slide_charts(dataset),
        "mpp": read_json(paths.SCALE)["mpp"],
        "example": example,
        "transforms": {
            each.stage(): _transform(each, tile, tensors)
            for each in recipes
            if not each.runs_network
        },
    }
