"""What folder names say about a tile: its class, its patient, and the source's own subset."""

import re
from collections.abc import Iterable

from histocaps.pipeline.errors import InputError, listing

Folders = tuple[str, ...]

SUBSET = re.compile(
    r"(?:(?P<train>train(?:ing)?(?:[ _-]?(?:and[ _-])?val(?:id|idation)?)?)"
    r"|(?P<val>val(?:id|idation)?)|(?P<test>test(?:ing)?))(?:[ _-]?(?:set|data|images))?",
    re.IGNORECASE,
)
LC25000_ORGANS = ("colon_image_sets", "lung_image_sets")  # Above the classes, and not patients.


def folders_of(tile: str) -> Folders:
    return tuple(tile.split("/")[:-1])


def _subset_level(folders: Folders) -> int | None:
    return next((level for level, name in enumerate(folders) if SUBSET.fullmatch(name)), None)


def _at(folders: Folders, level: int) -> int | None:
    """The index of a user's level, which counts from 1 at the top or -1 at the bottom."""
    index = level - 1 if level > 0 else len(folders) + level
    return index if 0 <= index < len(folders) else None


def name_at(folders: Folders, level: int) -> str:
    index = _at(folders, level)
    return "" if index is None else folders[index]


class Layout:
    """The folders of a source, and the levels of each that could be a class or a patient."""

    def __init__(self, folders: Iterable[Folders]) -> None:
        paths = sorted(set(folders))
        # A folder that only wraps all the others says nothing, nor does a stray file beside it.
        top = 0
        while len({path[top] for path in paths if len(path) > top}) == 1:
            top += 1
        inner = [path for path in paths if len(path) > top]
        self.wrappers = top
        self.subsets = self._find_subsets(inner)
        self.levels: dict[Folders, list[int]] = {path: [] for path in paths}
        for path in inner:
            subset = _subset_level(path[top:]) if self.subsets else None
            self.levels[path] = [
                level
                for level in range(top, len(path))
                if level - top != subset and path[level] not in LC25000_ORGANS
            ]
        for end in (0, -1):  # Such as `images` in class/images/ or in train/images/class/.
            while len({path[levels[end]] for path, levels in self.levels.items() if levels}) == 1:
                for levels in filter(None, self.levels.values()):
                    levels.pop(end)

    def _find_subsets(self, paths: list[Folders]) -> dict[Folders, str]:
        """Each folder's subset, or nothing unless all of them lie in train, val or test."""
        subsets = {}
        for path in paths:
            matches = filter(None, map(SUBSET.fullmatch, path[self.wrappers :]))
            if (match := next(matches, None)) is None:
                return {}
            subsets[path] = str(match.lastgroup)
        return subsets

    def classes(self, label_level: int | None) -> dict[Folders, str]:
        """Each folder's class; empty where it has none."""
        if label_level is not None:
            return {path: name_at(path, label_level) for path in self.levels}
        if not any(self.levels.values()):  # One class at most: the folder that holds the tiles.
            return {path: "" if self.subsets else name_at(path, -1) for path in self.levels}
        outer, inner = (
            {path: path[levels[end]] if levels else "" for path, levels in self.levels.items()}
            for end in (0, -1)
        )
        pairs = set(zip(outer.values(), inner.values(), strict=True))
        flat = max(map(len, self.levels.values())) <= 2
        if flat and len(pairs) == len(set(outer.values())) == len(set(inner.values())):
            return outer  # Both readings sort the tiles alike.
        raise InputError(
            "the folders can be read in more than one way. Set data.label_level to the class:"
            + listing(self._readings())
        )

    def _readings(self) -> list[str]:
        levels = sorted({level + 1 for levels in self.levels.values() for level in levels})
        if len({len(path) for path, used in self.levels.items() if used}) > 1:
            levels.append(-1)
        readings = []
        for level in levels:
            names = sorted({name_at(path, level) for path in self.levels} - {""})
            shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
            readings.append(f"data.label_level={level} gives {len(names)} classes: {shown}")
        return readings

    def patients(self, label_level: int) -> dict[Folders, str]:
        """The folder next to the class: the one below it, or else the one above."""
        found = {}
        for path, levels in self.levels.items():
            index = _at(path, label_level) or 0
            near = [level for level in levels if level > index]
            near += [level for level in reversed(levels) if level < index]
            found[path] = path[near[0]] if near else ""
        return found
