"""What a source holds, be it tiles or slides: its files, their labels, and what was left out."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from histocaps.pipeline import paths
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.labels.account import Account, give_account
from histocaps.pipeline.labels.reading import Label, Reading, label_tiles
from histocaps.pipeline.params import Cutting, Labelling
from histocaps.pipeline.slides.files import remembered, slides_among
from histocaps.pipeline.sources.containers import Folder, Source
from histocaps.pipeline.sources.inventory import list_source, take_inventory
from histocaps.pipeline.sources.survey import File

if TYPE_CHECKING:
    from histocaps.pipeline.slides.source import SlideSource


class Contents(NamedTuple):
    files: list[File]
    reading: Reading
    left_out: dict[str, str]  # Image files that are not used, and why.
    others: list[str]  # Files that are no images, and no annotations in use.
    slides: SlideSource | None

    def cutting(self) -> str:
        """How the tiles were cut from slides, or an empty string."""
        if not self.slides:
            return ""
        listed, totals = self.slides.slides, Counter[str]()
        for each in listed.values():
            totals.update(each["counts"])
        classes = "the annotation that covers over half of them" * bool(self.slides.annotations)
        return (
            f"They were cut from the tissue of {len(listed)} slides at {self.slides.mpp:g} microns "
            "per pixel, with colour profiles ignored, and have the class of "
            f"{classes or 'their slide'}. "
            f"Tissue tiles: {', '.join(f'{n} {kind}' for kind, n in totals.items() if n)}."
        )

    def account(self) -> Account:
        account = give_account(self.reading, self.left_out, self.others)
        if not self.slides:
            return account
        scales = Counter(each["mpp"] for each in self.slides.slides.values()).most_common()
        lines = [f"{n} slides have {mpp:g} microns per pixel" for mpp, n in scales]
        return [(self.cutting(), lines), *account]


def readable_by_class(files: list[File], labels: list[Label]) -> dict[str, list[File]]:
    classes, found = {each.tile: each.label for each in labels}, defaultdict(list)
    for file in files:
        if file.tile in classes and not file.problem:
            found[classes[file.tile]].append(file)
    if not found:
        reasons = (f"{file.tile}: {file.problem}" for file in files if file.problem)
        raise InputError(f"no labelled file can be read:{listing(reasons)}")
    return found


def read_contents(
    source: Source,
    settings: Labelling,
    cutting: Cutting,
    pattern: str | None,
    shape: tuple[int, int],
    memory: Path | None,
) -> Contents:
    """Slides are cut into tiles of `shape`. `memory` names where to remember what has been read."""
    entries, left_out, others = list_source(source, settings.exclude)
    names = [entry.name for entry in entries]
    known = remembered(entries, memory)
    if isinstance(source, Folder) and (found := set(slides_among(source.path, names, known))):
        from histocaps.pipeline.slides.source import read_slides
        from histocaps.pipeline.slides.survey import Surveyor

        left_out |= {name: "a plain image among slides" for name in names if name not in found}
        entries, surveyor = (
            [each for each in entries if each.name in found],
            Surveyor(source.path, memory),
        )
        slides = read_slides(
            surveyor, entries, others, list(left_out), settings, cutting, pattern, shape
        )
        surveyor.forget_the_rest()
        others = sorted(set(others) - set(slides.annotations))
        return Contents(slides.files, slides.reading, left_out | slides.left_out, others, slides)

    table = paths.resolve(settings.labels) if settings.labels else None
    files, no_tiles = take_inventory(
        source,
        entries,
        has_table=bool(table),
        skip=settings.on_error == "skip",
        memory=memory and memory.with_suffix(".json"),
    )
    left_out |= no_tiles
    reading = label_tiles([file.tile for file in files], list(left_out), settings, pattern, table)
    files = [file for file in files if file.tile not in reading.unlabelled]
    return Contents(files, reading, left_out | reading.unlabelled, others, None)
