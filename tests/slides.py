"""Small pyramidal slides, pieced together from synthetic tiles."""

import json

import cv2
import numpy as np
import tifffile

from tests.support import CLASSES, tissue

SIDE = 64  # Of a tile, which is 32 microns wide.
KINDS = {kind[0]: kind for kind in CLASSES}
RING = ["aaa.c", "a.a.c", "aaaf.", "...ff"]  # A letter per tile, and a dot for glass.


def _solid(kind, field):
    """A few synthetic fields are nearly all holes, and would rightly count as glass."""
    tile = tissue(kind, field)
    return tile if np.mean(np.ptp(tile, axis=2) > 30) > 0.4 else _solid(kind, field + 1000)


def cells(plan, first_field=0):
    """The pixels of each tissue tile, by its (row, column)."""
    letters = [
        (r, c, each) for r, line in enumerate(plan) for c, each in enumerate(line) if each != "."
    ]
    return {(r, c): _solid(KINDS[each], first_field + n) for n, (r, c, each) in enumerate(letters)}


def pieced(plan, first_field=0, zoom=1, glass=(243, 243, 243)):
    """With a strip of glass at the right and below, which holds no whole tile."""
    pixels = np.full((len(plan) * SIDE + 9, len(plan[0]) * SIDE + 20, 3), glass, np.uint8)
    for (row, column), tile in cells(plan, first_field).items():
        pixels[row * SIDE :, column * SIDE :][:SIDE, :SIDE] = tile
    return pixels.repeat(zoom, 0).repeat(zoom, 1)


def write_slide(path, pixels, mpp=0.5, downsamples=(1, 4), compression="zlib"):
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
    with tifffile.TiffWriter(path) as file:
        for each in downsamples:
            size = pixels.shape[1] // each, pixels.shape[0] // each
            whole = pixels[: size[1] * each, : size[0] * each]
            level = cv2.resize(whole, size, interpolation=cv2.INTER_AREA)
            options = {"tile": (48, 48), "subfiletype": int(each > 1), "metadata": None}
            file.write(level, photometric="rgb", compression=compression, **options, **scale)


def box(left, top, right, bottom):
    """A ring of level-0 corners, from edges in tiles."""
    corners = (left, top), (right, top), (right, bottom), (left, bottom), (left, top)
    return [[SIDE * x, SIDE * y] for x, y in corners]


def feature(label, *rings):
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": list(rings)},
        "properties": {"objectType": "annotation", "classification": {"name": label}},
    }


def write_annotations(path, features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def write_annotated(folder, count=6):
    """Slides with a row of each class, of which the last tile is not annotated."""
    for number in range(count):
        write_slide(folder / f"s{number}.tiff", pieced(["aaa.", "ccc.", "fff."], 9 * number))
        regions = [
            feature(kind, box(0, row, 2 + (row < 2), row + 1)) for row, kind in enumerate(CLASSES)
        ]
        write_annotations(folder / f"s{number}.geojson", regions)
