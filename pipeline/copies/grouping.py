"""Join tiles into groups, in rounds of shortlisting and checking."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from histocaps.pipeline.copies import centred, shifted
from histocaps.pipeline.copies.align import is_blank, same_field
from histocaps.pipeline.copies.overlap import overlapping_pairs
from histocaps.pipeline.copies.patches import Patches, Placement
from histocaps.pipeline.copies.shortlist import nearest_pairs
from histocaps.pipeline.copies.signature import SIGNATURE, without_colour

BLOCK = 512  # Tiles or pairs to a task. Fixed, so that the workers cannot change any rounding.


class Search(NamedTuple):
    """One kind of match: how to describe tiles, how to place a pair, and how many trees to try."""

    describe: Callable[[NDArray[Any], NDArray[np.intp]], Patches]
    propose: Callable[
        [NDArray[Any], Patches, NDArray[np.intp]], Iterator[tuple[Placement, Placement]]
    ]
    rounds: int


# Among 138,000 tiles, one tree finds 99% of lone copies and three find nearly all. Two shots of
# a field are found as quickly, having many keypoints in common. The other rounds are margin.
CENTRED = Search(centred.describe, centred.propose, rounds=5)
RECOLOURED = CENTRED._replace(rounds=4)
SHIFTED = Search(shifted.describe, shifted.propose, rounds=4)


def find_copies(
    signatures: NDArray[Any], workers: int, anchors: Sequence[NDArray[Any]] = ()
) -> NDArray[np.intp]:
    """Group the tiles that show the same field.

    Tiles with equal signatures are joined first. Then come copies turned, flipped, cropped or
    stretched about the centre; the same in other colours; the families of copies that show one
    field shifted; and tiles that overlap. A group is a connected component of these links. A blank
    tile joins nothing, not even its exact duplicate: it would tie whole slides together.

    Args:
        signatures: (N,) rows made by `signatures`.
        workers: Threads to use. Neither this nor the order of the rows changes the groups.
        anchors: Each tile's, from `find_anchors`. Without them, overlaps are not searched for.

    Returns:
        The group of each tile (N,), numbered from 0 by first appearance.
    """
    if signatures.dtype != SIGNATURE or signatures.ndim != 1:
        raise ValueError(
            f"`signatures` must have shape (N,) and dtype {SIGNATURE}. "
            f"Received: shape {signatures.shape} and dtype {signatures.dtype}"
        )
    as_bytes = signatures.view(f"V{SIGNATURE.itemsize}")  # Far quicker to sort than fields.
    distinct, firsts, duplicate_of = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct = distinct.view(SIGNATURE)
    groups = np.arange(len(distinct))
    with ThreadPoolExecutor(workers) as pool:
        groups = _join(CENTRED, distinct, np.arange(len(distinct)), groups, pool)
        widest = shifted.representatives(distinct["grey"], groups)
        lone = np.flatnonzero(np.bincount(groups)[groups] == 1)
        groups = _join(RECOLOURED, without_colour(distinct), np.r_[widest, lone], groups, pool)
        groups = _join(
            SHIFTED, distinct, shifted.representatives(distinct["grey"], groups), groups, pool
        )
    if anchors:
        groups = _merge(
            groups, overlapping_pairs([anchors[row] for row in firsts], distinct["grey"], groups)
        )
    doubled = np.flatnonzero(np.bincount(duplicate_of) > 1)
    blank = np.isin(duplicate_of, [row for row in doubled if is_blank(distinct["grey"][row])])
    groups = np.where(blank, -1 - np.arange(len(blank)), groups[duplicate_of])
    _, first, number = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[number]


def _join(
    search: Search,
    signatures: NDArray[Any],
    tiles: NDArray[np.intp],
    groups: NDArray[np.intp],
    pool: Executor,
) -> NDArray[np.intp]:
    """Merge the groups that a search among some of the tiles shows to be one.

    Each round checks, for every tile, the nearest pair that leads out of its group and has not
    been checked before. So a large family cannot crowd the shortlist with its own members.
    """
    if len(tiles) == 0:
        return groups
    patches = _describe(search, signatures, tiles, pool)
    if len(patches.tile) == 0:
        return groups

    def links(pairs: NDArray[np.intp]) -> list[tuple[int, int]]:
        return [
            (first.tile, second.tile)
            for first, second in search.propose(signatures, patches, pairs)
            if same_field(signatures["grey"], first, second)
        ]

    checked = np.empty(0, np.intp)
    for seed in range(search.rounds):
        pairs = nearest_pairs(patches, groups, seed, pool)
        keys = pairs[:, 0] * len(patches.tile) + pairs[:, 1]
        fresh = np.flatnonzero(np.isin(keys, checked, assume_unique=True, invert=True))
        best = fresh[np.unique(patches.tile[pairs[fresh, 0]], return_index=True)[1]]
        checked = np.concatenate([checked, keys[best]])
        groups = _merge(groups, list(chain.from_iterable(pool.map(links, _blocks(pairs[best])))))
    return groups


def _describe(
    search: Search, signatures: NDArray[Any], tiles: NDArray[np.intp], pool: Executor
) -> Patches:
    blocks = pool.map(partial(search.describe, signatures), _blocks(tiles))
    return Patches(*(np.concatenate(column) for column in zip(*blocks, strict=True)))


def _merge(groups: NDArray[np.intp], links: list[tuple[int, int]]) -> NDArray[np.intp]:
    """Renumber the groups so that each linked pair of tiles is in one."""
    ends = groups[np.array(links, np.intp).reshape(-1, 2)]
    graph = coo_array((np.ones(len(ends)), ends.T), shape=(len(groups), len(groups)))
    return np.asarray(connected_components(graph, directed=False)[1][groups], np.intp)


def _blocks(rows: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return [rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK)]
