"""Maps of tiles by a model's learned features, coloured by class and by slide."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from histocaps.pipeline import paths
from histocaps.pipeline.tables import read_rows
from histocaps.train.dataset import Dataset
from histocaps.train.report.drawing import COLOURS, add_legend, chart, new_axes

COMPONENTS = 30
MARKERS = "os^vDPX*"


@chart
def map_chart(points: NDArray[Any], kinds: list[str], has_legend: bool) -> Axes:
    """The commonest kinds have a colour and marker each. Any others are grey."""
    axes = new_axes("", "", (3.8, 3.4))
    axes.set(xticks=[], yticks=[])
    named = sorted(name for name, _ in Counter(kinds).most_common(len(COLOURS) * len(MARKERS)))
    axes.plot(*points[~np.isin(kinds, named)].T, ".", color="0.8", markersize=3)
    dots = []
    for number, name in enumerate(named):
        marker, colour = divmod(number, len(COLOURS))
        own = points[np.array(kinds) == name]
        dots += axes.plot(*own.T, MARKERS[marker], color=COLOURS[colour], markersize=3)
    add_legend(axes, dots, named if has_legend else [])
    return axes


def feature_maps(path: Path, dataset: Dataset) -> tuple[int, dict[str, bytes]]:
    """The number of tiles, and their charts by caption. No chart names a patient."""
    with np.load(path) as saved:
        rows, features = saved["rows"], saved["features"]
    deviation = features.std(axis=0)
    features = (features - features.mean(axis=0))[:, deviation > 0] / deviation[deviation > 0]
    if min(features.shape) < 4:
        return len(rows), {}
    leading = PCA(min(COMPONENTS, *features.shape), random_state=0).fit_transform(features)
    perplexity = min(30, (len(rows) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(leading)
    patients = dict(read_rows(paths.PATIENTS))
    slides = [patients.get(dataset.tiles[row], f"group {dataset.groups[row]}") for row in rows]
    by_slide = "By patient or slide" if patients else "By field of view, as no slide is known"
    return len(rows), {
        "By class": map_chart(
            points, [dataset.classes[each] for each in dataset.labels[rows]], True
        ),
        by_slide: map_chart(points, slides, False),
    }
