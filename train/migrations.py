"""Brings the `model.json` of each released format up to the current one, in memory."""

from typing import Any


def _from_format_1(card: dict[str, Any]) -> dict[str, Any]:
    """Format 2 added pretrained networks, and options that were all off until then."""
    options = {"warmup": 0.0, "balance": False, "views": 1}
    if card["recipe"]["architecture"] == "capsnet":
        options["stain"] = 0.0
    return card | {"trunk": None, "recipe": options | card["recipe"]}


def _from_format_2(card: dict[str, Any]) -> dict[str, Any]:
    """Format 3 added the check tile and the record of the run, and put the loss in the recipe."""
    # The option `average` has gone. It shaped the saved weights, and never a prediction from them.
    recipe = {key: value for key, value in card["recipe"].items() if key != "average"}
    if folds := card["loss"].get("folds"):
        recipe["folds"] = len(folds)
        for fold, values in zip((1, 2, 3), 3 * folds, strict=False):
            recipe |= zip((f"m{fold}_plus", f"m{fold}_minus", f"lambda{fold}"), values, strict=True)
    return card | {
        "recipe": recipe,
        "chosen": f"Epoch {card['epoch']} of {len(card['history'])} was kept.",
        "made_by": None,
        "patients": None,
        "pixels": {"fit": "resize", "bits": None},
        "scale": {
            "mpp": None,
            "tile_um": None,
            "native_size": card["working_size"],
            "colour_profile": "ignored",
        },
        "run": {"hardware": card["device"]},
        "files": {"weights.npz": card["weights"]},
    }


def migrate(card: dict[str, Any]) -> dict[str, Any]:
    for step in (_from_format_1, _from_format_2)[card["format_version"] - 1 :]:
        card = step(card)
    return card
