"""How stores are declared. Building, prediction, augmentation and pictures all read this.

The scan imports every declaration, so one imports its heavy libraries inside its methods.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.settings import Settings, declarations

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Pixels = NDArray[Any]  # uint8 (y, x, 3) RGB, or (y, x) grey in a picture.

Tensors = dict[str, "NDArray[Any]"]  # By a store's name, or by NAME@SIZE for a further array.

# A store that needs Keras is declared on the floor above, and is known here by this name alone.
PLACES = ("histocaps.pipeline.stores.declared", "histocaps.train.stores")


@dataclass(frozen=True)
class Layout:
    """What one row of a store is like."""

    dimensions: tuple[str, ...] = ("y", "x", "channel")
    flips: bool = False  # Whether a flipped row stands for the flipped tile.
    turns: bool = False  # The same for quarter turns.
    spatial: bool = False  # Whether a place in the row is a place in the tile.


PICTURE = Layout(flips=True, turns=True, spatial=True)


def joined(parts: Sequence[Tensors], join: Callable[[list[Any]], Any]) -> Tensors:
    """Rows stacked, or batches concatenated, name by name."""
    return {name: join([each[name] for each in parts]) for name in parts[0]} if parts else {}


class StoreRecipe(Settings):
    """The parameters and the transform of one stage, which builds one store or several.

    The file's name is the name of the stage, and by default of its section in `params.yaml`.
    """

    stores: ClassVar[dict[str, Layout]]
    section: ClassVar[str | None] = None  # A model's section, if that holds the keys.
    # A network stays in this process, and is too slow to run again when only the split changes.
    runs_network: ClassVar[bool] = False
    bytes_per_pixel: ClassVar[int] = 32  # The memory that a worker needs for a tile, at most.

    @classmethod
    def stage(cls) -> str:
        return cls.__module__.rpartition(".")[2]

    def serving(self, tensors: Collection[str]) -> Self:
        """This recipe, with any further arrays that models ask for among `tensors`."""
        return self

    @property
    def is_wanted(self) -> bool:
        """False if its stores are built only on demand, and no model asks for them."""
        return True

    def started(self, for_check: bool = False) -> Self:
        """This recipe, ready to transform tiles: for a store, or as a saved model would."""
        return self

    def attributes(self) -> dict[str, Any]:
        """What its stores record besides the parameters, once it is started."""
        return {}

    @property
    def batch_size(self) -> int:
        return 16

    def row(self, tile: Pixels) -> Tensors:
        """One tile's row in each store, or what `finish` makes it from. Threads call this."""
        raise NotImplementedError

    def finish(self, batch: Tensors) -> Tensors:
        """The part of the transform that is quicker on a batch of rows."""
        return batch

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
    found = {
        name: each for place in PLACES for name, each in declarations(place, StoreRecipe).items()
    }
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
