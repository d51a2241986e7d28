"""Propose pairs of patches that may match, without comparing every patch with every other."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.copies.patches import Patches

LEAF_SIZE = 2048  # Patches. Searching a leaf then costs about as much as reaching it.
SPLIT_SAMPLE = 64  # Few, so that each tree cuts differently.


def nearest_pairs(
    patches: Patches, groups: NDArray[np.intp], seed: int, pool: Executor
) -> NDArray[np.intp]:
    """Pair each query with a near patch from another group, using one random projection tree.

    The search stays inside a leaf, so it takes O(n log n) time however the descriptors lie. A
    neighbour that this tree cuts off is left for trees with other seeds.

    Args:
        patches: What to search.
        groups: (tiles,), the groups found so far.
        seed: Chooses the tree.
        pool: Searches the leaves.

    Returns:
        Rows of `patches` (k, 2), a query and its neighbour, with the nearest pairs first.
    """
    leaves = _leaves(patches.descriptor, np.random.default_rng(seed))
    found = pool.map(partial(_search_leaf, patches, groups), leaves)
    pairs, distances = (np.concatenate(column) for column in zip(*found, strict=True))
    return np.asarray(pairs[np.argsort(distances, kind="stable")], np.intp)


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
        direction = sample.T @ (sample @ sample[0])  # One step of power iteration.
        half = len(rows) // 2
        # In pieces, which stay in cache and do not copy the whole table.
        pieces = np.array_split(rows, len(rows) // LEAF_SIZE)
        along = np.concatenate([points.take(piece, axis=0) @ direction for piece in pieces])
        order = np.argpartition(along, half)
        pending += [rows[order[:half]], rows[order[half:]]]


def _search_leaf(
    patches: Patches, groups: NDArray[np.intp], rows: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Find the nearest pairs (k, 2) among some rows, and their squared distances (k,)."""
    query, group = patches.is_query[rows], groups[patches.tile[rows]]
    points = patches.descriptor[rows]
    points -= points.mean(axis=0)  # Or rounding in |a|^2 - 2 a.b + |b|^2 swamps small distances.
    squares = np.square(points).sum(axis=1)
    distance = (-2 * points[query]) @ points.T
    distance += squares
    distance[group[query, None] == group] = np.inf
    nearest = distance.argmin(axis=1)
    least = distance[np.arange(len(nearest)), nearest] + squares[query]
    found = np.isfinite(least)
    return np.column_stack([rows[query], rows[nearest]])[found], least[found]
