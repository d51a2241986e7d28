"""Turns `data.source` into a source."""

from pathlib import Path

from histocaps.pipeline import paths
from histocaps.pipeline.files import checksum
from histocaps.pipeline.sources.containers import Source, open_source

DEMO = "demo"


def locate(source: str) -> Source:
    if source != DEMO:
        return open_source(paths.resolve(source))
    version = checksum(Path(__file__).with_name("demo.py").read_bytes())[:8]
    archive = paths.resolve(paths.WORK / f"demo-{version}.zip")
    if not archive.exists():
        from histocaps.pipeline.sources.demo import write_demo

        write_demo(archive)
    return open_source(archive)
