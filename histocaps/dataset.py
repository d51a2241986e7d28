"""A workspace's stores and its split, as one xarray Dataset."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from histocaps.pipeline.errors import InputError

if TYPE_CHECKING:
    import xarray


def open_stores(workspace: str | os.PathLike[str] = ".") -> "xarray.Dataset":
    """Open every store that `dvc repro` has built, for the tiles of the split.

    The values are read when they are used, and each file is checked against its checksum.

    Args:
        workspace: The folder that holds `params.yaml` and `data`.

    Returns:
        One variable per store (`raw`, `enhanced`, `fft`, `dwt`, `embedding`) along the dimension
        `tile`, with the coordinates `label`, `group`, `subset` and `patient`. An embedding's
        coordinate `part` says where in the encoder each feature was pooled.

    Raises:
        InputError: If there is no store, or the stores and the split are of different tiles.

    Example:
        >>> from histocaps import open_stores
        >>> tiles = open_stores()
        >>> train = tiles.isel(tile=tiles.subset == "train")
        >>> train.raw.dims, train.raw.values.shape[1:]
        (('tile', 'raw_y', 'raw_x', 'raw_channel'), (50, 50, 3))
    """
    import dask.array
    import numpy as np
    import xarray

    from histocaps.inspection import find_stores
    from histocaps.pipeline import paths
    from histocaps.pipeline.files import read_json
    from histocaps.pipeline.stores.format import Store
    from histocaps.pipeline.tables import read_rows, read_table

    root, dataset = Path(workspace).expanduser().absolute(), xarray.Dataset()
    split = read_table(root / paths.SPLIT, "tile", "label", "group", "subset")
    content, patients = (
        read_json(root / paths.SPLIT_SUMMARY)["content"],
        dict(read_rows(root / paths.PATIENTS)),
    )
    for path in find_stores(str(root / paths.STORES)):
        for store in (Store(path, array) for array in Store(path).arrays):
            if store.attributes["content"] != content:
                raise InputError(f"{path} and the split disagree on their tiles. Run `dvc repro`.")
            sizes = np.diff([*range(0, len(store.tiles), store.shard_tiles), len(store.tiles)])
            shards = [
                dask.array.from_delayed(
                    dask.delayed(store.block)(shard), (size, *store.shape[1:]), store.dtype
                )
                for shard, size in enumerate(sizes)
            ]
            row_of = {tile: row for row, tile in enumerate(store.tiles)}
            values = dask.array.concatenate(shards)[[row_of[tile] for tile in split["tile"]]]
            # Stores differ in their sizes, so each has dimensions of its own.
            names = [
                each if each in ("tile", "feature") else f"{path.stem}_{each}"
                for each in store.dimensions
            ]
            dataset[path.stem + store.array.removeprefix("image")] = names, values
            if encoder := store.attributes.get("encoder"):
                parts = [name for name, _, width in encoder["parts"] for _ in range(width)]
                dataset.coords["part"] = "feature", parts
    columns = split | {
        "group": list(map(int, split["group"])),
        "patient": [patients.get(tile, "") for tile in split["tile"]],
    }
    return dataset.assign_coords({name: ("tile", each) for name, each in columns.items()})
