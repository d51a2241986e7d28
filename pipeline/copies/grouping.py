"""Join tiles into groups, in rounds of shortlisting and checking."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pipeline.copies.align import compare
from pipeline.copies.descriptor import describe
from pipeline.copies.pose import estimate_poses
from pipeline.copies.shortlist import nearest_views
from pipeline.copies.signature import SIGNATURE
from pipeline.copies.views import VIEWS

ROUNDS = 12
BLOCK = 1024
MIN_POSE_CORRELATION = 0.6
MIN_CORRELATION = 0.8
MIN_EVIDENCE = 4.0


def find_copies(signatures: NDArray[Any], workers: int) -> NDArray[np.intp]:
    """Number the tiles (N,) by group, in order of first appearance."""
    if signatures.dtype != SIGNATURE or signatures.ndim != 1:
        raise ValueError("`signatures` must be rows made by `signatures()`.")
    if len(signatures) == 0:
        return np.empty(0, np.intp)
    distinct, inverse = np.unique(signatures.view(f"V{SIGNATURE.itemsize}"), return_inverse=True)
    tiles = distinct.view(SIGNATURE)
    groups = np.arange(len(tiles))
    with ThreadPoolExecutor(workers) as pool:
        descriptors = np.concatenate(list(pool.map(describe, _blocks(tiles))))
        descriptors = descriptors.reshape(len(tiles) * len(VIEWS), -1)
        for seed in range(ROUNDS):
            pairs, distances = nearest_views(descriptors, groups, seed)
            order = np.argsort(distances, kind="stable")
            _, best = np.unique(pairs[order, 0] // len(VIEWS), return_index=True)
            pairs = pairs[order[best]]
            if len(pairs):
                matches = pool.map(partial(_matches, tiles["grey"]), _blocks(pairs))
                first, second = groups[np.concatenate(list(matches)).T]
                graph = coo_array((np.ones(len(first)), (first, second)), (len(tiles),) * 2)
                groups = connected_components(graph, directed=False)[1][groups]
    _, first, number = np.unique(groups[inverse], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[number]


def _blocks(rows: NDArray[Any]) -> list[NDArray[Any]]:
    return [rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK)]


def _matches(grey: NDArray[np.uint8], pairs: NDArray[np.intp]) -> NDArray[np.intp]:
    poses, correlations = estimate_poses(grey, pairs)
    tiles = pairs // len(VIEWS)
    same = np.zeros(len(pairs), bool)
    for i in np.flatnonzero(correlations >= MIN_POSE_CORRELATION):
        correlation, evidence = compare(grey[tiles[i, 0]], grey[tiles[i, 1]], poses[i])
        same[i] = correlation >= MIN_CORRELATION and evidence >= MIN_EVIDENCE
    return tiles[same]
