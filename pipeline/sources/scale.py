"""Chooses one working size and one range of values for all tiles, or asks where that is unsafe."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import TypedDict

from histocaps.pipeline.errors import listing
from histocaps.pipeline.params import Data
from histocaps.pipeline.questions import Question
from histocaps.pipeline.sources.containers import DIM_PEAK
from histocaps.pipeline.sources.survey import File

Size = tuple[int, int]

NOTICEABLE = math.log(1.05)  # A difference in size between classes that a network could learn.
STANDARD_ERRORS = 3.5
MANY_DIM = 0.2  # Bright-field tiles nearly all show some glass, so more than this is no accident.


class PixelRules(TypedDict):
    """How a file's pixels become a tile. A model keeps these, to treat new tiles alike."""

    fit: str  # resize or crop
    bits: int | None  # Those that 16-bit files use. None: there were no such files.


class Scale(TypedDict):
    """The tiles' physical size, by which a model cuts slides. Pairs are (height, width)."""

    mpp: float | None  # Microns per pixel at the working size. None: not known.
    tile_um: list[float] | None
    native_size: list[int]  # In pixels, before any resizing.
    colour_profile: str  # What was done with the files' own.


def _lower_quartile(sizes: list[Size]) -> Size:
    """Few tiles are then enlarged, and a few odd ones have no say."""
    return sorted(sizes, key=lambda size: (math.prod(size), size))[
        len(sizes) // 4 + (len(sizes) == 3)
    ]


def usual_size(files: Mapping[str, list[File]]) -> Size:
    return _lower_quartile([(file.height, file.width) for each in files.values() for file in each])


def size_tells_class(sizes: Mapping[str, list[Size]]) -> bool:
    """Whether a class's mean log height or width is noticeably off, and by more than chance."""
    for axis in (0, 1):
        logs = [[math.log(size[axis]) for size in each] for each in sizes.values()]
        means, count = list(map(fmean, logs)), sum(map(len, logs))
        squares = sum(
            (value - mean) ** 2 for each, mean in zip(logs, means, strict=True) for value in each
        )
        variance, total = squares / max(count - len(logs), 1), sum(map(sum, logs))
        for each, mean in zip(logs, means, strict=True):
            if others := count - len(each):
                gap = abs(mean - (total - sum(each)) / others)
                error = math.sqrt(variance * (1 / len(each) + 1 / others))
                if gap > max(NOTICEABLE, STANDARD_ERRORS * error):
                    return True
    return False


def working_size(files: Mapping[str, list[File]], data: Data) -> Size:
    """`files` are the readable ones, by class."""
    sizes = {label: [(each.height, each.width) for each in found] for label, found in files.items()}
    size = usual_size(files)
    if size_tells_class(sizes):
        typical = {label: _lower_quartile(each) for label, each in sizes.items()}
        size = min(typical.values(), key=lambda size: (math.prod(size), size))
        if data.fit is None:
            lines = (
                f"{label}: "
                + ", ".join(f"{n} of {w} x {h} px" for (h, w), n in Counter(each).most_common(3))
                for label, each in sorted(sizes.items())
            )
            height, width = (data.size, data.size) if data.size else size
            raise Question(
                "the size of a tile tells its class, and a network would learn that from resized "
                f"tiles:{listing(lines)}",
                [
                    (
                        {"data.fit": "crop"},
                        f"one magnification: keep the central {width} x {height} px",
                    ),
                    ({"data.fit": "resize"}, "one field of view at different resolutions"),
                ],
            )
    return (data.size, data.size) if data.size else size


def pixel_rules(files: Mapping[str, list[File]], data: Data) -> PixelRules:
    return PixelRules(fit=data.fit or "resize", bits=bits_in_use(files, data.bits))


def bits_in_use(files: Mapping[str, list[File]], given: int | None) -> int | None:
    deep: dict[str, list[File]] = defaultdict(list)
    for label, found in files.items():
        deep[label] = [file for file in found if file.peak]
    if not any(deep.values()):
        return given
    # With fewer bits given, a file that overflows them must be one that really uses all 16.
    least = 2**given if given else 1
    dim = {
        label: [each for each in found if least <= each.peak < DIM_PEAK]
        for label, found in deep.items()
    }
    if not any(len(dim[label]) > (0 if given else MANY_DIM * len(deep[label])) for label in deep):
        return given or 16
    odd = [file for each in dim.values() for file in each]
    bits = max(8, max(file.peak for file in odd).bit_length())
    bits += bits % 2
    raise Question(
        f"{len(odd)} of the 16-bit files use only a small part of that range, and would come out "
        f"nearly black:{listing((f'{each.tile}: up to {each.peak}' for each in odd), 5)}",
        [
            ({"data.bits": bits}, f"the camera gives {bits} bits"),
            ({"data.bits": 16}, "they really are that dark"),
        ],
    )
