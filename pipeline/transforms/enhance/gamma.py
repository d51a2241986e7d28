"""Gamma correction, the first input of the fusion (Ali & Ali, section 3.3)."""

from numpy import float32

from histocaps.pipeline.transforms.arrays import Floats
from histocaps.pipeline.transforms.elementary import power
from histocaps.pipeline.transforms.jit import kernel


def correct_gamma(planes: Floats, gamma: float) -> Floats:
    """Raise (3, H, W) planes in [0, 1] to the power `gamma`, in place, and return them."""
    if gamma == 2:
        planes *= planes
    else:
        raise_to(planes.ravel(), float32(gamma))
    return planes


@kernel
def raise_to(values: Floats, exponent: float32) -> None:
    """Raise a flat array to a power, in place."""
    for i in range(len(values)):
        values[i] = power(values[i], exponent)
