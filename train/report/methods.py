"""A methods paragraph, filled in from the run. It names classes, but no tile or patient."""

from collections import Counter
from importlib.metadata import version
from typing import Any

from histocaps import __version__

Section = dict[str, Any]

STATISTICS = (
    "The 95% intervals treat the group as the unit: they are beta intervals for weighted "
    "proportions, adapted from Fay and Feuer (1997) and Korn and Graubard (1998), with placement "
    "values for the AUC (Obuchowski, 1997). Models were compared on the same tiles, with a "
    "two-sided permutation test that swaps them within whole groups, and no correction for "
    "multiple comparisons."
)


def _data(split: Section, data: Section) -> list[str]:
    counts = {name: sum(tiles for tiles, _ in cells) for name, cells in data["counts"].items()}
    classes = ", ".join(f"{name}: {count}" for name, count in counts.items())
    height, width = data["working_size"]
    sentences = [
        f"We used {sum(counts.values())} {'synthetic demo ' * split['synthetic']}tiles in "
        f"{len(counts)} classes ({classes}), at a working size of {width} x {height} pixels"
        + (f" and {data['mpp']:.3g} microns per pixel." if data["mpp"] else "."),
        data["cutting"],
    ]
    reasons: Counter[str] = Counter(data["exclusions"])
    excluded = "; ".join(f"{why}: {count}" for why, count in sorted(reasons.items()))
    sentences.append(
        f"Excluded were {reasons.total()} files ({excluded})."
        if reasons
        else "No file was excluded."
    )
    subsets = zip(
        ("training", "validation", "testing"),
        zip(*data["counts"].values(), strict=True),
        strict=True,
    )
    sizes = {name: sum(tiles for tiles, _ in cells) for name, cells in subsets}
    shares = ", ".join(f"{size} tiles for {name}" for name, size in sizes.items() if size)
    return [
        *sentences,
        f"The pixels were searched for {split['searched']}.",
        f"This gave {data['groups']} groups ({split['groups']}).",
        split["how"],
        f"There were {shares}.",
        f"Kept apart were: {split['kept_apart']}.",
        split["unknown"],
        *split["cautions"],
    ]


def _settings(values: Section) -> str:
    return ", ".join(
        f"{key} {value}"
        for key, value in values.items()
        if key not in ("architecture", "stores", "uses")
    )


def _model(model: Section) -> list[str]:
    card, folds = model["model"], model["folds"]
    name, kind = model["name"], card["recipe"]["architecture"]
    name += f" (a {kind})" * (kind != name)
    stores = "; ".join(f"{key}: {_settings(each)}" for key, each in card["preprocessing"].items())
    sentences = [
        f"The model {name} was fitted on the "
        f"preprocessed tiles ({stores}), with {_settings(card['recipe'])}.",
        card["chosen"],
    ]
    if card["temperature"]:
        basis = "validation tiles" if "val" in model else "out-of-fold predictions"
        sentences.append(
            f"Its probabilities were calibrated by temperature scaling on the {basis}."
        )
    if folds:
        sentences += [
            f"It was evaluated by grouped {folds['folds']}-fold cross-validation over "
            f"{model['cv']['tiles']} tiles"
            + (f", repeated {folds['repeats']} times" if folds["repeats"] > 1 else "")
            + ", and the out-of-fold predictions were pooled.",
            folds["scarce_classes"],
        ]
    if model["result"]["patients"]:
        sentences.append("For patients with one label, the tiles' probabilities were averaged.")
    return [*sentences, model["why_too_small"], f"It ran on {', '.join(card['run'].values())}."]


def methods_paragraph(split: Section, models: list[Section], data: Section) -> str:
    libraries = ", ".join(
        f"{name} {version(name.lower())}" for name in ("NumPy", "SciPy", "scikit-learn")
    )
    sentences = [
        *_data(split, data),
        *(sentence for model in models for sentence in _model(model)),
        STATISTICS,
        f"The analysis used histocaps {__version__}, with {libraries}.",
    ]
    return " ".join(filter(None, sentences))
