"""Build the enhanced store."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.build import build
from pipeline.inputs.locate import locate
from pipeline.params import Params
from pipeline.transforms.enhance import enhance

SIZE = 50


def tensors(tile: NDArray[np.uint8], parameters: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    return {"enhanced": enhance(tile, **parameters)}


def run(params: Params) -> None:
    build("enhance", tensors, asdict(params.enhance) | {"size": SIZE}, locate(params.data.source))
