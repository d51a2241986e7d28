"""`histocaps inspect`: describes, checks and draws stores."""

from collections import Counter
from pathlib import Path

import numpy as np

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError, listing, printable
from histocaps.pipeline.files import replacing
from histocaps.pipeline.labels.matching import TileFinder
from histocaps.pipeline.stores.format import Store, is_built
from histocaps.pipeline.stores.recipe import recorded_recipe, store_names
from histocaps.pipeline.tables import read_rows

MOST_DRAWN = 64


def find_stores(name: str | None) -> list[Path]:
    """One store by name or path, or all those of a folder, by default the workspace's."""
    if name in store_names():
        return [paths.store_path(str(name))]
    path = Path(name).expanduser() if name else paths.STORES
    if path.suffix == ".zarr" or (path / "zarr.json").exists():
        return [path]
    if found := [each for store in store_names() if is_built(each := path / f"{store}.zarr")]:
        return found
    raise InputError(f"{path} holds no store. Run `dvc repro`, or give a store's name or path.")


def _labels(store: Store) -> dict[str, str]:
    """Labels live beside the stores' folder, not in a store."""
    table = store.path.absolute().parent.parent / paths.LABELS.name
    return dict(read_rows(table, "tile", "label")) if table.exists() else {}


def summarise_store(path: Path) -> str:
    """Reads the whole store, so any damage raises."""
    store = Store(path)
    channels = store.shape[-1] if store.dimensions[-1] == "channel" else 1
    blocks = (block.reshape(-1, channels) for block in store.blocks())
    ranges = np.array([(block.min(0), block.max(0)) for block in blocks])
    if not np.isfinite(ranges).all():
        raise InputError(f"{path} holds values that are not finite.")
    limits = zip(ranges[:, 0].min(0), ranges[:, 1].max(0), strict=True)
    further = {}
    for array in store.arrays[1:]:
        (shape,) = {block.shape[1:] for block in Store(path, array).blocks()}
        further[array] = (len(store.tiles), *shape)
    labels = _labels(store)
    classes = Counter(labels[tile] for tile in store.tiles if tile in labels)
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    parameters = store.attributes["parameters"].items()
    lines = {
        "shape": f"{store.shape} ({', '.join(store.dimensions)})",
        **further,
        "type": store.dtype,
        "on disk": f"{size / 1e6:.1f} MB",
        "classes": ", ".join(f"{name} {count}" for name, count in sorted(classes.items())),
        "values": ", ".join(f"{low:.4g} to {high:.4g}" for low, high in limits)
        + " by channel" * (channels > 1),
        "parameters": ", ".join(f"{key}={value}" for key, value in parameters),
        "made at": "{1} x {0} px".format(*store.attributes["working_size"]),
        "integrity": f"ok, format version {store.attributes['format_version']}",
    }
    return str(path) + listing(f"{key:<11} {value or 'not known'}" for key, value in lines.items())


def _choose_rows(store: Store, names: tuple[str, ...], sample: int | None) -> list[int]:
    finder, rows = TileFinder(store.tiles), []
    for name in names:
        if len(found := finder.find(name)) != 1:
            fits = f"fits several tiles:{listing(found)}" if found else f"is not in {store.path}."
            raise InputError(f"{printable(name)} {fits}")
        rows.append(store.tiles.index(found[0]))
    rows += sorted(np.random.default_rng(0).permutation(len(store.tiles))[: sample or 0].tolist())
    if len(rows) > MOST_DRAWN:
        raise InputError(f"that is {len(rows)} tiles, and a picture holds {MOST_DRAWN} at most.")
    return rows


def draw(folder: Path, names: tuple[str, ...], sample: int | None, out: Path) -> None:
    """One row a tile, across every store in `folder`."""
    from matplotlib.figure import Figure

    if out.suffix.lower() != ".png":
        raise InputError(f"--out is {out}; allowed: a file name that ends in .png.")
    stores = {path.stem: Store(path) for path in find_stores(str(folder))}
    first = next(iter(stores.values()))
    if any(store.tiles != first.tiles for store in stores.values()):
        raise InputError(f"the stores in {folder} disagree on their tiles. Run `dvc repro`.")
    rows, labels = _choose_rows(first, names, sample), _labels(first)
    pictures: list[dict[str, np.ndarray]] = [{} for _ in rows]
    for name, store in stores.items():
        recipe = recorded_recipe(name, store.attributes["parameters"])
        for line, tensor in zip(pictures, store.take(rows), strict=True):
            line.update(recipe.preview(name, tensor))

    columns = len(pictures[0])
    figure = Figure((1.5 * columns, 1.85 * len(rows)))
    bands = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for band, line, row in zip(bands, pictures, rows, strict=True):
        tile = first.tiles[row]
        title = f"{tile} ({labels[tile]})" if tile in labels else tile
        band.suptitle(title, x=0.01, ha="left", fontsize=9, parse_math=False)
        margins = {"left": 0.01, "right": 0.99, "top": 0.87, "bottom": 0.13, "wspace": 0.04}
        cells = band.subplots(1, columns, squeeze=False, gridspec_kw=margins)[0]
        for axes, (caption, pixels) in zip(cells, line.items(), strict=True):
            axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(caption, fontsize=8, labelpad=2)
    with replacing(out) as partial:
        figure.savefig(partial, dpi=110)
