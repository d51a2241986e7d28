"""Reads QuPath's GeoJSON and ASAP's XML, and gives each tile the class that covers most of it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.affinity import translate
from shapely.errors import ShapelyError
from shapely.geometry import shape

from histocaps.pipeline.errors import InputError, printable
from histocaps.pipeline.slides.reader import Facts
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.slides.tiles import MIXED, UNANNOTATED

OVERHANG = (
    0.05  # Of the slide's side. An outline that is drawn by hand may cross the edge a little.
)


class Region(NamedTuple):
    label: str
    area: Any  # A shapely geometry, in level-0 pixels.


def _qupath_class(properties: dict[str, Any]) -> str:
    found = properties.get("classification") or ""
    return str(
        found.get("name") or ": ".join(found.get("names", [])) if isinstance(found, dict) else found
    )


def _from_geojson(content: bytes, origin: tuple[int, int]) -> Iterator[Region]:
    """Cells, points and lines are passed over. If nothing is classified, names are the classes."""
    loaded = json.loads(content)
    features = [
        (each.get("properties") or {}, each["geometry"])
        for each in (loaded if isinstance(loaded, list) else loaded.get("features", [loaded]))
        if each["geometry"] and not re.match("Path(Cell|Detection)", str(each.get("id")))
    ]
    kept = [
        each
        for each in features
        if each[0].get("objectType", each[0].get("object_type")) not in ("cell", "detection")
    ]
    is_classified = any(_qupath_class(properties) for properties, _ in kept)
    for properties, geometry in kept:
        label = _qupath_class(properties) if is_classified else str(properties.get("name") or "")
        yield Region(label, translate(shape(geometry), *origin))


def _from_asap(content: bytes) -> Iterator[Region]:
    """An annotation's class is its group, or else a name that the user has given it."""
    root = ElementTree.fromstring(content)
    if root.tag != "ASAP_Annotations":
        raise ValueError(f"its root is {root.tag}, and not ASAP_Annotations")
    for each in root.iter("Annotation"):
        points = sorted(each.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        # ASAP writes numbers as the computer's language does.
        corners = [
            [float(point.attrib[axis].replace(",", ".")) for axis in "XY"] for point in points
        ]
        group, name = each.get("PartOfGroup", "None"), each.get("Name", "")
        if each.get("Type") in ("Polygon", "Spline", "Rectangle") and len(corners) > 2:
            label = group if group != "None" else re.sub(r"^(Annotation |_)\d+$", "", name)
            yield Region(label, shapely.Polygon(corners))


def read_regions(path: Path, slide: Facts) -> list[Region]:
    """The classified areas. One that QuPath ignores, such as `Ignore*`, has an empty label."""
    name, content = printable(str(path)), path.read_bytes()
    try:
        is_asap = path.suffix.lower() == ".xml"
        drawn = list(_from_asap(content) if is_asap else _from_geojson(content, slide.origin))
        areas = [
            shapely.make_valid(each.area, method="structure", keep_collapsed=False)
            for each in drawn
        ]
    except (ValueError, KeyError, TypeError, AttributeError, SyntaxError, ShapelyError) as error:
        raise InputError(
            f"{name} is neither QuPath's GeoJSON nor ASAP's XML ({error!r}). If it holds no "
            "annotations, name it in data.exclude."
        ) from error
    regions = [
        Region(each.label.strip(), area)
        for each, area in zip(drawn, areas, strict=True)
        if area.area
    ]
    whole = shapely.box(0, 0, slide.width, slide.height)
    margin = whole.buffer(OVERHANG * max(slide.width, slide.height), join_style="mitre")
    for _, area in regions:
        if not margin.covers(area) or not whole.intersects(area):
            left, top, right, bottom = area.bounds
            raise InputError(
                f"{name} has an annotation from ({left:.0f}, {top:.0f}) to ({right:.0f}, "
                f"{bottom:.0f}), outside its slide of {slide.width} x {slide.height} px. Is it "
                "of another slide, or at another resolution?"
            )
    if regions and not any(each.label for each in regions):
        raise InputError(f"no annotation in {name} has a class or a name.")
    return [Region("" if label.endswith("*") else label, area) for label, area in regions if label]


def _by_class(regions: list[Region]) -> dict[str, Any]:
    """Each class's area. Where classes overlap, the smaller annotation lies on top."""
    tree = shapely.STRtree([each.area for each in regions])
    found: dict[str, list[Any]] = {}
    for label, area in regions:
        near = (regions[number] for number in tree.query(area))
        above = [each.area for each in near if each.label != label and each.area.area <= area.area]
        found.setdefault(label, []).append(
            area.difference(shapely.union_all(above)) if above else area
        )
    return {label: shapely.union_all(found[label]) for label in sorted(found) if label}


def _cover(area: Any, grid: Grid, tissue: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The share of each tissue tile that `area` covers."""
    shares = np.zeros(tissue.shape)
    for row in np.flatnonzero(tissue.any(axis=1)):
        top, bottom = row * grid.height, (row + 1) * grid.height
        band = area.intersection(shapely.box(0, top, grid.columns * grid.width, bottom))
        if not band.is_empty:
            columns = np.flatnonzero(tissue[row])
            cells = shapely.box(columns * grid.width, top, (columns + 1) * grid.width, bottom)
            shares[row, columns] = shapely.area(shapely.intersection(band, cells))
    return shares / (grid.width * grid.height)


def label_grid(
    regions: list[Region], grid: Grid, tissue: NDArray[np.bool_]
) -> tuple[list[str], NDArray[np.intp]]:
    """The classes, and for each tile the number of the one that covers over half of it."""
    areas, labels = _by_class(regions), np.full(tissue.shape, UNANNOTATED)
    covers = [_cover(area, grid, tissue) for area in areas.values()]
    labels[sum((each > 0 for each in covers), np.zeros(tissue.shape)) > 1] = MIXED
    for number, cover in enumerate(covers):
        labels[cover > 0.5 + 1e-9] = number
    return list(areas), labels
