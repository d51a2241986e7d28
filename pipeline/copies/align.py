"""Align two thumbnails by Gauss-Newton steps, and measure how well their detail agrees.

A warp is a matrix (2, 3) that takes (x, y, 1) in the fixed thumbnail to (x, y) in the moving one,
both measured in pixels from the centre. The kernels are plain loops because the images are too
small for library calls to pay, and because array expressions are slow to compile.
"""

import math

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from histocaps.pipeline.copies.patches import Placement
from histocaps.pipeline.copies.signature import CENTRE, SIZE
from histocaps.pipeline.transforms.jit import cached

Image = NDArray[np.float32]
Matrix = NDArray[np.float64]

# Coarse to fine: the blur in the fixed image's pixels, and the number of Gauss-Newton steps.
SCHEDULE = ((1.5, 4), (0.7, 3))
STRIDE = 2  # After that blur, a quarter of the pixels fix the warp as well as all do.
UNKNOWNS = 7  # The warp's six, and a difference in brightness.
DAMPING = 1e-3  # Keeps the step finite where the image does not determine it.

CELL = 5  # Pixels. Wide enough to hold gradients in two directions.
NOISE_FLOOR = 0.25  # A squared slope in grey levels a pixel, of the order of rounding and JPEG.

# On LC25000, nearly all copies have a correlation above 0.9 and evidence above 7. Unrelated
# neighbours have a correlation below 0.6 and evidence below 1.5.
MIN_CORRELATION = 0.75
MIN_EVIDENCE = 3.0

# About half. Tiles that share less are neighbouring fields, and would chain across a slide.
MIN_OVERLAP = 0.45


def same_field(grey: NDArray[np.uint8], first: Placement, second: Placement) -> bool:
    """Whether two of the thumbnails (n, 50, 50) agree, once aligned from a patch they may share."""
    fixed, moving = sorted((first, second), key=lambda place: abs(cv2.determinant(place.frame)))
    warp = (moving.frame @ cv2.invert(fixed.frame)[1])[:2]
    correlation, evidence, overlap = _compare(grey[moving.tile], grey[fixed.tile], warp)
    return bool(
        correlation >= MIN_CORRELATION and evidence >= MIN_EVIDENCE and overlap >= MIN_OVERLAP
    )


def is_blank(grey: NDArray[np.uint8]) -> bool:
    """Whether a thumbnail has too little texture to be matched even with itself."""
    return bool(_compare(grey, grey, np.eye(2, 3))[1] < MIN_EVIDENCE)


@cached
@njit(nogil=True)
def _compare(
    moving: NDArray[np.uint8], fixed: NDArray[np.uint8], warp: Matrix
) -> tuple[float, float, float]:
    """Refine the warp in place, and return the `_agreement` of the two thumbnails under it.

    The moving thumbnail is the one that shows the field larger. It is blurred more, so that both
    show the same detail.
    """
    zoom_x, zoom_y = math.hypot(warp[0, 0], warp[0, 1]), math.hypot(warp[1, 0], warp[1, 1])
    for sigma, steps in SCHEDULE:
        source = _blur(moving, sigma * zoom_x, sigma * zoom_y)
        target = _blur(fixed, sigma, sigma)
        for _ in range(steps):
            _improve(warp, source, target)
    return _agreement(warp, source, target)


@njit(nogil=True, fastmath=True)
def _blur(grey: NDArray[np.uint8], sigma_x: float, sigma_y: float) -> Image:
    """Gaussian blur, repeating the border: down the columns, then again on the transpose."""
    image = np.empty((SIZE, SIZE), np.float32)
    blurred = np.empty((SIZE, SIZE), np.float32)
    for y in range(SIZE):
        for x in range(SIZE):
            blurred[y, x] = grey[y, x]
    for sigma in (sigma_x, sigma_y):
        for y in range(SIZE):
            for x in range(SIZE):
                image[y, x] = blurred[x, y]
        blurred.fill(0)
        reach = int(2.5 * sigma + 0.5)
        total = 0.0
        for shift in range(-reach, reach + 1):
            total += math.exp(-0.5 * (shift / sigma) ** 2)
        for shift in range(-reach, reach + 1):
            weight = np.float32(math.exp(-0.5 * (shift / sigma) ** 2) / total)
            for y in range(SIZE):
                row = image[min(max(y + shift, 0), SIZE - 1)]
                for x in range(SIZE):
                    blurred[y, x] += weight * row[x]
    return blurred


@njit(nogil=True, forceinline=True)
def _sample(image: Image, warp: Matrix, x: int, y: int) -> tuple[float, float, float]:
    """The bilinear value and x and y slopes at a warped pixel, or NaN outside the image."""
    u = warp[0, 0] * (x - CENTRE) + warp[0, 1] * (y - CENTRE) + warp[0, 2] + CENTRE
    v = warp[1, 0] * (x - CENTRE) + warp[1, 1] * (y - CENTRE) + warp[1, 2] + CENTRE
    if not (0 <= u < SIZE - 1 and 0 <= v < SIZE - 1):
        return math.nan, math.nan, math.nan
    column, row = int(u), int(v)
    u, v = u - column, v - row
    top_slope = image[row, column + 1] - image[row, column]
    bottom_slope = image[row + 1, column + 1] - image[row + 1, column]
    top = image[row, column] + u * top_slope
    bottom = image[row + 1, column] + u * bottom_slope
    return top + v * (bottom - top), top_slope + v * (bottom_slope - top_slope), bottom - top


@njit(nogil=True)
def _improve(warp: Matrix, source: Image, target: Image) -> None:
    """Take one Lucas-Kanade step in place: solve `J'J step = J'(target - warped source)`."""
    # The columns of J and then the residual, each as a row so that their products vectorise.
    terms = np.empty((UNKNOWNS + 1, SIZE * SIZE), np.float32)
    count = 0
    for y in range(1, SIZE - 1, STRIDE):
        for x in range(1, SIZE - 1, STRIDE):
            value, du, dv = _sample(source, warp, x, y)
            if math.isnan(value):
                continue
            for row, slope in ((0, du), (3, dv)):
                terms[row, count] = slope * (x - CENTRE)
                terms[row + 1, count] = slope * (y - CENTRE)
                terms[row + 2, count] = slope
            terms[UNKNOWNS - 1, count] = 1
            terms[UNKNOWNS, count] = target[y, x] - value
            count += 1
    system = _least_squares(terms, count)
    for i in range(warp.size):
        warp[i // 3, i % 3] += system[i, UNKNOWNS] / system[i, i]


@njit(nogil=True, fastmath=True)
def _least_squares(terms: NDArray[np.float32], count: int) -> Matrix:
    """Form the damped normal equations from `count` samples, and reduce them to a diagonal."""
    system = np.empty((UNKNOWNS + 1, UNKNOWNS + 1))
    for i in range(UNKNOWNS):
        for j in range(i, UNKNOWNS + 1):
            total = np.float32(0)
            for sample in range(count):
                total += terms[i, sample] * terms[j, sample]
            system[i, j] = system[j, i] = total
        system[i, i] += DAMPING * (1 + system[i, i])
    for pivot in range(UNKNOWNS):  # Gauss-Jordan; the matrix is positive definite.
        for i in range(UNKNOWNS):
            if i != pivot:
                factor = system[i, pivot] / system[pivot, pivot]
                for j in range(UNKNOWNS + 1):
                    system[i, j] -= factor * system[pivot, j]
    return system


@njit(nogil=True)
def _agreement(warp: Matrix, source: Image, target: Image) -> tuple[float, float, float]:
    """Compare the gradients of the warped source and the target, cell by cell.

    Each cell has the tensor `sum(g h') / sum((|g|^2 + |h|^2) / 2 + floor)` of the two gradients
    g and h. Its trace is 1 where they are equal and strong. Its lesser eigenvalue is positive
    only where they agree in two directions, which shading, an edge and noise do not.

    Returns:
        The correlation, in which every cell with any contrast weighs the same; the evidence,
        twice the sum of the lesser eigenvalues, which counts cells of matching texture; and the
        overlap, as a share of the source.
    """
    warped = np.empty((SIZE, SIZE), np.float32)
    for y in range(SIZE):
        for x in range(SIZE):
            warped[y, x] = _sample(source, warp, x, y)[0]
    agreed = possible = evidence = shared = 0.0
    for top in range(0, SIZE, CELL):
        for left in range(0, SIZE, CELL):
            xx = yy = xy = energy = 0.0
            pixels = 0
            for y in range(top, min(top + CELL, SIZE - 1)):
                for x in range(left, min(left + CELL, SIZE - 1)):
                    gx, gy = _gradient(warped, x, y)
                    if math.isnan(gx):
                        continue
                    hx, hy = _gradient(target, x, y)
                    xx += gx * hx
                    yy += gy * hy
                    xy += gx * hy + gy * hx
                    energy += (gx * gx + gy * gy + hx * hx + hy * hy) / 2
                    pixels += 1
            if pixels:
                weight = pixels / CELL**2 / (energy + NOISE_FLOOR * pixels)
                agreed += weight * (xx + yy)
                possible += weight * energy
                evidence += weight * (xx + yy - math.hypot(xx - yy, xy))
                shared += pixels
    magnification = abs(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0])
    correlation = agreed / possible if possible else 0.0
    return correlation, evidence, shared * magnification / (SIZE - 1) ** 2


@njit(nogil=True, forceinline=True)
def _gradient(image: Image, x: int, y: int) -> tuple[float, float]:
    """The x and y slopes at the corner that four pixels share."""
    falling = image[y + 1, x + 1] - image[y, x]
    rising = image[y, x + 1] - image[y + 1, x]
    return (falling + rising) / 2, (falling - rising) / 2
