"""How stores are declared. Building, prediction, augmentation and pictures all read this.

The scan imports every declaration, so one imports its heavy libraries inside its methods.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.settings import Settings, declarations

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Pixels = NDArray[Any]  # uint8 (y, x, 3) RGB, or (y, x) grey in a picture.
    Tensors = dict[str, NDArray[Any]]  # By a store's name, or by NAME@SIZE for a further array.


@dataclass(frozen=True)
class Layout:
    """What one row of a store is like."""

    dimensions: tuple[str, ...] = ("y", "x", "channel")
    flips: bool = False  # Whether a flipped row stands for the flipped tile.
    turns: bool = False  # The same for quarter turns.
    spatial: bool = False  # Whether a place in the row is a place in the tile.


PICTURE = Layout(flips=True, turns=True, spatial=True)


class StoreRecipe(Settings):
    """The parameters and the transform of one stage, which builds one store or several.

    The file's name is the name of the stage, and of its section in `params.yaml`.
    """

    stores: ClassVar[dict[str, Layout]]

    @classmethod
    def stage(cls) -> str:
        return cls.__module__.rpartition(".")[2]

    def serving(self, tensors: Collection[str]) -> Self:
        """This recipe, with any further arrays that models ask for among `tensors`."""
        return self

    def row(self, tile: Pixels) -> Tensors:
        """One tile's row in each store."""
        raise NotImplementedError

    def rows(self, tiles: Iterable[Pixels]) -> Tensors:
        """The rows of a batch. Override this instead of `row` where batches are quicker."""
        import numpy as np

        rows = list(map(self.row, tiles))
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]} if rows else {}

    def preview(self, store: str, row: NDArray[Any]) -> dict[str, Pixels]:
        """A row as pictures by caption: RGB as it is, or each channel stretched to grey."""
        import numpy as np
        from skimage.exposure import rescale_intensity

        if row.dtype == np.uint8 and row.shape[2:] == (3,):
            return {store: row}
        planes = np.moveaxis(np.atleast_3d(row).astype(np.float32), -1, 0)
        return {
            f"{store} {channel}": rescale_intensity(plane, out_range="uint8")
            for channel, plane in zip(self.channel_names(len(planes)), planes, strict=True)
        }

    def channel_names(self, count: int) -> list[str]:
        return list(map(str, range(count)))

    def steps(self, tile: Pixels) -> dict[str, Pixels]:
        """Pictures of the transform's steps by caption, for the report. The last is the result."""
        return {}


@cache
def store_stages() -> dict[str, type[StoreRecipe]]:
    """Every declaration by its stage. `raw` comes first, since it fixes which tiles there are."""
    found = declarations("histocaps.pipeline.stores.declared", StoreRecipe)
    return {"raw": found["raw"]} | found


def store_names() -> list[str]:
    return [store for each in store_stages().values() for store in each.stores]


def declaration(store: str) -> type[StoreRecipe]:
    for each in store_stages().values():
        if store in each.stores:
            return each
    raise InputError(f"this histocaps has no store {store!r}; it has {', '.join(store_names())}.")


def layout(store: str) -> Layout:
    return declaration(store).stores[store]


def recorded_recipe(store: str, parameters: object) -> StoreRecipe:
    """The recipe behind the parameters that a store or a model records."""
    return declaration(store).parse(f"the {store} store's parameters", parameters)
