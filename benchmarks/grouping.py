"""Score the copy finder against known groups, and time it.

    python -m benchmarks.grouping SOURCE_FOLDER GROUPS_CSV [--tenfold]

The table has the columns tile, label and group. It is used only to list the tiles and to score.
"""

import csv
import resource
import sys
import time
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import fowlkes_mallows_score

from histocaps.pipeline.copies import find_copies, signatures
from histocaps.pipeline.copies.anchors import find_anchors
from histocaps.pipeline.copies.signature import CENTRE, SIZE
from histocaps.pipeline.sources.images import decode
from histocaps.pipeline.split.groups import leak
from histocaps.pipeline.transforms.resize import shrink_tile

TEST_SHARE = 0.2  # A sibling leaks from train and val alike, so their shares do not matter.
SEEDS = 200
TWIST = 1.5  # Radians at the border between swirls: too much for an affine match.


@click.command()
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--workers", default=2, show_default=True, help="Threads for the copy finder.")
@click.option("--tenfold", is_flag=True, help="Also time ten distinct variants of every tile.")
def main(source: Path, table: Path, workers: int, tenfold: bool) -> None:
    """Group the tiles under SOURCE, and compare with the groups in TABLE."""
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    _, firsts, known = np.unique(
        [row["group"] for row in rows], return_index=True, return_inverse=True
    )
    tiles = (decode((source / row["tile"]).read_bytes()) for row in rows)
    thumbnails, anchors = zip(
        *((shrink_tile(each, SIZE), find_anchors(each)) for each in tiles), strict=True
    )
    images = np.stack(thumbnails)
    signed = signatures(images)

    # This runs first, so that the timings below leave out compilation.
    apart = find_copies(signed[firsts], workers, [anchors[row] for row in firsts])
    joined = np.mean(np.bincount(apart)[apart] > 1)
    click.echo(f"One tile from each of {len(firsts):,} known groups: {joined:.2%} joined")

    found = timed(signed, workers, anchors)
    leaked = np.mean([leaked_share(found, known, seed) for seed in range(SEEDS)])
    click.echo(f"Test tiles with a known sibling outside test, {SEEDS} seeds: {leaked:.2%}")
    click.echo(f"Fowlkes-Mallows: {fowlkes_mallows_score(known, found):.4f}")

    if tenfold:
        # Other hashes stand in for other pixels: sorting them costs the same.
        more = [each.copy() for _ in range(10) for each in anchors]
        for number, each in enumerate(more):
            each["hashes"] ^= np.uint32(number // len(anchors) * 0x19999999)
        timed(np.concatenate([signatures(variant(images, n)) for n in range(10)]), workers, more)


def timed(signed: NDArray[Any], workers: int, anchors: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    """Find the groups, and print the time taken and the process's peak memory so far."""
    wall, cpu = time.perf_counter(), time.process_time()
    groups = find_copies(signed, workers, anchors)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    click.echo(
        f"{len(groups):,} tiles in {groups.max() + 1:,} groups: "
        f"{wall:.1f} s, {cpu:.1f} CPU-s, peak memory {peak:.2f} GB"
    )
    return groups


def leaked_share(found: NDArray[np.intp], known: NDArray[np.intp], seed: int) -> float:
    """Split by the groups found, and give the share of test tiles with a sibling outside test."""
    sizes = np.bincount(found)
    order = np.random.default_rng(seed).permutation(len(sizes))
    count = np.searchsorted(np.cumsum(sizes[order]), TEST_SHARE * len(found)) + 1
    subsets = np.where(np.isin(found, order[:count]), "test", "train")
    return leak(known.tolist(), subsets.tolist())


def variant(images: NDArray[np.uint8], number: int) -> NDArray[np.uint8]:
    """Make other fields of these tiles, by a swirl, an order of channels and perhaps a negative.

    The swirl also breaks most families into small ones, which is the most work for the finder.
    """
    swirl, negative = divmod(number, 2)
    order = list(permutations(range(3)))[swirl]
    axis = np.arange(SIZE) - CENTRE
    point = axis + 1j * axis[:, None]
    point *= np.exp(1j * TWIST * swirl * np.abs(point) / CENTRE)
    x, y = np.array([point.real, point.imag], np.float32) + CENTRE
    swirled = [
        cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT) for image in images
    ]
    return np.asarray(np.stack(swirled)[..., order] ^ (255 * negative), np.uint8)


if __name__ == "__main__":
    main()
