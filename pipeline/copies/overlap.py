"""Join tiles that were cut from one image and share a part of it.

Anchors with nearly equal hashes vote for a pair of tiles and the offset between them. Where votes
agree, the thumbnails are compared in the overlap. Sorting brings such hashes together, so no step
compares all pairs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.copies.align import is_blank
from histocaps.pipeline.copies.anchors import BITS, HASHES
from histocaps.pipeline.copies.signature import SIZE

PART_BITS = 5
NEIGHBOURS = 3  # Each anchor is compared with this many that follow it in each order.
MOST_DIFFERENT_BITS = 10  # Of all its hashes together.
AGREEMENT = 0.35  # Pixels of the thumbnail within which two votes are for one offset.
BLUR = 0.8  # Without it, thumbnails that are offset by part of a pixel differ by aliasing.
EDGE = 1  # Pixels at the border of the overlap, which the blur has falsified.
SHADING = 9  # Pixels over which shading changes little.
LEAST_SIDE = 6  # Of the overlap that is compared.
LEAST_OFFSET = 1.5  # What stays in place is a frame, dust, or a copy that is found already.
LEAST_CORRELATION = 0.85
LEAST_EVIDENCE = 0.1
# Two photographs of neighbouring fields differ by more grey levels than two cuts from one image.
# If both have several copies, `shifted` has judged them already, and found that they share little.
SAME_EXPOSURE, SEVERAL_COPIES = 2.0, 3


def _sorted_runs(hashes: NDArray[np.uint32]) -> Iterator[NDArray[np.intp]]:
    """The anchors in the order of each hash in turn, a part at a time, which bounds the memory."""
    for which in range(HASHES):
        parts = (hashes[which] >> (BITS - PART_BITS)).astype(np.uint8)
        for members in (np.flatnonzero(parts == each) for each in range(2**PART_BITS)):
            keys = hashes[which, members].astype(np.uint64) << BITS | hashes[which - 1, members]
            yield members[np.argsort(keys, kind="stable")]


def _votes(
    anchors: NDArray[Any], owners: NDArray[np.int32], groups: NDArray[np.intp]
) -> NDArray[np.intp]:
    """The distinct pairs (n, 2) of anchors that have nearly equal hashes, in different groups."""
    found, hashes = [], anchors["hashes"].T
    for order in _sorted_runs(hashes):
        in_order, group = np.ascontiguousarray(hashes[:, order]), groups[owners[order]]
        for gap in range(1, NEIGHBOURS + 1):
            distance = np.bitwise_count(in_order[:, gap:] ^ in_order[:, :-gap]).sum(0, np.uint8)
            near = np.flatnonzero((distance <= MOST_DIFFERENT_BITS) & (group[gap:] != group[:-gap]))
            first, second = np.sort([order[near], order[near + gap]], axis=0)
            found.append(first * len(anchors) + second)
    votes = np.sort(np.concatenate(found))
    return np.column_stack(np.divmod(votes[np.diff(votes, prepend=-1) > 0], len(anchors)))


def _candidates(
    anchors: Sequence[NDArray[Any]], groups: NDArray[np.intp]
) -> Iterator[tuple[int, int, NDArray[np.float64]]]:
    """Two tiles, and where the second's corner lies in the first, wherever two votes agree."""
    owners = np.repeat(np.arange(len(anchors), dtype=np.int32), list(map(len, anchors)))
    if not len(owners):
        return
    joined = np.concatenate(anchors)
    votes = _votes(joined, owners, groups)
    # Most pairs have one vote, by chance. They are dropped before the dearer sort.
    keys = owners[votes[:, 0]].astype(np.int64) * len(anchors) + owners[votes[:, 1]]
    order = np.argsort(keys)
    is_repeat = np.diff(keys[order]) == 0
    votes = votes[np.union1d(order[1:][is_repeat], order[:-1][is_repeat])]
    offsets = -np.diff(joined["place"][votes] / 256, axis=1)[:, 0]
    pairs = owners[votes]
    order = np.lexsort((offsets[:, 0], pairs[:, 1], pairs[:, 0]))
    pairs, offsets = pairs[order], offsets[order]
    agree = (pairs[1:] == pairs[:-1]).all(1) & (np.abs(np.diff(offsets, axis=0)) < AGREEMENT).all(1)
    for row in np.flatnonzero(agree & ~np.r_[False, agree[:-1]]):
        yield pairs[row, 0], pairs[row, 1], offsets[row : row + 2].mean(axis=0)


def overlaps(
    first: NDArray[np.uint8],
    second: NDArray[np.uint8],
    offset: NDArray[np.float64],
    most_levels: float,
) -> bool:
    """Whether two thumbnails have the same gradients where they overlap, in two directions.

    An edge, such as that of a fat cell, agrees with another in one direction only. Their
    brightness may differ by `most_levels` on average.
    """
    low, high = np.ceil(np.maximum(offset, 0)) + EDGE, np.floor(SIZE + np.minimum(offset, 0)) - EDGE
    if (high - low).min() < LEAST_SIDE or np.abs(offset).max() < LEAST_OFFSET:
        return False
    size, centre = (high - low).astype(int).tolist(), (low + high - 1) / 2
    parts, gradients = [], []
    for grey, place in ((first, centre), (second, centre - offset)):
        blurred = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), BLUR)
        parts.append(part := cv2.getRectSubPix(blurred, size, place.tolist()))
        steps = part[1:, 1:] - part[:-1, :-1], part[:-1, 1:] - part[1:, :-1]
        # Without their local mean, since a scanner shades every tile alike.
        slopes = np.stack([each - cv2.blur(each, (SHADING, SHADING)) for each in steps]).reshape(
            2, -1
        )
        # Every place weighs about the same, so that one strong edge cannot carry the rest.
        gradients.append(slopes / np.sqrt(np.square(slopes).sum(axis=0) + 1))
    if np.abs(parts[0] - parts[1]).mean() > most_levels:
        return False
    g, h = gradients
    tensor = (g @ h.T + h @ g.T) / (np.square(g).sum() + np.square(h).sum() + 1e-6)
    return bool(
        tensor.trace() >= LEAST_CORRELATION and np.linalg.eigvalsh(tensor)[0] >= LEAST_EVIDENCE
    )


def overlapping_pairs(
    anchors: Sequence[NDArray[Any]], grey: NDArray[np.uint8], groups: NDArray[np.intp]
) -> list[tuple[int, int]]:
    """Pairs of tiles from different `groups` that overlap, given their anchors and thumbnails."""
    sizes = np.bincount(groups)[groups]
    return [
        (first, second)
        for first, second, offset in _candidates(anchors, groups)
        if overlaps(
            grey[first],
            grey[second],
            offset,
            SAME_EXPOSURE if sizes[[first, second]].min() >= SEVERAL_COPIES else 255,
        )
        and not (is_blank(grey[first]) or is_blank(grey[second]))
    ]
