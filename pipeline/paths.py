"""Where the stages write, relative to the workspace."""

import os
from pathlib import Path

DATA = Path("data")
FILES = DATA / "files.csv"
PIXELS = DATA / "pixels.json"
READING = DATA / "reading.json"
SCALE = DATA / "scale.json"
SLIDES = DATA / "slides"
SLIDE_INDEX = SLIDES / "index.json"
STAMPS = DATA / "stamps"
LABELS = DATA / "labels.csv"
ORIGIN = DATA / "origin.json"
TILES = DATA / "tiles.csv"
SKIPPED = DATA / "skipped.csv"
COPIES = DATA / "copies.csv"
SIGNATURES = DATA / "signatures.npy"
SPLIT = DATA / "split.csv"
SPLIT_SUMMARY = DATA / "split.json"
PATIENTS = DATA / "patients.csv"
STORES = DATA / "stores"
CHECKS = DATA / "checks"
SHIFTED = DATA / "shifted"
RESTAINED = DATA / "restained"
INPUTS = DATA / "inputs"
TEMPERATURES = DATA / "temperatures"
MODELS = DATA / "models"
REPORTS = DATA / "reports"
REPORT = DATA / "report"
WORK = DATA / ".work"
ROWS = WORK / "rows"


def store_path(name: str, folder: Path = STORES) -> Path:
    return folder / f"{name}.zarr"


def resolve(path: str | Path) -> Path:
    """`path` as seen from the user's own workspace, also in an experiment's temporary copy."""
    return Path(os.environ.get("DVC_ROOT", "."), os.path.expanduser(path)).absolute()
