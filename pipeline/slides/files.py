"""Tells which files are whole slides."""

from collections.abc import Container, Sequence
from importlib.util import find_spec
from pathlib import Path

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import fingerprint
from histocaps.pipeline.sources.containers import SLIDE_SUFFIXES, Entry

TIFF_SUFFIXES = (".tif", ".tiff")
LONGEST_TILE = 2048  # A tiled TIFF with one level and no longer side is an ordinary image.
COMPANIONS = 4  # Plain images that a slide may have beside it: thumbnails, masks and its label.
SAMPLED = 16


def require_extra() -> None:
    if not all(map(find_spec, ("openslide", "shapely"))):
        raise InputError(
            "whole slides need the `slides` extra: `pip install 'path/to/histocaps[slides]'`."
        )


def is_slide(path: Path) -> bool:
    """By its suffix, or for a TIFF by its header."""
    if not path.name.lower().endswith(TIFF_SUFFIXES) or not path.is_file():
        return path.name.lower().endswith(SLIDE_SUFFIXES)
    from tifffile import TiffFile

    try:
        with TiffFile(path) as file:
            page = file.pages.first
            is_large = max(page.imagewidth, page.imagelength) > LONGEST_TILE
            return bool(page.is_tiled and (is_large or page.is_svs or file.series[0].is_pyramidal))
    except Exception:  # Whatever reads it next will give the reason.
        return False


def slides_among(folder: Path, names: Sequence[str], known: Container[str] = ()) -> list[str]:
    """The slides among a folder's image files; or none, if those are mostly tiles.

    A TIFF that is `known` is taken for a slide unopened. Of many others, a sample is opened first.
    """
    tiffs = [name for name in names if name.lower().endswith(TIFF_SUFFIXES) and name not in known]
    found = {name for name in names if name in known or name.lower().endswith(SLIDE_SUFFIXES)}
    sample = tiffs[:: 1 + len(tiffs) // SAMPLED]
    if found or any(is_slide(folder / name) for name in sample):
        found |= {name for name in tiffs if is_slide(folder / name) or _is_damaged(folder / name)}
    is_mostly = len(names) - len(found) <= COMPANIONS * len(found)
    return [name for name in names if name in found and is_mostly]


def _is_damaged(path: Path) -> bool:
    """Among slides, such a TIFF is a bad slide to be named, and no thumbnail to pass over."""
    from tifffile import TiffFile

    try:
        with TiffFile(path) as file:
            return not file.series
    except Exception:  # A damaged file can trip tifffile in any way.
        return True


def state_of(entry: Entry) -> str:
    """The start of the name of whatever the scan remembers of a slide."""
    return fingerprint(entry.name, entry.stamp)


def remembered(entries: Sequence[Entry], memory: Path | None) -> set[str]:
    """The files that an earlier scan has read as slides, and that have not changed since."""
    states = {path.name.partition("-")[0] for path in memory.glob("*")} if memory else set()
    return {each.name for each in entries if state_of(each) in states} if states else set()
