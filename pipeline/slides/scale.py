"""A slide's microns per pixel, and the grid of tiles that follows from them."""

from collections.abc import Iterable
from typing import NamedTuple

from histocaps.pipeline.params import PLAUSIBLE
from histocaps.pipeline.sources.containers import TileError

LEAST_DETAIL = 0.75  # Of the working size. Enlarging does not bring detail back.


class Grid(NamedTuple):
    """Whole tiles from the slide's corner at 0, 0. The sides are in level-0 pixels."""

    width: int
    height: int
    columns: int
    rows: int

    @classmethod
    def over(cls, slide: tuple[int, int], microns: tuple[float, float], mpp: float) -> "Grid":
        """Both pairs are (width, height): of the slide in pixels, and of a tile in microns."""
        width, height = (max(1, round(each / mpp)) for each in microns)
        if width > slide[0] or height > slide[1]:
            raise TileError(f"it is smaller than one tile, which is {width} x {height} px of it")
        return cls(width, height, slide[0] // width, slide[1] // height)

    def lacks_detail(self, working_width: int) -> bool:
        return self.width < LEAST_DETAIL * working_width


def scale_fault(stated: float | None) -> str:
    """Why a stated scale cannot be used, or an empty string."""
    if stated is None:
        return "it states no scale"
    is_plausible = PLAUSIBLE[0] <= stated <= PLAUSIBLE[1]
    return "" if is_plausible else f"it states {stated:.3g} microns per pixel, which is implausible"


def true_scales(stated: Iterable[float | None], given: float | None) -> list[float | None]:
    """The `given` scale is that of the slides which lack one; or if none does, of them all."""
    usable = [None if scale_fault(each) else each for each in stated]
    if given and all(usable):
        return [given] * len(usable)
    return [each or given for each in usable]
