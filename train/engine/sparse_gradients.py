"""The gradients of a convolution on a CPU, with no work spent on zeros.

A max-pool sends the gradient to one position in each window, and a ReLU stops half of the rest.
A library's kernel multiplies all those zeros too, which is most of a training step.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from dask.system import cpu_count
from numpy import float32, uintp
from numpy.typing import NDArray

from histocaps.pipeline.transforms.arrays import Floats
from histocaps.pipeline.transforms.jit import inline, kernel

AT_ONCE = 4  # Runs that are added in one pass, which saves loading and storing their total.
BAND = 4  # Rows of an image that are worked on together, so that they stay in the cache.
CORES = cpu_count()
THREADS = ThreadPoolExecutor(CORES)


def gradients(images: Floats, weights: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """The gradients by a convolution's images and weights, given `slopes`, that by its output.

    The shapes are Keras': (tile, y, x, channel) and (y, x, channel, filter). The convolution has
    no padding and a stride of 1.
    """
    filters = np.ascontiguousarray(weights.transpose(3, 0, 1, 2))
    by_image, parts = np.zeros(images.shape, float32), min(CORES, len(images))

    def by_filter(images: Floats, slopes: Floats, by_image: Floats) -> Floats:
        found = np.zeros_like(filters)
        backpropagate(images, filters, slopes, by_image, found)
        return found

    # The parts are added in a fixed order, so that a run can be repeated bit for bit.
    shares = (np.array_split(each, parts) for each in (images, slopes, by_image))
    return by_image, np.sum(list(THREADS.map(by_filter, *shares)), axis=0).transpose(1, 2, 3, 0)


@inline
def add_runs(total: Floats, source: Floats, starts: NDArray[Any], factors: Floats) -> None:
    """`total += sum_i factors[i] * source[starts[i]:]`, for a multiple of `AT_ONCE` terms."""
    for i in range(0, len(factors), AT_ONCE):
        a, b, c, d = starts[i], starts[i + 1], starts[i + 2], starts[i + 3]
        p, q, r, s = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(uintp(len(total))):
            first = p * source[a + j] + q * source[b + j]
            total[j] += first + (r * source[c + j] + s * source[d + j])


@inline
def padded(factors: Floats, count: Any) -> Floats:
    """The first `count` factors, and zeros up to a multiple of `AT_ONCE`."""
    end = np.intp(count)  # Numba would make a float of its sum with a signed number.
    for i in range(AT_ONCE):
        factors[end + i] = 0
    return factors[: end + -end % AT_ONCE]


@kernel
def backpropagate(
    images: Floats, filters: Floats, slopes: Floats, by_image: Floats, by_filter: Floats
) -> None:
    """Each slope adds its filter to `by_image` and its patch to `by_filter`, times the slope.

    Filters are (filter, y, x, channel), so a filter's row matches one run of an image's values.
    """
    tiles, rows, columns, count = slopes.shape
    _, height, width, channels = filters.shape
    run, line = width * channels, images.shape[2] * channels
    weights, sums = filters.ravel(), by_filter.reshape(count, height, run)
    # The slopes that are not zero: at one place, by filter; and in one band, by filter and place.
    starts, factors = np.zeros(count + AT_ONCE, uintp), np.zeros(count + AT_ONCE, float32)
    places = np.zeros((count, BAND * columns + AT_ONCE), uintp)
    values, filled = np.zeros(places.shape, float32), np.zeros(count, uintp)
    for tile in range(tiles):
        image, changes = images[tile].ravel(), by_image[tile].ravel()
        for y in range(rows):
            for x in range(columns):
                here, place, found = slopes[tile, y, x], y * line + x * channels, uintp(0)
                for k in range(uintp(count)):  # A branch here would be mispredicted.
                    starts[found], factors[found] = k, here[k]
                    found += uintp(here[k] != 0)
                for i in range(found):
                    k = starts[i]
                    places[k, filled[k]], values[k, filled[k]] = place, factors[i]
                    filled[k] += uintp(1)
                    starts[i] = k * uintp(height * run)
                terms = padded(factors, found)
                starts[found : len(terms)] = 0
                for down in range(height):
                    first = place + down * line
                    add_runs(changes[first : first + run], weights[down * run :], starts, terms)
            if (y + 1) % BAND == 0 or y + 1 == rows:
                for k in range(count):
                    terms = padded(values[k], filled[k])
                    for down in range(height):
                        add_runs(sums[k, down], image[down * line :], places[k], terms)
                filled[:] = 0
