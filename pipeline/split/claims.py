"""Words what was kept apart, and what that leaves unknown."""

from collections.abc import Sequence

FIELDS = "fields of view"
SEARCHED = "copies that are turned, flipped, cropped, resized or recoloured"
SEARCHED_IN_FULL = f"{SEARCHED}, and tiles that overlap"


def meaning_of_groups(patient_sources: Sequence[str]) -> str:
    return FIELDS + "".join(f", and groups from {source}" for source in patient_sources)


def unknown(unnamed: int, total: int) -> str:
    """`unnamed` of the `total` tiles have no known patient or slide."""
    if unnamed == total:
        return "Patients and slides are not known, so one may be on both sides."
    if unnamed:
        return f"{unnamed} tiles have no known patient or slide, which may be on both sides."
    return "If these groups are slides, two of one patient may be on both sides."
