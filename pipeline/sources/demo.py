"""A small synthetic stand-in for LC25000: five H&E-like classes, each field in turned copies."""

import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage import color, draw, filters, transform

from histocaps.pipeline.files import replacing

Array = NDArray[np.float64]

# For each class, and for each field. Few enough for every epoch of both models to fit in five
# minutes on two cores.
FIELDS, COPIES = 18, 2
CANVAS, TILE = 144, 96


class Tissue(NamedTuple):
    nuclei: int
    radius: float
    elongation: float
    holes: int
    hole_radius: float
    eosin: float


# Neighbouring classes overlap once each field has varied, so no model is perfect.
CLASSES = {
    "airy": Tissue(70, 2.0, 1.2, 14, 13, 0.55),
    "crowded": Tissue(260, 2.6, 1.2, 1, 7, 0.40),
    "fibrous": Tissue(110, 1.7, 2.8, 1, 7, 0.60),
    "glandular": Tissue(170, 2.2, 1.5, 9, 9, 0.40),
    "large_cell": Tissue(90, 3.8, 1.3, 2, 7, 0.45),
}


def _blobs(random: np.random.Generator, count: float, radius: float, elongation: float) -> Array:
    mask = np.zeros((CANVAS, CANVAS))
    for _ in range(round(count)):
        y, x = random.uniform(0, CANVAS, 2)
        size, angle = radius * random.uniform(0.7, 1.3), random.uniform(-np.pi, np.pi)
        mask[draw.ellipse(y, x, size, size * elongation, mask.shape, angle)] = 1
    return np.asarray(filters.gaussian(mask, 0.7))


def draw_field(random: np.random.Generator, tissue: Tissue) -> Array:
    """RGB in [0, 1], from haematoxylin and eosin densities by the Beer-Lambert law."""
    count, radius, holes, haematoxylin, eosin = random.lognormal(0, [0.25, 0.14, 0.4, 0.15, 0.15])
    nuclei = _blobs(random, count * tissue.nuclei, radius * tissue.radius, tissue.elongation)
    solid = 1 - _blobs(random, holes * tissue.holes, tissue.hole_radius, 1.4)
    grain = filters.gaussian(random.normal(0, 1, nuclei.shape), 2.5)
    stroma = eosin * tissue.eosin * (1 + 2 * grain) * (1 - 0.6 * nuclei)
    densities = np.dstack([haematoxylin * (0.12 + 1.1 * nuclei), stroma]) * solid[..., None]
    return np.asarray(0.96 * np.exp(-densities @ color.rgb_from_hed[:2]))


def _copy(random: np.random.Generator, field: Array) -> bytes:
    turned = transform.rotate(field[:: random.choice([1, -1])], random.uniform(0, 360), order=3)
    edge = (CANVAS - TILE) // 2
    buffer = io.BytesIO()
    pixels = np.rint(255 * turned[edge:-edge, edge:-edge].clip(0, 1)).astype(np.uint8)
    Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def write_demo(path: Path) -> None:
    """Write the same zip of class folders every time."""
    random = np.random.default_rng(0)
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, tissue in CLASSES.items():
            for number in range(FIELDS):
                field = draw_field(random, tissue)
                for copy in range(COPIES):
                    member = zipfile.ZipInfo(f"{name}/field{number:02}_copy{copy}.jpg")
                    archive.writestr(member, _copy(random, field))
