"""What the words in the name of a file, a folder or a column mean."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

Folders = tuple[str, ...]

PATIENT_WORDS = "patient|participant|subject|subj|donor|person|case|pid|pat|pt"
SLIDE_WORDS = "slide|wsi|svs|biopsy|specimen|sample|block|section|core"
BARCODE = re.compile(r"TCGA[-_.][A-Z\d]{2}[-_.][A-Z\d]{4}(?![A-Z\d])", re.IGNORECASE)
MAGNIFICATION = re.compile(
    r"(?:mag\w*?[ _-]?)?(?:\d+(?:\.\d+)?[ _]?x|x[ _]?\d+)|(?:mag|zoom|level|mpp)[a-z]*[ _-]?[\d.]+",
    re.IGNORECASE,
)
# In order: `external validation` is a test set, and `train and validation` is for training.
SUBSET_WORDS = {
    "test": re.compile(r"test(?:ing|set|[a-d])?|holdout|heldout|external"),
    "train": re.compile(r"train(?:ing|set|val)?"),
    "val": re.compile(r"val(?:id|idation|set)?|dev"),
}
CLASS_WORDS = {"class", "label", "grade", "type", "stage", "gleason", "score", "cluster", "isup"}
SEVERAL, MANY, VERY_MANY = 5, 8, 30


class Grouping(NamedTuple):
    """One piece of evidence on which tiles share a patient or slide."""

    source: str  # Such as "the table's slide column".
    names: Mapping[str, str]  # By tile. A tile may be missing.
    off: Mapping[str, object]  # The parameters that turn it off.


def folders_of(tile: str) -> Folders:
    return tuple(tile.split("/")[:-1])


def stem_of(tile: str) -> str:
    return tile.rpartition("/")[2].rpartition(".")[0]


def words(name: str) -> list[str]:
    """Runs of letters and runs of digits, in lower case. A capital starts a word in camelCase."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def subset_of(name: str) -> str:
    """train, val or test if the name says so, or else an empty string."""
    found = words(name)
    return next(
        (each for each, word in SUBSET_WORDS.items() if any(map(word.fullmatch, found))), ""
    )


def same_identifier(name: str) -> str:
    """One spelling for `P1` and `p1`, and for `3`, `3.0`, `003` and `3E+00`, as tables mix them."""
    if re.fullmatch(r"\d(?:[.,]\d+)?[eE]\+[01]\d", name):
        name = f"{float(name.replace(',', '.')):f}"
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name)
    return number[1] if number else " ".join(name.casefold().split())


def are_numbered(names: Collection[str]) -> bool:
    """Whether the names differ in their numbers alone."""
    return len(names) > 1 and len({re.sub(r"\d+", "0", name) for name in names}) == 1


def are_identifiers(names: Collection[str]) -> bool:
    """Whether these distinct names clearly stand for patients or slides, and not for classes."""

    def mostly(pattern: str) -> bool:
        search = re.compile(pattern, re.IGNORECASE).search
        return sum(bool(search(name)) for name in names) >= 0.8 * len(names)

    if len(names) < 2 or all(CLASS_WORDS & set(words(name)) for name in names):
        return False
    if mostly(rf"(?<![a-z])(?:{PATIENT_WORDS}|{SLIDE_WORDS})[\W_]*(?:id|no)?[\W_]*[a-z]?\d"):
        return True
    if mostly(BARCODE.pattern) or (len(names) >= SEVERAL and mostly(r"\d{3}|^[\da-f-]{12,}$")):
        return True
    return are_numbered(names) and len(names) >= (VERY_MANY if mostly(r"^\d+$") else MANY)


def examples(names: Collection[str], most: int = 5) -> str:
    return ", ".join(sorted(names)[:most]) + (", ..." if len(names) > most else "")
