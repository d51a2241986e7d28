"""The FFT and DWT stores, which share one sharpened tile (Masud et al., sections 4.1 and 4.2)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from histocaps.pipeline.settings import satisfies
from histocaps.pipeline.stores.recipe import Layout, StoreRecipe

if TYPE_CHECKING:
    from histocaps.pipeline.stores.recipe import Pixels, Tensors

CHANNELS = ("red", "green", "blue")


def _is_wavelet(name: str) -> bool:
    if name == "haar":  # Spares every run with the default an import of NumPy.
        return True
    import pywt

    return name in pywt.wavelist(kind="discrete")


class Features(StoreRecipe):
    # A quarter turn would swap horizontal detail for vertical, which the store does not hold.
    stores = {"fft": Layout(flips=True), "dwt": Layout(flips=True, spatial=True)}
    bytes_per_pixel = 56

    radius: float = Field(ge=0.1, le=20)
    amount: float = Field(ge=0, le=10)
    threshold: float = Field(ge=0, le=1)
    wavelet: Annotated[str, satisfies(_is_wavelet)] = Field(
        description="a discrete wavelet such as haar, db2 or sym4"
    )
    size: int = Field(ge=32, le=256)
    channels: Annotated[
        list[str], satisfies(lambda names: len(set(names) & set(CHANNELS)) == len(names) > 0)
    ] = Field(description="a list of 1 or more of red, green, blue, each once")

    def row(self, tile: Pixels) -> Tensors:
        from histocaps.pipeline.transforms.features import features

        channels = tuple(map(CHANNELS.index, self.channels))
        fft, dwt = features(tile, channels=channels, **self.model_dump(exclude={"channels"}))
        return {"fft": fft, "dwt": dwt}

    def channel_names(self, count: int) -> list[str]:
        return self.channels
