"""`dvc.yaml` must list the code that each stage imports, or a stale result would pass for new."""

import re

import pytest
from ruamel.yaml import YAML

from tests.support import ROOT

STAGES = YAML().load(ROOT / "dvc.yaml")["stages"]
# These move bytes, check settings or talk to the user, and cannot change a value.
PLUMBING = {
    f"pipeline/{name}.py"
    for name in (
        *("console", "errors", "files", "params", "paths", "tables", "workers"),
        *("inputs/locate", "inputs/reread", "inputs/source", "inputs/weights"),
    )
}
# Imported, but for a part that has no effect on this stage's result.
UNUSED = {
    "group": {"pipeline/stores.py"},
    "split": {"pipeline/inputs/label_table.py", "pipeline/inputs/layout.py"},
    "train": {"pipeline/stores.py", "train/models/__init__.py"},
    "evaluate": {
        *("pipeline/splitting.py", "pipeline/stores.py", "train/augment.py"),
        *("train/engine/backend.py", "train/familiarity.py", "train/models/__init__.py"),
    },
}
# Evaluation transforms shifted tiles, but an edit that changes a value changes the stores too.
BEHIND_STORES = ("pipeline/stages/raw.py", "pipeline/copies/__init__.py")


def imported(file, found):
    if file not in found | PLUMBING:
        found.add(file)
        pattern = r"from ((?:pipeline|train)\S*) import (\w+(?:, \w+)*)?"
        for module, names in re.findall(pattern, (ROOT / file).read_text()):
            base = module.replace(".", "/")
            inner = [f"{base}/{name}.py" for name in names.split(", ")]
            candidates = [each for each in inner if (ROOT / each).exists()]
            for each in candidates or [f"{base}.py", f"{base}/__init__.py"]:
                if (ROOT / each).exists():
                    imported(each, found)
    return found


@pytest.mark.parametrize(
    "name", ["raw", "enhance", "features", "group", "split", "train", "evaluate"]
)
def test_a_stage_lists_exactly_its_code(name):
    stage = STAGES[name].get("do", STAGES[name])
    package, command = stage["cmd"].split()[2:4]
    used = imported(f"{package}/stages/{command}.py", set()) - UNUSED.get(name, set())
    if name == "evaluate":
        used -= set().union(*(imported(file, set()) for file in BEHIND_STORES))
    listed = [each for each in stage["deps"] if not each.startswith("data/") and "$" not in each]
    assert not {file for file in used if not file.startswith(tuple(listed))}
    assert not {each for each in listed if not any(file.startswith(each) for file in used)}
