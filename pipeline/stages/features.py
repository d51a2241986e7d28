"""Build the FFT and DWT stores, which share one sharpened tile."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.build import build
from pipeline.inputs.locate import locate
from pipeline.params import CHANNELS, Params
from pipeline.transforms.features import features


def tensors(tile: NDArray[np.uint8], parameters: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    channels = tuple(map(CHANNELS.index, parameters["channels"]))
    fft, dwt = features(tile, **{**parameters, "channels": channels})
    return {"fft": fft, "dwt": dwt}


def run(params: Params) -> None:
    build("features", tensors, asdict(params.features), locate(params.data.source))
