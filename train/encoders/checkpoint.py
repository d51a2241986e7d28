"""The weights in safetensors files. Each must be taken exactly once, in the shape expected."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Weights = dict[str, Array]
Config = dict[str, Any]  # A network's layout, as plain JSON.

# Classifying layers, and what serves pretraining alone.
UNNEEDED = re.compile(r"(head|fc|classifier|pooler)\.|.*(mask_token|num_batches_tracked)$")


class UnusableError(ValueError):
    """The files describe a network that cannot be built here. The message is the reason."""


class SizeError(UnusableError):
    """The network could be built, but not for tiles of this size."""


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        self._left: Weights = {}
        for file in sorted(folder.glob("model*.safetensors")):
            try:
                arrays = load_file(file)
            except SafetensorError as error:
                raise UnusableError(f"{file.name} is damaged: {error}") from error
            for name, array in arrays.items():
                # A classifier in transformers wraps the bare network.
                if (name := re.sub(r"^(vit|dinov2\w*)\.", "", name)) in self._left:
                    raise UnusableError(f"it has the weight {name} twice")
                self._left[name] = array

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self._left:
            raise UnusableError(f"it lacks the weight {name}")
        return self._left[name].shape

    def take(self, name: str, *shape: int) -> Array:
        if self.shape(name) != shape:
            raise UnusableError(f"its weight {name} has the shape {self.shape(name)}, not {shape}")
        return self._left.pop(name).astype(np.float32, copy=False)

    def count(self, pattern: str) -> int:
        """How many numbered parts there are, where `pattern` captures a part's number."""
        numbers = (re.match(pattern, name) for name in self._left)
        return max((int(each[1]) + 1 for each in numbers if each), default=0)

    def finish(self) -> None:
        if unused := [name for name in sorted(self._left) if not UNNEEDED.match(name)]:
            names = ", ".join(unused[:3])
            raise UnusableError(f"{len(unused)} of its weights would go unused, such as {names}")
