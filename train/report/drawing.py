"""Draws charts as SVG, and turns pictures into `data:` addresses so that the page stands alone."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import NDArray
from PIL import Image

P = ParamSpec("P")

PICTURE_SIZE = 200
LEGEND_ENTRIES = 12
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#882255"]
STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "histocaps",  # The same results give the same bytes.
    "text.parse_math": False,  # Class names are text, dollar signs included.
}


def address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def class_colours(count: int) -> list[str]:
    """A different one for each class, as #rrggbb."""
    if count <= len(COLOURS):
        return COLOURS[:count]
    return [to_hex(each) for each in matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def picture(pixels: NDArray[Any], size: int = PICTURE_SIZE) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((size, size))
    image.save(buffer, "JPEG", quality=90)
    return address("jpeg", buffer.getvalue())


def new_axes(x: str, y: str, size: tuple[float, float] = (3.4, 2.7)) -> Axes:
    return Figure(size, layout="constrained").add_subplot(xlabel=x, ylabel=y)


def shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def add_legend(axes: Axes, handles: list[Any], names: list[str]) -> None:
    if 0 < len(names) <= LEGEND_ENTRIES:
        axes.legend(handles, list(map(shortened, names)), fontsize=8, framealpha=0.7)


def chart(draw: Callable[P, Axes]) -> Callable[P, bytes]:
    """Runs `draw` in the report's style, and returns its figure as SVG."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure: Any = draw(*args, **kwargs).figure
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()

    return drawn
