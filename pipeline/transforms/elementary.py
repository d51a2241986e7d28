"""Float32 polynomials, logarithms and powers that vectorise, which calls to libm do not."""

from collections.abc import Callable

import numpy as np
from numpy import float32, int32
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

from histocaps.pipeline.transforms.jit import inline

Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]

MANTISSA_BITS = 23
MANTISSA_MASK = (1 << MANTISSA_BITS) - 1
EXPONENT_BIAS = 127
BITS_OF_ONE = EXPONENT_BIAS << MANTISSA_BITS


def fit_polynomial(curve: Curve, low: float, high: float, degree: int) -> tuple[float32, ...]:
    """Return the Chebyshev interpolant of `curve` on [low, high], highest power first."""
    series = Chebyshev.interpolate(curve, degree, domain=[low, high])
    return tuple(float32(each) for each in series.convert(kind=Polynomial).coef[::-1])


LOG2_SLOPE = fit_polynomial(lambda t: np.log2(1 + t) / t, 0, 1, degree=5)
EXP2 = fit_polynomial(np.exp2, 0, 1, degree=4)


@inline
def polynomial(coefficients: tuple[float32, ...], x: float32) -> float32:
    """Evaluate a result of `fit_polynomial` by Horner's rule."""
    total = float32(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inline
def clip_unit(x: float32) -> float32:
    """Clip to [0, 1]."""
    return min(max(x, float32(0)), float32(1))


@inline
def log2(x: float32) -> float32:
    """Return log2(x) for x > 0, within 1e-5, and exactly 0 at 1."""
    bits = float32(x).view(int32)
    exponent = float32(int32((bits >> MANTISSA_BITS) - EXPONENT_BIAS))
    fraction = int32(bits & MANTISSA_MASK | BITS_OF_ONE).view(float32) - float32(1)
    return exponent + fraction * polynomial(LOG2_SLOPE, fraction)


@inline
def power(x: float32, exponent: float32) -> float32:
    """Return x^exponent for x in [0, 1] and a positive exponent, within 1e-4."""
    # The floor keeps the result, and its products, clear of slow subnormal numbers.
    logarithm = max(exponent * log2(x), float32(-30))
    whole = np.floor(logarithm)
    scale = int32((int32(whole) + EXPONENT_BIAS) << MANTISSA_BITS).view(float32)
    return scale * polynomial(EXP2, logarithm - whole) if x > 0 else float32(0)
