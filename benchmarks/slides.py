"""Cutting and predicting JPEG pyramids that are pieced together from the tiles."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from imagecodecs import jpeg8_encode

from benchmarks.harness import Row, fitted_workspace, python
from histocaps.pipeline.process import dedicate_to_tiles
from histocaps.pipeline.slides.reader import open_slide
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.slides.tiles import reading_order
from histocaps.pipeline.slides.tissue import find_tissue
from histocaps.pipeline.sources.images import decode
from histocaps.pipeline.transforms.resize import resample

SIDE, MPP = 256, 0.5
SMALL, HUGE = 64, 400  # Tiles along a side.


def write_pyramid(path: Path, files: list[Path], count: int, share: float) -> None:
    """A disc of tissue that covers `share` of a square slide of `count` x `count` tiles."""
    tiles = [resample(decode(file.read_bytes()), (SIDE, SIDE)) for file in files[:199]]
    tiles.append(np.full((SIDE, SIDE, 3), 242, np.uint8))
    is_tissue = np.hypot(*np.indices((count, count)) - count / 2) < count * (share / np.pi) ** 0.5
    plan = np.where(
        is_tissue, np.random.default_rng(0).integers(len(tiles) - 1, size=is_tissue.shape), -1
    )

    def level(step: int) -> Iterator[bytes]:
        small, done = np.stack([resample(each, (SIDE // step,) * 2) for each in tiles]), {}
        for block in (
            plan.reshape(count // step, step, -1, step).swapaxes(1, 2).reshape(-1, step, step)
        ):
            if (key := block.tobytes()) not in done:
                done[key] = bytes(
                    jpeg8_encode(small[block].swapaxes(1, 2).reshape(SIDE, SIDE, 3), 80)
                )
            yield done[key]

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for step in (1, 4, 16):
            file.write(
                level(step),
                shape=(count * SIDE // step, count * SIDE // step, 3),
                dtype=np.uint8,
                tile=(SIDE, SIDE),
                compression="jpeg",
                photometric="ycbcr",
                subfiletype=int(step > 1),
                resolution=(1e4 / MPP / step,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def _tiles_per_second(path: Path, side: int) -> float:
    began, slide = time.process_time(), open_slide(path)
    grid = Grid.over(slide.facts[:2], (side * MPP,) * 2, MPP)
    cells = reading_order(find_tissue(slide, grid).tiles)
    for row, column in cells:
        slide.region(column * side, row * side, side, side, (SIDE, SIDE))
    return len(cells) / (time.process_time() - began)


def costs(files: list[Path], count: int) -> Iterator[Row]:
    dedicate_to_tiles()
    with fitted_workspace(files, {"data.size": SIDE}) as folder:
        write_pyramid(path := folder / "slide.tiff", files, SMALL, 0.5)
        for side in (SIDE, 300, 512, 1024):
            rate = _tiles_per_second(path, side)
            yield (
                f"Mask, read and resample, {side} px to {SIDE}",
                f"{rate:.0f} tiles per CPU-second",
            )
        write_pyramid(path, files, HUGE, 0.03)
        options = "--model", "data/models/capsnet", "--tile-um", str(SIDE * MPP), "--maps", "maps"
        cost = python(folder, "histocaps", "predict", path.name, *options)
        tiles = len((folder / "predictions.csv").read_text().splitlines()) - 1
        yield (
            f"Predict {HUGE * SIDE:,} px a side, with {tiles:,} tissue tiles",
            f"{cost.seconds:.0f} s, peak {cost.megabytes:.0f} MB",
        )
