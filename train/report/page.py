"""Fills the report's template. Every name is escaped, so it stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from histocaps.pipeline.files import replacing


def write_page(
    path: Path, split: dict[str, Any], models: list[dict[str, Any]], data: dict[str, Any] | None
) -> None:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1%}"
    environment.filters["decimal"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    with replacing(path) as partial:
        partial.write_bytes(template.render(split=split, models=models, data=data).encode())
