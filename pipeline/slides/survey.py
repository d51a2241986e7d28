"""What the scan reads from each slide, remembered while it and its annotations stay the same."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from histocaps.pipeline.files import checksum, fingerprint, replacing
from histocaps.pipeline.slides.files import state_of
from histocaps.pipeline.slides.reader import Facts, ScannedSlide
from histocaps.pipeline.slides.scale import Grid
from histocaps.pipeline.slides.tissue import find_tissue
from histocaps.pipeline.sources.containers import Entry
from histocaps.pipeline.sources.survey import SETTLED
from histocaps.pipeline.stamps import stamp

Arrays = dict[str, Any]

OUTLINE = (0, 150, 60)
PICTURE_SIDE = 640


class Surveyed(NamedTuple):
    entry: Entry
    facts: Facts
    checksum: str


class Surveyor:
    """Reads the slides of `folder`. `memory` is a folder for what it has found, or None."""

    def __init__(self, folder: Path, memory: Path | None) -> None:
        self.folder, self.memory, self.code = folder, memory, fingerprint(stamp(__name__))
        self.used: set[Path] = set()

    def _remembered(self, entry: Entry, what: object, find: Callable[[], Arrays]) -> Arrays:
        if not self.memory:
            return find()
        self.used.add(path := self.memory / f"{state_of(entry)}-{fingerprint(self.code, what)}.npz")
        with (
            suppress(Exception),
            np.load(path) as saved,
        ):  # If it is missing or damaged, look again.
            return dict(saved)
        is_settled, found = entry.changed < time.time() - SETTLED, find()
        if is_settled:
            with replacing(path) as partial:
                np.savez_compressed(partial, **found)
        return found

    def forget_the_rest(self) -> None:
        for path in set(self.memory.glob("*") if self.memory else ()) - self.used:
            path.unlink()

    def survey(self, entry: Entry) -> Surveyed:
        """Raises `TileError` if the slide cannot be read."""

        def find() -> Arrays:
            facts = ScannedSlide(self.folder / entry.name).facts
            with (self.folder / entry.name).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            # The mark also covers the other files of a format that has several.
            return facts._replace(mpp=facts.mpp or 0)._asdict() | {
                "checksum": fingerprint(digest, facts.mark)
            }

        found = {
            name: np.asarray(each).tolist()
            for name, each in self._remembered(entry, "facts", find).items()
        }
        key = found.pop("checksum")
        return Surveyed(entry, Facts(**found)._replace(mpp=found["mpp"] or None), key)

    def tissue(self, slide: Surveyed, grid: Grid) -> tuple[NDArray[np.bool_], bytes]:
        """Which tiles are tissue, and a JPEG of the slide with the mask's outline."""

        def find() -> Arrays:
            import cv2

            tiles, picture, mask = find_tissue(ScannedSlide(self.folder / slide.entry.name), grid)
            scale = PICTURE_SIDE / max(mask.shape)
            size = [max(1, round(scale * each)) for each in mask.shape[::-1]]
            small, inside = (
                cv2.resize(each, size, interpolation=cv2.INTER_AREA)
                for each in (picture, mask.astype(np.uint8))
            )
            small[inside > cv2.erode(inside, np.ones((3, 3), np.uint8))] = OUTLINE
            return {
                "tiles": tiles,
                "picture": cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[
                    1
                ],
            }

        found = self._remembered(slide.entry, grid, find)
        return found["tiles"], found["picture"].tobytes()

    def annotated(
        self, slide: Surveyed, file: str, grid: Grid, tissue: NDArray[np.bool_]
    ) -> tuple[list[str], NDArray[np.intp]]:
        """As `label_grid` gives them, from the annotations in `file`."""

        def find() -> Arrays:
            from histocaps.pipeline.slides.annotations import label_grid, read_regions

            classes, labels = label_grid(
                read_regions(self.folder / file, slide.facts), grid, tissue
            )
            return {"classes": np.array(classes, str), "labels": labels}

        found = self._remembered(
            slide.entry, (grid, checksum((self.folder / file).read_bytes())), find
        )
        return found["classes"].tolist(), found["labels"]
