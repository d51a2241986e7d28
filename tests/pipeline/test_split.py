import json
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.split.assignment import stratified_group_split
from histocaps.pipeline.split.groups import join
from histocaps.pipeline.stages.split import lasting_names
from tests.support import noise, put, rows, run, set_params, stages, tissue, write_tiles

SHARES = {"train": 0.7, "val": 0.1, "test": 0.2}


def kept_whole(groups, subsets):
    return len(set(zip(groups, subsets, strict=True))) == len(set(groups))


@given(st.integers(0, 999), st.integers(3, 150), st.booleans())
def test_groups_stay_whole_and_classes_keep_their_shares(seed, count, spanning):
    random = np.random.default_rng(seed)
    tiles = [
        (group if spanning else group * 3 + label, "abc"[label])
        for label in range(3)
        for group in range(count)
        for _ in range(random.integers(1, 9))
    ]
    groups, labels = zip(*tiles, strict=True)
    subsets = stratified_group_split(groups, labels, SHARES, seed)
    assert kept_whole(groups, subsets)
    cells = Counter(zip(labels, subsets, strict=True))
    assert len(cells) == 9
    for (label, subset), size in cells.items():
        assert abs(size - SHARES[subset] * labels.count(label)) <= 16 + 0.03 * labels.count(label)
    backwards = stratified_group_split(groups[::-1], labels[::-1], SHARES, seed)
    assert backwards[::-1] == subsets


def test_the_seed_changes_the_split():
    splits = {
        tuple(stratified_group_split(range(40), "ab" * 20, SHARES, seed)) for seed in range(5)
    }
    assert len(splits) == 5


def test_too_few_groups_names_the_class():
    with pytest.raises(InputError, match=r"(?s)too few groups.*rare: 1"):
        stratified_group_split([0, 1, 2, 4, 4, 4], ["a"] * 3 + ["rare"] * 3, SHARES, 0)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=15))
def test_join_is_the_transitive_closure(pairs):
    linked = np.array([[a == c or b == d for a, b in pairs] for c, d in pairs])
    joined = np.array(join(*zip(*pairs, strict=True)))
    assert (np.linalg.matrix_power(linked, len(pairs)) == (joined[:, None] == joined)).all()


def split(workspace, changes=None):
    set_params(workspace, changes or {})
    output = stages(workspace, "scan", "raw", "group", "split")
    summary = json.loads((workspace / "data/split.json").read_text())
    return (
        {row["tile"]: row["subset"] for row in rows(workspace / "data/split.csv")},
        summary,
        output,
    )


def test_copies_stay_together_unless_the_split_is_by_tile(built):
    subsets, summary, output = split(built)
    assert "0.0%" not in output
    assert "Searched for" in output
    assert "Patients and slides are not known" in output
    assert kept_whole([tile[:-6] for tile in subsets], subsets.values())
    assert (summary["kept_apart"], summary["leak"]) == ("fields of view", 0)

    subsets, by_tile, _ = split(built, {"split.by": "tile"})
    seen = {tile[:-6] for tile, subset in subsets.items() if subset != "test"}
    leaked = [tile[:-6] in seen for tile, subset in subsets.items() if subset == "test"]
    assert by_tile["leak"] == np.mean(leaked) > 0
    assert by_tile["kept_apart"] == "tiles"
    assert by_tile["fingerprint"] != summary["fingerprint"]


@pytest.mark.parametrize(
    "changes",
    [
        {"data.label_level": 2},
        {"data.label_level": 2, "data.group_level": "none", "split.group_pattern": "^p(.)"},
    ],
)
def test_patients_who_span_classes_stay_whole(workspace, changes):
    write_tiles(workspace / "tiles", name="p{field}/{kind}/{copy}.png")
    subsets, summary, _ = split(workspace, changes)
    assert kept_whole([tile[:2] for tile in subsets], subsets.values())
    assert summary["kept_apart"].startswith("fields of view, and groups from")


def test_a_given_test_set_is_kept_and_its_copies_are_not_trained_on(workspace):
    write_tiles(workspace / "tiles/train", range(6))
    write_tiles(workspace / "tiles/test", range(6, 8))
    subsets, _, _ = split(workspace)
    places = defaultdict(set)
    for tile, subset in subsets.items():
        places[tile.partition("/")[0]].add(subset)
    assert places == {"train": {"train", "val"}, "test": {"test"}}

    put(workspace / "tiles/test/airy/again.png", tissue("airy", 0)[::-1])
    subsets, summary, output = split(workspace)
    assert "1 groups cross the source's own split" in output
    assert [tile for tile, each in subsets.items() if each == "test"] == [
        tile for tile in subsets if tile.startswith("test/")
    ]
    assert summary["withheld"] == ["train/airy/secret0_0.png", "train/airy/secret0_1.png"]
    assert not subsets.keys() & summary["withheld"]
    assert summary["leak"] == 0

    subsets, summary, _ = split(workspace, {"split.by": "folder"})
    assert subsets["test/airy/again.png"] == "test"
    assert summary["leak"] == pytest.approx(1 / 13)


def test_by_folder_needs_such_folders(built):
    set_params(built, {"split.by": "folder"})
    assert "train, val or test folders" in run(built, "pipeline", "split", fails=True)


def test_copies_with_different_labels_are_reported(built):
    put(built / "tiles/crowded/stray.png", tissue("airy", 2)[:, ::-1])
    _, summary, output = split(built)
    assert summary["conflicts"] == [
        [["airy/secret2_0.png", "airy"], ["crowded/stray.png", "crowded"]]
    ]
    assert "different labels" in output


def test_a_given_split_that_leaks_throughout_is_made_afresh_and_says_so(workspace):
    write_tiles(workspace / "tiles", name="{copy}/{kind}/{field}.png")
    (workspace / "tiles/0").rename(workspace / "tiles/train")
    (workspace / "tiles/1").rename(workspace / "tiles/test")
    _, summary, output = split(workspace)
    assert "some of its test tiles are trained on" in output
    assert (summary["leak"], summary["withheld"]) == (0, [])


def test_a_class_on_two_slides_is_missing_from_val_and_the_result_says_so(workspace):
    slides = {"common": range(10), "other": range(1, 10, 2), "rare": (2, 7)}
    for kind, numbers in slides.items():
        for slide, x in np.ndindex(10, 3):
            if slide in numbers:
                seed = [len(kind), slide, x]
                put(
                    workspace
                    / f"tiles/{kind}/{len(kind)}{slide}{x}F_Lab-HE-{slide:02}_Row_1_Col_{x}.png",
                    noise(seed),
                )
    subsets, summary, output = split(workspace)
    assert kept_whole([tile.split("_")[1] for tile in subsets], subsets.values())
    assert {each for tile, each in subsets.items() if tile.startswith("rare")} == {"train", "test"}
    assert "Val has no tile of rare" in output
    assert "Val has no tile of rare" in summary["cautions"][-1]


def test_a_split_that_misses_its_shares_says_so(workspace):
    for number in range(40):
        put(
            workspace / f"tiles/{number % 2}/patient{min(number // 2, 2)}_{number}.png",
            noise(number),
        )
    assert "Test has 5% of the tiles, and not 20%" in split(workspace)[2]


@pytest.mark.parametrize(("size", "joining"), [(1, False), (4, False), (4, True)])
def test_added_tiles_leave_the_test_set_nearly_as_it_was(size, joining):
    def test_tiles(groups, seed):
        files = [(f"{number}.png", f"{seed}-{number}") for number in range(len(groups))]
        names = lasting_names(groups, [""] * len(groups), files)
        subsets = stratified_group_split(names, [str(each % 5) for each in groups], SHARES, seed)
        return {number for number, subset in enumerate(subsets) if subset == "test"}

    groups, stayed = [number // size for number in range(1200)], []
    for seed in range(10):
        added = [7 * number % 300 if joining else 1200 + number // size for number in range(50)]
        before = test_tiles(groups, seed)
        assert 0.17 <= len(before) / 1200 <= 0.23
        stayed.append(len(before & test_tiles(groups + added, seed)) / len(before))
    assert min(stayed) >= 0.95


def test_keep_pins_an_earlier_split_and_new_tiles_follow_their_groups(built):
    before, _, _ = split(built)
    shutil.copy(built / "data/split.csv", built / "first.csv")
    write_tiles(built / "tiles", range(8), "{kind}/again{field}_{copy}.png")
    write_tiles(built / "tiles", range(8, 12))
    after, summary, _ = split(built, {"split.keep": "first.csv", "split.seed": 5})
    assert after.items() > before.items()
    assert all(after[tile.replace("secret", "again")] == before[tile] for tile in before)
    assert (len(after), summary["leak"]) == (120, 0)
    set_params(built, {"split.keep": "data/labels.csv"})
    assert "split.keep is" in run(built, "pipeline", "scan", fails=True)
