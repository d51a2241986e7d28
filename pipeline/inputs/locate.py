"""Turns `data.source` into a source."""

from pathlib import Path

from pipeline import paths
from pipeline.files import checksum
from pipeline.inputs.source import Source, open_source

DEMO = "demo"


def locate(source: str) -> Source:
    if source != DEMO:
        return open_source(paths.resolve(source))
    version = checksum((Path(__file__).parent.parent / "demo.py").read_bytes())[:8]
    archive = paths.resolve(paths.WORK / f"demo-{version}.zip")
    if not archive.exists():
        from pipeline.demo import write_demo

        write_demo(archive)
    return open_source(archive)
