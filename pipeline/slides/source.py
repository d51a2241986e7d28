"""A folder of slides as a source: the labelled tiles that it gives, and an account of the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from histocaps.pipeline import paths
from histocaps.pipeline.console import progress
from histocaps.pipeline.errors import InputError, listing
from histocaps.pipeline.labels.reading import Label, Reading, check_spelling, label_tiles
from histocaps.pipeline.labels.words import Grouping
from histocaps.pipeline.params import Cutting, Labelling
from histocaps.pipeline.questions import Question
from histocaps.pipeline.slides.cutter import Cutter
from histocaps.pipeline.slides.files import require_extra
from histocaps.pipeline.slides.scale import scale_fault, true_scales
from histocaps.pipeline.slides.survey import Surveyed, Surveyor
from histocaps.pipeline.slides.tiles import Listed
from histocaps.pipeline.sources.containers import Entry, TileError
from histocaps.pipeline.sources.survey import File

ANNOTATION_SUFFIXES = (".geojson", ".json", ".xml")
ALIKE = 1.1  # Scales within this ratio are one magnification.


class SlideSource(NamedTuple):
    files: list[File]  # The tiles for the stores.
    reading: Reading
    slides: dict[str, Listed]
    pictures: dict[str, bytes]  # By the names in `slides`.
    left_out: dict[str, str]  # Slides, and why.
    annotations: list[str]
    mpp: float


def _annotation_files(slides: list[str], others: list[str]) -> dict[str, str]:
    """Each slide's: the file with its name that is beside it, or else the only one elsewhere."""
    by_name = defaultdict(list)
    found: dict[str, str] = {}
    for other in map(PurePosixPath, others):
        if other.suffix.lower() in ANNOTATION_SUFFIXES:
            by_name[other.stem.casefold()].append(other)
    stems = Counter(PurePosixPath(slide).stem.casefold() for slide in slides)
    for slide in map(PurePosixPath, slides):
        # QuPath calls an image in a project `slide.svs`, and one of an OME-TIFF `slide`.
        names = {
            each.casefold() for each in (slide.name, slide.stem, slide.stem.removesuffix(".ome"))
        }
        named = sorted(each for name in names for each in by_name[name])
        beside = [each for each in named if each.parent == slide.parent]
        if len(named := beside or named * (stems[slide.stem.casefold()] == 1)) > 1:
            raise InputError(
                f"{slide} has several files of annotations. Leave one, or name the others in "
                f"data.exclude:{listing(map(str, named))}"
            )
        found |= {str(slide): str(each) for each in named}
    return found


def _survey(surveyor: Surveyor, entries: list[Entry], bad: dict[str, str]) -> Iterator[Surveyed]:
    series: set[str] = set()
    with progress("scan", len(entries), unit="slide") as bar:
        for entry in entries:
            try:
                slide = surveyor.survey(entry)
                if not slide.facts.series or slide.facts.series not in series:
                    series.add(slide.facts.series)
                    yield slide
            except TileError as error:
                bad[entry.name] = str(error)
            bar.update()


def _refuse(bad: dict[str, str], settings: Labelling) -> None:
    if bad and settings.on_error == "fail":
        reasons = listing(f"{name}: {why}" for name, why in bad.items())
        raise Question(
            f"these slides cannot be used:{reasons}",
            [({"data.on_error": "skip"}, "leave them out")],
        )


def _scales(slides: list[Surveyed], cutting: Cutting) -> tuple[list[float], float]:
    """Each slide's microns per pixel, and those of the tiles."""
    scales = true_scales((each.facts.mpp for each in slides), cutting.slide_mpp)
    lacking = [each for each, scale in zip(slides, scales, strict=True) if not scale]
    if lacking:
        reasons = listing(f"{each.entry.name}: {scale_fault(each.facts.mpp)}" for each in lacking)
        raise Question(
            f"the scale of these slides is not known, and is never guessed:{reasons}",
            [
                ({"data.slide_mpp": mpp}, f"they were scanned at {power}x")
                for mpp, power in ((0.25, 40), (0.5, 20))
            ],
        )
    known = [float(f"{each:.4g}") for each in scales if each]
    if not cutting.mpp and max(known) > ALIKE * min(known):
        counts = listing(f"{count} at {mpp}" for mpp, count in Counter(known).most_common())
        raise Question(
            f"the slides have different microns per pixel:{counts}",
            [({"data.mpp": max(known)}, "cut them all at the coarsest")],
        )
    return known, cutting.mpp or max(known)


def _label_slides(
    names: list[str],
    left_out: list[str],
    annotations: dict[str, str],
    settings: Labelling,
    pattern: str | None,
) -> Reading:
    """One label for each slide. With annotations, that says only whose slide it is."""
    if annotations and settings.labels and settings.annotations is None:
        raise Question(
            f"there is a table, and {len(annotations)} slides have annotations. Which "
            "gives the classes?",
            [
                ({"data.annotations": True}, "the annotations; the table gives patients"),
                ({"data.annotations": False}, "the table, with one class for each slide"),
            ],
        )
    table = paths.resolve(settings.labels) if settings.labels else None
    return label_tiles(
        names, left_out, settings, pattern, table, "annotated" if annotations else "slides"
    )


def read_slides(
    surveyor: Surveyor,
    entries: list[Entry],
    others: list[str],
    left_out: list[str],
    settings: Labelling,
    cutting: Cutting,
    pattern: str | None,
    shape: tuple[int, int],
) -> SlideSource:
    """Cut the slides among `entries` into tiles of `shape`. `others` may hold their annotations."""
    require_extra()
    bad: dict[str, str] = {}
    slides = list(_survey(surveyor, entries, bad))
    _refuse(bad, settings)
    names = [each.entry.name for each in slides]
    annotations = {} if settings.annotations is False else _annotation_files(names, others)
    if not slides or (settings.annotations and not annotations):
        raise InputError(
            "no slide can be read."
            if not slides
            else "data.annotations is true, but no slide has any."
        )
    bare = {
        name: "it has no annotations" for name in names if annotations and name not in annotations
    }
    names = [name for name in names if name not in bare]
    reading = _label_slides(names, [*left_out, *bad, *bare], annotations, settings, pattern)
    by_slide = {each.tile: each for each in reading.labels}
    slides = [each for each in slides if each.entry.name in by_slide]
    scales, mpp = _scales(slides, cutting)

    cutter, cuts = Cutter(surveyor, mpp, shape, cutting.tiles_per_slide), {}
    with progress("tissue", len(slides), unit="slide") as bar:
        for slide, scale in zip(slides, scales, strict=True):
            name = slide.entry.name
            try:
                cuts[name] = cutter.cut(slide, scale, by_slide[name], annotations.get(name))
            except TileError as error:
                bad[name] = str(error)
            bar.update()
    labels = [label for each in cuts.values() for label in each.labels]
    _refuse(bad, settings)
    if not labels:
        raise InputError("no tissue tile has a label. Over half of a tile must lie in one class.")
    check_spelling({each.label for each in labels})
    return SlideSource(
        [file for each in cuts.values() for file in each.files],
        _by_tile(reading, labels),
        {name: each.listed for name, each in cuts.items()},
        {each.listed["picture"]: each.picture for each in cuts.values()},
        bad | bare | reading.unlabelled,
        list(annotations.values()),
        mpp,
    )


def _by_tile(reading: Reading, labels: list[Label]) -> Reading:
    """The reading of the slides as one of their tiles, whose `patient` is their slide."""
    groupings = [
        Grouping(
            source, {each.tile: name for each in labels if (name := names.get(each.patient))}, off
        )
        for source, names, off in reading.groupings
    ]
    return Reading(labels, groupings, {}, reading.problems, reading.unused_columns)
