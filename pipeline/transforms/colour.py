"""sRGB (IEC 61966-2-1) and CIE L*a*b* under D65, with scikit-image's constants.

    sRGB <-> linear RGB <-> XYZ / white <-> (fx, fy, fz)
    L* = 116 fy - 16,  a* = 500 (fx - fy),  b* = 200 (fy - fz)

Every function but `decode_exactly` takes one pixel, to be inlined in a kernel's loop.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from histocaps.pipeline.transforms.elementary import clip_unit, fit_polynomial, polynomial
from histocaps.pipeline.transforms.jit import inline

Triple = tuple[float32, float32, float32]

WHITE = np.array([[0.95047], [1.0], [1.08883]])
PRIMARIES = np.array(
    [
        [0.412453, 0.357580, 0.180423],
        [0.212671, 0.715160, 0.072169],
        [0.019334, 0.119193, 0.950227],
    ]
)
XYZ_FROM_RGB = (PRIMARIES / WHITE).astype(float32)
RGB_FROM_XYZ = np.linalg.inv(PRIMARIES / WHITE).astype(float32)

# Both curves are straight lines near black, up to a knee.
SRGB_KNEE, LINEAR_KNEE, SRGB_SLOPE = 0.04045, 0.0031308, 12.92
XYZ_KNEE, F_KNEE, F_SLOPE, F_BLACK = 0.008856, 0.2068966, 7.787, 16 / 116


def decode_exactly(srgb: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert an array of sRGB values in [0, 1] to linear light."""
    return np.where(srgb > SRGB_KNEE, ((srgb + 0.055) / 1.055) ** 2.4, srgb / SRGB_SLOPE)


DECODE = fit_polynomial(decode_exactly, SRGB_KNEE, 1, degree=6)
# These curves are too steep near black for a polynomial, except in a fourth or a square root.
ENCODE = fit_polynomial(lambda root: 1.055 * root ** (4 / 2.4) - 0.055, LINEAR_KNEE**0.25, 1, 6)
CUBE_ROOT = fit_polynomial(lambda root: root ** (2 / 3), XYZ_KNEE**0.5, 1, degree=7)


@inline
def decode(srgb: float32) -> float32:
    """Convert an sRGB value in [0, 1] to linear light, within 1e-5."""
    return polynomial(DECODE, srgb) if srgb > float32(SRGB_KNEE) else srgb * float32(1 / SRGB_SLOPE)


@inline
def encode(linear: float32) -> float32:
    """Convert linear light to an sRGB value, within 5e-6, clipping it to [0, 1]."""
    linear = clip_unit(linear)
    curved = polynomial(ENCODE, np.sqrt(np.sqrt(linear)))
    return curved if linear > float32(LINEAR_KNEE) else linear * float32(SRGB_SLOPE)


@inline
def dot(row: NDArray[float32], pixel: Triple) -> float32:
    """Multiply a pixel by one row of `XYZ_FROM_RGB` or `RGB_FROM_XYZ`."""
    return float32(row[0] * pixel[0] + row[1] * pixel[1] + row[2] * pixel[2])


@inline
def to_xyz(linear: Triple) -> Triple:
    """Convert linear RGB to XYZ / white."""
    return dot(XYZ_FROM_RGB[0], linear), dot(XYZ_FROM_RGB[1], linear), dot(XYZ_FROM_RGB[2], linear)


@inline
def compress(t: float32, refine: bool) -> float32:
    """Return CIE's f(t) on [0, 1], within 2e-4; `refine` adds a Newton step, for 1e-7."""
    root = polynomial(CUBE_ROOT, np.sqrt(t))
    if refine:
        root += (t / (root * root) - root) * float32(1 / 3)
    return root if t > float32(XYZ_KNEE) else float32(F_SLOPE) * t + float32(F_BLACK)


@inline
def decompress(f: float32) -> float32:
    """Invert `compress`."""
    return f * f * f if f > float32(F_KNEE) else (f - float32(F_BLACK)) * float32(1 / F_SLOPE)
