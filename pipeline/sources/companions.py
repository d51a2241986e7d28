"""Finds the image files that are no tiles: masks, thumbnails, and files that are there twice."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import cache

from histocaps.pipeline.labels.words import folders_of, stem_of, subset_of, words
from histocaps.pipeline.sources.survey import File

MASK, THUMBNAIL, DOUBLE = "a mask", "a thumbnail", "a second copy of another file"

MASK_WORDS = {"mask", "masks", "groundtruth", "overlay", "overlays"}
# These name classes and tiles too, so they count only with further evidence.
LABEL_WORDS = {"label", "labels", "labelled", "labeled", "labelmap", "gt", "truth", "seg"}
LABEL_WORDS |= {"anno", "annot", "annotation", "annotations", "segmentation", "segmentations"}
EITHER = MASK_WORDS | LABEL_WORDS
IMAGE_WORDS = {"image", "images", "img", "imgs", "tile", "tiles", "patch", "patches"}
THUMBNAIL_WORDS = {"thumb", "thumbs", "thumbnail", "thumbnails", "preview", "previews", "overview"}
JOINING_WORDS = {"with", "without", "and", "no"}  # As in `tiles_with_masks`.
ANY_WORD = re.compile("|".join(EITHER | THUMBNAIL_WORDS), re.IGNORECASE)
COPY_MARK = re.compile(r"( \(\d+\)| - copy| copy( \d+)?)+$", re.IGNORECASE)
MIRRORED = 0.9
SAMPLED_PAIRS = 8


def excluded(names: Iterable[str], glob: str) -> list[str]:
    """The files that a glob matches, in any case: by their path, their name, or a folder."""
    pattern = translate(glob.replace("\\", "/").replace("**/", "*").removeprefix("./").strip("/"))
    ends_at_folder = re.compile(r"(?:.*/)?" + re.sub(r"\\[Zz]$", "(?:/|$)", pattern), re.IGNORECASE)
    return list(filter(ends_at_folder.match, names))


def _telling_words(names: list[str]) -> Callable[[str], tuple[set[str], set[str]]]:
    """A function from a file to the words, of its folders and of its name, that not all share."""

    @cache
    def of_folders(folders: tuple[str, ...]) -> set[str]:
        each = (set(words(folder)) for folder in folders if folder not in wrappers)
        return set().union(*(found for found in each if not found & JOINING_WORDS))

    wrappers = set.intersection(*map(set, set(map(folders_of, names))))
    common = set(words(stem_of(names[0])))
    for name in names:
        if not (common := common & set(words(stem_of(name)))):
            break
    return lambda name: (of_folders(folders_of(name)), set(words(stem_of(name))) - common)


def _identifying_words(name: str) -> tuple[str, ...]:
    """Those that a tile and its mask have in common."""
    return tuple(
        each for each in words(stem_of(name)) if each not in EITHER and each not in IMAGE_WORDS
    )


def by_name(names: list[str]) -> dict[str, str]:
    """The masks and thumbnails whose names leave no doubt. They need not be read."""
    suspects = list(filter(ANY_WORD.search, names))
    if not suspects:
        return {}
    telling, found = _telling_words(names), {}
    plain = [name for name in names if not set.union(*telling(name)) & EITHER]
    partners = {(folders_of(name), _identifying_words(name)) for name in plain}
    in_images = {_identifying_words(name) for name in plain if telling(name)[0] & IMAGE_WORDS}
    for name in suspects:
        (folders, own), rest = telling(name), _identifying_words(name)
        is_beside = own & EITHER and (folders_of(name), rest) in partners
        if folders & MASK_WORDS or is_beside or (folders & EITHER and rest in in_images):
            found[name] = MASK
        elif (folders | own) & THUMBNAIL_WORDS:
            found[name] = THUMBNAIL
    return found if len(found) < len(names) else {}


def masks_by_look(files: list[File]) -> dict[str, str]:
    """Flat images that are named like masks, or that lie beside pictures of the same names."""
    plain = [file for file in files if file.look != "picture"]
    if not plain or len(plain) == len(files):
        return {}
    pictures = [file.tile for file in files if file.look == "picture"]
    beside = {(folders_of(name), stem_of(name)) for name in pictures}
    stems, mixed = {stem for _, stem in beside}, set().union(*(each for each, _ in beside))
    telling = _telling_words([file.tile for file in files])
    kinds: dict[object, list[File]] = defaultdict(list)  # Files that are masks for one reason.
    for file in plain:
        folders, stem = folders_of(file.tile), stem_of(file.tile)
        if set.union(*telling(file.tile)) & EITHER:
            kinds["named"].append(file)
        for partner in (stem, re.sub(r"[\W_]+[^\W\d_]+$", "", stem)):
            if (folders, partner) in beside:
                kinds[file.tile.rpartition("/")[2].removeprefix(partner)].append(file)
        for folder in set(folders) - mixed:
            kinds["folder", folder].append(file)
    return {
        file.tile: MASK
        for kind, members in kinds.items()
        # Blank files alone could be glass.
        if any(each.look == "flat" for each in members)
        and (
            not isinstance(kind, tuple)
            or sum(stem_of(each.tile) in stems for each in members) >= MIRRORED * len(members)
        )
        for file in members
    }


def _doubled_folders(files: list[File], has_table: bool) -> Iterator[str]:
    """The files of folders whose every file lies elsewhere too, with the same name and bytes."""
    keys = {file.tile: (file.tile.rpartition("/")[2], file.checksum) for file in files}
    places: dict[object, set[str]] = defaultdict(set)
    for name, key in keys.items():
        places[key].add(name)
    if len(places) == len(keys):
        return
    inside: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for name in keys:
        for depth in range(1, len(folders := folders_of(name)) + 1):
            inside[folders[:depth]].add(name)
    gone: set[str] = set()
    deepest = {folder: max(name.count("/") for name in names) for folder, names in inside.items()}
    for folder in sorted(inside, key=lambda each: (deepest[each], -len(each), each), reverse=True):
        # A doubled class or subset is a fault in the data, which the split reports.
        could_be_class = deepest[folder] == len(folder) and not has_table
        if could_be_class or any(map(subset_of, folder[-1:])):
            continue
        if all(places[keys[name]] - inside[folder] - gone for name in inside[folder]):
            gone |= inside[folder]
    yield from gone


def doubles(
    files: list[File], has_table: bool, alike: Callable[[str, str], bool]
) -> dict[str, str]:
    """Doubled folders, `x (1).png` beside `x.png`, and tiles that were saved in two formats.

    `alike` says whether two files show the same picture.
    """
    files = [file for file in files if not file.problem]
    found = set(_doubled_folders(files, has_table))
    namesakes: dict[str, list[File]] = defaultdict(list)
    for file in files:
        if file.tile not in found:
            namesakes[COPY_MARK.sub("", file.tile.rpartition(".")[0])].append(file)
    formats: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for members in (each for each in namesakes.values() if len(each) > 1):
        # The first is kept: one with no mark of a copy, and a lossless one if there is a choice.
        first, *others = sorted(
            members, key=lambda each: (len(stem_of(each.tile)), _is_jpeg(each.tile))
        )
        for other in others:
            if other.checksum == first.checksum and first.look == "picture":
                found.add(other.tile)
            elif stem_of(other.tile) == stem_of(first.tile):
                pair = first.tile, other.tile
                formats[tuple(each.rpartition(".")[2] for each in pair)].append(pair)
    for pairs in formats.values():
        if all(alike(*pair) for pair in pairs[:: max(1, len(pairs) // SAMPLED_PAIRS)]):
            found.update(other for _, other in pairs)
    return dict.fromkeys(sorted(found), DOUBLE)


def _is_jpeg(name: str) -> bool:
    return name.rpartition(".")[2].lower().startswith("j")
