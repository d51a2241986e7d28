"""List the source with checksums, label it, and choose the working size.

This runs on every `dvc repro`, so it imports nothing heavy. Its outputs hold no absolute path
or time: while they stay the same, no other stage runs.
"""

from collections import Counter, defaultdict
from pathlib import PurePosixPath

from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing, printable
from histocaps.pipeline.files import fingerprint, write_json
from histocaps.pipeline.labels.reading import Label, label_tiles, patients_by_pattern
from histocaps.pipeline.params import Data, Naming
from histocaps.pipeline.sources.containers import list_tiles
from histocaps.pipeline.sources.locate import DEMO, locate
from histocaps.pipeline.sources.survey import File, survey
from histocaps.pipeline.tables import write_table


def working_size(files: list[File], labels: list[Label]) -> tuple[int, int]:
    """The smallest of the classes' commonest sizes, so that resolution gives no class away."""
    classes = {each.tile: each.label for each in labels}
    sizes: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    for file in files:
        if file.tile in classes and not file.problem:
            sizes[classes[file.tile]][file.height, file.width] += 1
    if not sizes:
        reasons = (f"{file.tile}: {file.problem}" for file in files if file.problem)
        raise InputError(f"no labelled file can be read:{listing(reasons)}")
    commonest = (max(seen, key=lambda size: (seen[size], size)) for seen in sizes.values())
    return min(commonest, key=lambda size: (size[0] * size[1], size))


def run(data: Data, naming: Naming) -> None:
    source = locate(data.source)
    entries, others = list_tiles(source)
    memory = paths.resolve(paths.WORK / f"scan-{fingerprint(str(source.path))}.json")
    files = survey(source, entries, memory, skip=data.on_error == "skip")
    table = paths.resolve(data.labels) if data.labels else None
    labels, patient_sources = label_tiles([file.tile for file in files], data, table)
    if naming.group_pattern:  # Fails here rather than after the long stages.
        patients_by_pattern([each.tile for each in labels], naming.group_pattern)
    classes = Counter(each.label for each in labels)
    if len(classes) < 2:
        raise InputError(
            f"every tile has the class {labels[0].label!r}, and a classifier needs two or more. "
            "Point data.source at the folder above the class folders, or give data.labels."
        )
    height, width = (data.size, data.size) if data.size else working_size(files, labels)

    rows = ((file.tile, file.checksum, file.problem) for file in files)
    write_table(paths.FILES, ("tile", "checksum", "problem"), rows)
    write_table(paths.LABELS, Label._fields, labels)
    write_json(paths.WORKING_SIZE, [height, width], indent=None)
    write_json(paths.ORIGIN, {"synthetic": data.source == DEMO, "patients": patient_sources})

    kind = "synthetic demo tiles" if data.source == DEMO else "tiles"
    counts = listing(f"{name}: {count}" for name, count in sorted(classes.items()))
    say(f"{len(labels)} {kind} in {len(classes)} classes, at {width} x {height} px:{counts}")
    if resampled := sum(
        (file.height, file.width) != (height, width) for file in files if not file.problem
    ):
        say(f"{resampled} tiles have another size and are resampled (see data.size).")
    if others:
        kinds = sorted({PurePosixPath(name).suffix.lower() or "no extension" for name in others})
        say(f"Ignored {len(others)} other files ({printable(', '.join(kinds[:10]))}).")
