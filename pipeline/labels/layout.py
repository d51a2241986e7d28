"""What folder names say about a tile: its class, its patient, and the source's own subset."""

from collections import Counter
from collections.abc import Iterable, Mapping

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.labels.words import (
    MAGNIFICATION,
    SEVERAL,
    Folders,
    are_identifiers,
    are_numbered,
    examples,
    subset_of,
)
from histocaps.pipeline.questions import Answer, Question

LC25000_ORGANS = ("colon_image_sets", "lung_image_sets")  # Above the classes, and not patients.
MOST_COHORTS = 4

Level = dict[Folders, int]  # For each folder that has this level, its index in the path.
Classes = Iterable[tuple[Folders, str]]  # The classes that each folder holds.


def _at(folders: Folders, level: int) -> int | None:
    """The index of a user's level, which counts from 1 at the top or -1 at the bottom."""
    index = level - 1 if level > 0 else len(folders) + level
    return index if 0 <= index < len(folders) else None


def name_at(folders: Folders, level: int) -> str:
    index = _at(folders, level)
    return "" if index is None else folders[index]


def _names(level: Level) -> dict[Folders, str]:
    return {path: path[index] for path, index in level.items()}


def _splits_a_class(level: Level, classes: Classes) -> bool:
    """Whether a level tells more than the class does."""
    pairs = {(path[level[path]], label) for path, label in classes if path in level and label}
    return len(pairs) > len({label for _, label in pairs})


class Layout:
    """The folders of a source, and the levels in them that could be a class or a patient.

    `test_set` is a folder's name, `none` to pool all folders, or None to go by the names.
    """

    def __init__(self, folders: Iterable[Folders], test_set: str | None) -> None:
        self.sizes, self.test_set = Counter(folders), test_set
        # A folder that only wraps all the others says nothing, nor does a stray file beside it.
        top = 0
        while len({path[top] for path in self.sizes if len(path) > top}) == 1:
            top += 1
        inner = sorted(path for path in self.sizes if len(path) > top)
        split_level, self.subsets = self._find_subsets(inner, top)
        indices = {
            path: [
                index
                for index in range(top, len(path))
                if index != split_level.get(path)
                and path[index] not in LC25000_ORGANS
                and not MAGNIFICATION.fullmatch(path[index])
            ]
            for path in inner
        }
        # Such as `images` in class/images/ or in train/images/class/.
        named = [{path[index] for index in used} for path, used in indices.items() if used]
        constant = set.intersection(*named) if named else set()
        self.levels: list[Level] = []
        for path, used in indices.items():
            for name in constant if used else ():  # Once each: patient 1 may have a class 1.
                used.remove(next(index for index in used if path[index] == name))
            for depth, index in enumerate(used):
                if depth == len(self.levels):
                    self.levels.append({})
                self.levels[depth][path] = index

    def _find_subsets(self, paths: list[Folders], top: int) -> tuple[Level, dict[Folders, str]]:
        """The level of the source's own split, and each folder's subset."""
        if self.test_set not in (None, "none"):
            tests = [path for path in paths if self.test_set in path[top:]]
            if not 0 < len(tests) < len(paths):
                found = examples({path[top] for path in paths})
                raise InputError(
                    f"data.test_set is {self.test_set!r}; the folders are {found or 'all alike'}."
                )
            index = tests[0].index(str(self.test_set), top)
            level = {path: index for path in paths if len(path) > index}
            subsets = {path: subset_of(name) or "train" for path, name in _names(level).items()}
            if "train" not in (subsets := subsets | dict.fromkeys(tests, "test")).values():
                subsets = {
                    path: "train" if each == "val" else each for path, each in subsets.items()
                }
            return level, subsets
        level = {}
        for path in paths:
            # A plain `train` comes before a longer name that only has the word in it.
            named = [index for index in range(top, len(path)) if subset_of(path[index])]
            if not named:
                return {}, {}
            level[path] = min(named, key=lambda index: len(path[index]))
        subsets = {path: subset_of(name) for path, name in _names(level).items()}
        return level, {} if self.test_set else subsets

    def _user_level(self, level: Level) -> int:
        """As `data.label_level` counts it."""
        from_top = set(level.values())
        from_end = {index - len(path) for path, index in level.items()}
        return from_end.pop() if len(from_top) > 1 == len(from_end) else min(from_top) + 1

    def _cohorts(self, classes: Classes, class_level: Level | None) -> Level | None:
        """The top level, if it holds a few sets with the same classes, as two downloads do."""
        if not self.levels or self.levels[0] == class_level or self.subsets:
            return None
        level = self.levels[0]
        names = set(_names(level).values())
        if are_identifiers(names) or not _splits_a_class(level, classes):
            return None
        is_above = class_level and all(
            level[path] < index for path, index in class_level.items() if path in level
        )
        are_few = len(names) <= MOST_COHORTS and not (len(names) > 2 and are_numbered(names))
        return level if any(map(subset_of, names)) or (is_above and are_few) else None

    def _cohort_answers(self, level: Level, also: Mapping[str, object]) -> list[Answer]:
        sizes: Counter[str] = Counter()
        for path, name in _names(level).items():
            sizes[name] += self.sizes[path]
        likeliest = sorted(sizes, key=lambda name: (subset_of(name) != "test", sizes[name]))
        return [
            *(
                (
                    {**also, "data.test_set": name},
                    f"test on its {sizes[name]} tiles, and train on the rest",
                )
                for name in likeliest[:MOST_COHORTS]
            ),
            ({**also, "data.test_set": "none"}, "pool them all, and split afresh"),
        ]

    def classes(self, label_level: int | None) -> tuple[dict[Folders, str], Level]:
        """Each folder's class, which is empty where it has none, and the level that gives it."""
        if label_level is not None:
            level = {path: at for path in self.sizes if (at := _at(path, label_level)) is not None}
            return dict.fromkeys(self.sizes, "") | _names(level), level
        if not self.levels:  # One class at most: the folder that holds the tiles.
            return {path: "" if self.subsets else name_at(path, -1) for path in self.sizes}, {}
        possible = [each for each in self.levels if not are_identifiers(set(_names(each).values()))]
        if not possible:
            names = set(_names(self.levels[0]).values())
            raise Question(
                "the folders are named like patients or slides, and not like classes. Give a table "
                "in data.labels, with one row for each tile or for each folder. They are: "
                + examples(names),
                [
                    (
                        {"data.label_level": self._user_level(self.levels[0])},
                        "if they are classes after all",
                    )
                ],
            )
        first, *others = possible
        classes = _names(first).items()
        if all(
            each.keys() == first.keys()
            and not _splits_a_class(each, classes)
            and not _splits_a_class(first, _names(each).items())
            for each in others
        ):
            return dict.fromkeys(self.sizes, "") | _names(first), first
        raise Question("the folders can be read in more than one way.", self._readings(possible))

    def _readings(self, possible: list[Level]) -> list[Answer]:
        numbers = [self._user_level(each) for each in possible]
        if len({len(path) for path in possible[0]}) > 1:
            numbers = [
                number for number in numbers if all(name_at(path, number) for path in possible[0])
            ] + [-1]
        answers: list[Answer] = []
        for number in dict.fromkeys(numbers):
            classes, level = self.classes(number)
            names = set(classes.values()) - {""}
            meaning, setting = (
                f"{len(names)} classes: {examples(names)}",
                {"data.label_level": number},
            )
            if self.test_set is None and (cohorts := self._cohorts(classes.items(), level)):
                found = self._cohort_answers(cohorts, setting)
                answers[:0] = [(each, f"{meaning}; {what}") for each, what in found]
            else:
                answers.append((setting, meaning))
        return answers

    def patients(
        self, classes: Classes, class_level: Level | None, chosen: bool
    ) -> dict[Folders, str]:
        """Each folder's patient or slide, if a level holds those.

        If the user has `chosen` the class level, the level next to it needs no telling names.
        """
        cohorts = self._cohorts(classes, class_level)
        if cohorts and self.test_set is None:
            names = examples(set(_names(cohorts).values()))
            as_groups = (
                {"data.group_level": self._user_level(cohorts)},
                "they are patients or slides",
            )
            raise Question(
                f"the folders {names} hold the same classes. Which is the test set?",
                [*self._cohort_answers(cohorts, {}), as_groups],
            )
        levels = [
            each for each in self.levels if each != cohorts and _splits_a_class(each, classes)
        ]
        # One slide for each class still shows, so that it is not mistaken for a clean result.
        for level in (each for each in self.levels if each != class_level):
            if are_identifiers(set(_names(level).values())):
                return _names(level)
        if class_level:
            below = [each for each in levels if min(each.values()) > min(class_level.values())]
            levels = below or levels[::-1]
        enough = (each for each in levels if chosen or len(set(_names(each).values())) >= SEVERAL)
        return _names(next(enough, {}))
