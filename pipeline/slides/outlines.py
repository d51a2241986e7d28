"""Classified tiles as GeoJSON regions, in the form that QuPath imports."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry import mapping

from histocaps.pipeline.slides.scale import Grid


def _outlines(chosen: NDArray[np.bool_]) -> Any:
    """The polygons around neighbouring cells, with their holes. A cell is one unit wide."""
    rows, edges = np.nonzero(np.diff(chosen, axis=1, prepend=False, append=False))
    runs = shapely.box(edges[::2], rows[::2], edges[1::2], rows[::2] + 1)
    return shapely.get_parts(shapely.orient_polygons(shapely.union_all(runs).simplify(0)))


def features(
    chosen: NDArray[np.bool_],
    unfamiliar: NDArray[np.bool_],
    grid: Grid,
    origin: tuple[int, int],
    classification: dict[str, Any],
) -> Iterator[dict[str, Any]]:
    """One annotation for each connected region of the `chosen` tiles."""
    doubtful = shapely.STRtree(shapely.points(np.argwhere(chosen & unfamiliar)[:, ::-1] + 0.5))
    for outline in _outlines(chosen) if chosen.any() else ():
        placed = shapely.transform(outline, lambda cells: cells * grid[:2] - origin)
        counts = {
            "Tiles": round(outline.area),
            "Unfamiliar tiles": len(doubtful.query(outline, "contains")),
        }
        yield {
            "type": "Feature",
            "geometry": mapping(placed),
            "properties": {
                "objectType": "annotation",
                "classification": classification,
                "measurements": counts,
            },
        }
