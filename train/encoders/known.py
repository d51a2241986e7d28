"""Remembers which files hold a usable network, so that a scan reads large weights only once."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from histocaps import __version__
from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError
from histocaps.pipeline.files import read_json, write_json
from histocaps.train.encoders.files import files_checksum, files_state, find_folder


def _remembered(folder: Path, what: str, find: Callable[[], str]) -> str:
    path = paths.resolve(paths.WORK / "weights" / f"{files_state(folder)}-{what}.json")
    with suppress(FileNotFoundError, InputError):
        return str(read_json(path))
    write_json(path, found := find())
    return found


def remembered_checksum(folder: Path) -> str:
    return _remembered(folder, "checksum", lambda: files_checksum(folder))


def identify_weights(name: str, size: int) -> str:
    """The checksum of the network's files. Raises the reason if it cannot be used at `size`."""

    def load() -> str:
        from histocaps.train.encoders.loader import load_pretrained

        return load_pretrained(name, size).trunk["checksum"]

    return _remembered(find_folder(name), f"{size}-{__version__}", load)
