"""Propose pairs of views that may match, without comparing every view with every other.

A view is named by its row in the table of descriptors: `tile * len(VIEWS) + view`.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pipeline.copies.views import IS_FULL, VIEWS

LEAF_SIZE = 2048  # Views. Searching a leaf then costs about as much as reaching it.
SPLIT_SAMPLE = 64  # Few, so that each tree cuts differently.


def nearest_views(
    descriptors: NDArray[np.float32], groups: NDArray[np.intp], seed: int
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Find a near view in another group for every full view, using one random tree.

    The search stays inside a leaf, so it takes O(n log n) time however the descriptors lie, and
    a neighbour that one tree cuts off is left for trees with other seeds.

    Args:
        descriptors: (tiles * views, features).
        groups: (tiles,), the groups found so far.
        seed: Chooses the tree.

    Returns:
        Pairs (k, 2) of a full view and its neighbour, and their squared distances (k,).
    """
    pairs, distances = [], []
    for rows in _leaves(descriptors, np.random.default_rng(seed)):
        tile, view = np.divmod(rows, len(VIEWS))
        full, group = IS_FULL[view], groups[tile]
        points = descriptors[rows] - descriptors[rows[0]]
        squares = np.einsum("ij,ij->i", points, points)
        distance = (-2 * points[full]) @ points.T
        distance += squares
        distance[group[full, None] == group] = np.inf
        nearest = distance.argmin(axis=1)
        least = distance[np.arange(len(nearest)), nearest] + squares[full]
        found = np.isfinite(least)
        pairs.append(np.column_stack([rows[full], rows[nearest]])[found])
        distances.append(least[found])
    return np.concatenate(pairs), np.concatenate(distances)


def _leaves(points: NDArray[np.float32], rng: np.random.Generator) -> Iterator[NDArray[np.intp]]:
    """Halve the points again and again, across a direction in which a sample of them spreads."""
    pending = [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        if len(rows) <= LEAF_SIZE:
            yield rows
            continue
        sample = points[rng.choice(rows, SPLIT_SAMPLE)]
        sample -= sample.mean(axis=0)
        direction = sample.T @ (sample @ sample[0])
        half = len(rows) // 2
        order = np.argpartition(points.take(rows, axis=0) @ direction, half)
        pending += [rows[order[:half]], rows[order[half:]]]
