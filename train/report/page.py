"""Fills the report's template. Every name is escaped, so it stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from histocaps.pipeline.files import replacing
from histocaps.train.evaluation.comparison import groups_text, p_text
from histocaps.train.report.drawing import address
from histocaps.train.report.manuscript import write_manuscript_files


def write_page(
    folder: Path,
    split: dict[str, Any],
    models: list[dict[str, Any]],
    compared: list[dict[str, Any]],
    data: dict[str, Any] | None,
) -> None:
    """Write index.html, and its figures and tables as files beside it."""
    write_manuscript_files(folder, models, compared, data)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda value: "n/a" if value is None else f"{value:.1%}"
    environment.filters["decimal"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["points"] = lambda value: f"{100 * value:+.1f}"
    environment.filters |= {"p": p_text, "groups": groups_text}
    environment.filters["source"] = lambda image: (
        address("svg+xml", image) if isinstance(image, bytes) else image
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    with replacing(folder / "index.html") as partial:
        partial.write_bytes(
            template.render(split=split, models=models, compared=compared, data=data).encode()
        )
