"""Chooses a model's main result, and words it for `metrics.json` and the terminal."""

from statistics import fmean
from typing import Any

from histocaps.train.evaluation.comparison import groups_text

Details = dict[str, Any]

FEWEST_GROUPS, FEWEST_IN_CLASS = 10, 3
METRICS = ("balanced_accuracy", "f1", "auc", "log_loss")


def too_small(test: Details, is_cohort: bool) -> str:
    """Why the test set is too small, or an empty string."""
    scarce = [name for name, each in test["by_class"].items() if each["groups"] < FEWEST_IN_CLASS]
    if is_cohort:  # Another cohort need not have every class.
        scarce = [name for name in scarce if test["by_class"][name]["groups"]]
    if test["groups"] < FEWEST_GROUPS:
        why = f"it has {groups_text(test['groups'])}"
    elif scarce:
        why = f"it has under {FEWEST_IN_CLASS} groups of {', '.join(scarce[:5])}"
    else:
        return ""
    return f"The test set is too small to judge a model: {why}."


def advice_if_too_small(is_cohort: bool, is_validated: bool) -> str:
    if is_cohort:
        return "Add patients, or pool the cohorts and use cross-validation, with split.test=0."
    if is_validated:
        return "Go by the cross-validation."
    return "Use cross-validation over every tile, with split.test=0."


def _figures(scored: Details) -> Details:
    low, high = scored["intervals"]["accuracy"]
    figures = {
        "accuracy": scored["overall"]["accuracy"],
        "accuracy_low": low,
        "accuracy_high": high,
    }
    figures |= {name: scored["overall"][name] for name in METRICS}
    if scored["patients"]:
        figures["patient_accuracy"] = scored["patients"]["overall"]["accuracy"]
    return {name: value for name, value in figures.items() if value is not None}


def metrics(details: Details) -> Details:
    data, found = details["data"], {}
    if "val" in details:
        found["val"] = {name: details["val"]["overall"][name] for name in ("accuracy", "log_loss")}
    found |= {name: _figures(details[name]) for name in ("cv", "test", "unseen") if name in details}
    if "test" in details:
        found["test"] |= {
            name: data[name] for name in ("leak", "shared_patients") if data.get(name) is not None
        }
        if details["too_small"]:
            found["test"]["too_small"] = details["too_small"]
        if drops := [each["drop"] for each in details["shifts"].values()]:
            found["test"] |= {"shift_drop_mean": fmean(drops), "shift_drop_worst": max(drops)}
    found["data"] = {
        "headline": details["headline"],
        "fingerprint": data["fingerprint"],
        "kept_apart": data["kept_apart"],
        "searched": data["searched"],
        "cautions": " ".join([data["unknown"], *data["cautions"]]),
        "tiles": "synthetic" if data["synthetic"] else "own",
    }
    return found | {"run": details["model"]["run"]}


def accuracy_text(scored: Details) -> str:
    low, high = scored["intervals"]["accuracy"]
    return f"{scored['overall']['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})"


def summary(details: Details) -> str:
    """The headline first, and then whatever qualifies it."""
    data, lines = details["data"], []
    kinds = {
        "test": "test accuracy",
        "cv": "cross-validated accuracy",
        "unseen": "accuracy without the tiles that it may have seen",
    }
    for name in sorted(
        kinds.keys() & details.keys(), key=lambda each: (each != details["headline"], each)
    ):
        tiles = f"{details[name]['tiles']}{' synthetic' * data['synthetic']} tiles"
        groups = groups_text(details[name]["groups"])
        lines.append(f"{kinds[name]} {accuracy_text(details[name])} on {tiles} in {groups}.")
    lines += [details["too_small"], f"Kept apart: {data['kept_apart']}.", *data["cautions"]]
    if shifts := details["shifts"]:
        worst = max(shifts, key=lambda shift: shifts[shift]["drop"])
        lines.append(
            f"The worst stain shift ({worst}) costs {100 * shifts[worst]['drop']:.1f} points."
        )
    return "\n  ".join(filter(None, lines))
