"""The `scan` stage: lists the source, or keeps a pulled list, and stamps every other stage."""

from typing import Any

from histocaps.params import Params
from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing, printable
from histocaps.pipeline.files import checksum, fingerprint, read_json, write_json
from histocaps.pipeline.params import Naming
from histocaps.pipeline.sources.locate import DEMO
from histocaps.stages import Stage, pipeline_stages, shifts_stage, train_stages

Stamps = dict[str, dict[str, Any]]


def _differences(old: dict[str, Any] | None, new: dict[str, Any]) -> str:
    if old is None:
        return "it has not run yet"
    edited = sorted({file for file, _ in old["code"].items() ^ new["code"].items()})
    if edited:
        return f"its code differs ({', '.join(edited[:3])})"
    if fingerprint(old["settings"]) != fingerprint(new["settings"]):
        return "its parameters differ"
    return "a table differs" if old.get("tables") != new.get("tables") else ""


def _keep_pulled_list(params: Params, stamps: Stamps) -> None:
    """Go on without the source only if no stage that reads it would run.

    DVC deletes a stage's outputs before it runs the stage, so this is the place to stop.
    """
    pulled = {path.stem: read_json(path) for path in paths.STAMPS.glob("*.json")}
    missing = f"{printable(str(paths.resolve(params.data.source)))} does not exist"
    if pulled["scan"]["settings"][0]["source"] != params.data.source:
        raise InputError(f"{missing}. Check data.source; the last scan was of another source.")
    stamps["scan"]["tables"] = pulled["scan"]["tables"] | stamps["scan"]["tables"]
    stores = {name: recipe for name, recipe in params.stores.items() if recipe.is_wanted}
    always, advice = ["scan", *stores, "group"], "Undo that, or point data.source at the tiles."
    needing = list(always)
    if params.evaluate.shifts:  # Another split has other test tiles to shift.
        needing += ["split", *map(shifts_stage, stores.values())]
    changed = {
        name: why for name in needing if (why := _differences(pulled.get(name), stamps[name]))
    }
    if changed:
        if changed.keys().isdisjoint(always):
            advice += " With evaluate.shifts=false, this change needs no tiles."
        reasons = listing(f"{name}: {why}" for name, why in changed.items())
        raise InputError(f"{missing}, and these stages would need its tiles:{reasons}\n{advice}")
    say(f"{missing}. Using the list of tiles that was pulled or last scanned, in {paths.FILES}.")


def scan(params: Params) -> None:
    data, split = params.data, params.split
    naming, by_group = (
        Naming(group_pattern=split.group_pattern),
        split.by == "group" and split.test > 0,
    )
    own = Stage("pipeline.stages.scan", data, naming, split.keep, by_group)
    stages = {"scan": own} | pipeline_stages(params) | train_stages(params)
    stamps = {name: stage.stamp() for name, stage in stages.items()}
    tables = {"labels": data.labels, "keep": split.keep}
    stamps["scan"]["tables"] = {
        key: checksum(paths.resolve(name).read_bytes().replace(b"\r\n", b"\n"))
        for key, name in tables.items()
        if name and paths.resolve(name).is_file()
    }

    is_absent = data.source != DEMO and not paths.resolve(data.source).exists()
    if is_absent and paths.FILES.exists() and (paths.STAMPS / "scan.json").exists():
        _keep_pulled_list(params, stamps)
    else:
        own.run()
    for path in paths.STAMPS.glob("*.json"):
        if path.stem not in stamps:
            path.unlink()
    for name, stamp in stamps.items():
        write_json(paths.STAMPS / f"{name}.json", stamp)
