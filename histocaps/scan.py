"""The `scan` stage: lists the source, or keeps a pulled list, and stamps every other stage."""

from typing import Any

from histocaps.params import Params
from histocaps.pipeline import paths
from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError, listing, printable
from histocaps.pipeline.files import checksum, fingerprint, read_json, write_json
from histocaps.pipeline.params import Naming
from histocaps.pipeline.sources.locate import DEMO
from histocaps.stages import Stage, pipeline_stages, train_stages

Stamps = dict[str, dict[str, Any]]


def _differences(old: dict[str, Any] | None, new: dict[str, Any]) -> str:
    if old is None:
        return "it has not run yet"
    edited = sorted({file for file, _ in old["code"].items() ^ new["code"].items()})
    if edited:
        return f"its code differs ({', '.join(edited[:3])})"
    if fingerprint(old["settings"]) != fingerprint(new["settings"]):
        return "its parameters differ"
    return "the label table differs" if old.get("table") != new.get("table") else ""


def _keep_pulled_list(params: Params, stamps: Stamps) -> None:
    """Go on without the source only if no stage that reads it would run.

    DVC deletes a stage's outputs before it runs the stage, so this is the place to stop.
    """
    pulled = {path.stem: read_json(path) for path in paths.STAMPS.glob("*.json")}
    missing = f"{printable(str(paths.resolve(params.data.source)))} does not exist"
    if pulled["scan"]["settings"][0]["source"] != params.data.source:
        raise InputError(f"{missing}. Check data.source; the last scan was of another source.")
    stamps["scan"]["table"] = stamps["scan"]["table"] or pulled["scan"]["table"]
    needing, advice = ["scan", *params.stores], "Undo that, or point data.source at the tiles."
    if params.evaluate.shifts:  # Another split has other test tiles to shift.
        needing += ["group", "split", *(f"shifts@{name}" for name in params.stores)]
    changed = {
        name: why for name in needing if (why := _differences(pulled.get(name), stamps[name]))
    }
    if changed:
        if not changed.keys() & {"scan", *params.stores}:
            advice += " With evaluate.shifts=false, this change needs no tiles."
        reasons = listing(f"{name}: {why}" for name, why in changed.items())
        raise InputError(f"{missing}, and these stages would need its tiles:{reasons}\n{advice}")
    say(f"{missing}. Using the list of tiles that was pulled or last scanned, in {paths.FILES}.")


def scan(params: Params) -> None:
    data = params.data
    own = Stage("pipeline.stages.scan", data, Naming(group_pattern=params.split.group_pattern))
    stages = {"scan": own} | pipeline_stages(params) | train_stages(params)
    stamps = {name: stage.stamp() for name, stage in stages.items()}
    table = paths.resolve(data.labels) if data.labels else None
    stamps["scan"]["table"] = checksum(table.read_bytes()) if table and table.is_file() else None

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
