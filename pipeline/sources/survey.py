"""Each file's checksum, size in pixels and look, remembered while the file stays the same."""

import time
from pathlib import Path
from typing import NamedTuple

from histocaps.pipeline.console import progress
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.files import checksum, read_json, write_json
from histocaps.pipeline.sources.containers import Entry, Source, TileError, TooLargeError, read

SETTLED = 2.0  # Seconds. A file changed more lately could change again under the same times.


class File(NamedTuple):
    tile: str
    checksum: str
    height: int
    width: int
    look: str  # These two are as in `images.Facts`.
    peak: int
    problem: str = ""


def survey(source: Source, entries: list[Entry], memory: Path | None, skip: bool) -> list[File]:
    """One `File` an entry, reading only those whose stamp is not in the file `memory`."""
    try:
        known = read_json(memory) if memory else {}
    except (FileNotFoundError, InputError):
        known = {}
    files = {
        name: File(name, *known[name][1:])
        for name, stamp, _ in entries
        if name in known and known[name][0] == stamp
    }
    settled = time.time() - SETTLED
    if unread := [entry.name for entry in entries if entry.name not in files]:
        files |= _read_headers(source, unread, skip)
        remembered = {
            name: [stamp, *files[name][1:-1]]
            for name, stamp, changed in entries
            if changed < settled and not files[name].problem
        }
        if memory and remembered != known:
            write_json(memory, remembered, indent=None)
    return [files[entry.name] for entry in entries]


def _read_headers(source: Source, names: list[str], skip: bool) -> dict[str, File]:
    # These are slow to import, and most scans read nothing.
    from histocaps.pipeline.process import dedicate_to_tiles
    from histocaps.pipeline.sources.images import examine

    dedicate_to_tiles()
    files = {}
    with progress("scan", len(names)) as bar:
        for name in names:
            try:
                content = read(source, name)
                files[name] = File(name, checksum(content), *examine(content))
            except TileError as error:
                if isinstance(error, TooLargeError) and not skip:
                    raise InputError(
                        f"this file is too large to be a tile:{listing([f'{name}: {error}'])}\n"
                        "Slides need a folder of their own, unpacked. Cut a plain image into tiles "
                        "first. data.on_error=skip leaves such files out."
                    ) from error
                files[name] = File(name, "", 0, 0, "picture", 0, str(error))
            bar.update()
    return files
