"""The stores' values, defined in plain float64 scikit-image with no regard for speed.

The tests compare the tuned transforms with these, and the benchmark uses them as its baseline.
An image is a float (H, W, 3) RGB array in [0, 1].
"""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
import pywt
from numpy.typing import NDArray
from scipy import ndimage
from skimage.color import lab2rgb, rgb2lab
from skimage.filters import gaussian
from skimage.transform import resize_local_mean

Image = NDArray[np.float64]

# Largest `error` allowed for each store.
TOLERANCE = {"raw": 1.0, "enhanced": 1.5, "fft": 0.005, "dwt": 0.01}
# Anything smaller counts as rounding noise.
NOISE = 1e-4


def tensors(tile: NDArray[np.uint8]) -> dict[str, Image]:
    """Return what each store holds for a tile at the default parameters, before rounding."""
    image = tile / 255
    fft, dwt = features(image)
    return {
        "raw": 255 * shrink(image, 50),
        "enhanced": 255 * shrink(enhance(image), 50),
        "fft": fft,
        "dwt": dwt,
    }


def error(store: str, actual: NDArray[np.number], wanted: Image) -> float:
    """Return the worst difference in levels for an 8-bit store, or else the relative L2 error."""
    difference = actual.astype(float) - wanted
    if store in {"fft", "dwt"}:
        return float(np.linalg.norm(difference)) / max(float(np.linalg.norm(wanted)), NOISE)
    return float(np.abs(difference).max())


def shrink(image: Image, size: int) -> Image:
    """Average over a size x size grid."""
    return np.asarray(resize_local_mean(image, (size, size), channel_axis=2))


def enhance(image: Image, **parameters: Any) -> Image:
    """Return the fused image at full size. The parameters are those of `enhance_steps`."""
    return enhance_steps(image, **parameters)["fused"]


def enhance_steps(
    image: Image,
    alpha: float = 1,
    gamma: float = 2,
    sigma: float = 5,
    levels: int = 5,
    delta: float = 0.1,
) -> dict[str, Image]:
    """Follow Ali & Ali's section 3.3, keeping every intermediate image."""
    balanced = colour_balance(image, alpha)
    corrected = balanced**gamma
    sharpened = (balanced + stretch(balanced - blur(balanced, sigma))) / 2

    first, second = weight_map(corrected) + delta, weight_map(sharpened) + delta
    shares = first / (first + second), second / (first + second)

    fused = sum(
        collapse(weighted_bands(source, share, levels))
        for source, share in zip((corrected, sharpened), shares, strict=True)
    )
    return {
        "balanced": balanced,
        "gamma-corrected": corrected,
        "sharpened": sharpened,
        "weight share": shares[0],
        "fused": np.clip(fused, 0, 1),
    }


def colour_balance(image: Image, alpha: float) -> Image:
    """Equations 12-14: red and blue borrow from green, and green from red."""
    red, green, blue = np.moveaxis(image, 2, 0)
    channels = [
        own + alpha * (donor.mean() - own.mean()) * (1 - own) * donor
        for own, donor in [(red, green), (green, red), (blue, green)]
    ]
    return np.dstack(channels).clip(0, 1)


def blur(image: Image, sigma: float) -> Image:
    """Blur with a Gaussian and mirrored borders."""
    return np.asarray(gaussian(image, sigma, mode="mirror", channel_axis=2))


def stretch(image: Image) -> Image:
    """Scale each channel to span [0, 1]; one that is flat becomes 1/2."""
    channels = [
        (each - each.min()) / np.ptp(each) if np.ptp(each) > NOISE else np.full_like(each, 0.5)
        for each in np.moveaxis(image, 2, 0)
    ]
    return np.dstack(channels)


def weight_map(image: Image) -> Image:
    """Equation 16, as (H, W, 1): the sum of contrast, saliency and saturation."""
    grey = np.average(image, axis=2, weights=[299, 587, 114])
    contrast = abs(ndimage.laplace(grey, mode="mirror"))
    lab = rgb2lab(image)
    saliency = np.sqrt(np.square(smooth(lab) - lab.mean(axis=(0, 1))).sum(axis=2)) / 100
    saturation = np.sqrt(np.square(image - np.atleast_3d(grey)).mean(axis=2))
    return np.atleast_3d(contrast + saliency + saturation)


def smooth(image: Image) -> Image:
    """Apply Burt and Adelson's five-tap kernel along both axes, with mirrored borders."""
    for axis in (0, 1):
        image = ndimage.convolve1d(image, np.divide([1, 4, 6, 4, 1], 16), axis, mode="mirror")
    return image


def upsample(image: Image, shape: tuple[int, ...]) -> Image:
    """Interleave zeros, smooth, and crop to `shape`."""
    height, width, channels = image.shape
    doubled = np.zeros((2 * height, 2 * width, channels))
    doubled[::2, ::2] = 4 * image
    return smooth(doubled)[: shape[0], : shape[1]]


def gaussian_pyramid(image: Image, levels: int) -> list[Image]:
    """Return ever smoother and smaller copies, the image itself first."""
    pyramid = [image]
    while len(pyramid) < levels:
        pyramid.append(smooth(pyramid[-1])[::2, ::2])
    return pyramid


def laplacian_pyramid(image: Image, levels: int) -> list[Image]:
    """Return what each Gaussian level adds to the next, and then the last level."""
    pyramid = gaussian_pyramid(image, levels)
    return [fine - upsample(coarse, fine.shape) for fine, coarse in pairwise(pyramid)] + pyramid[
        -1:
    ]


def weighted_bands(image: Image, share: Image, levels: int) -> list[Image]:
    """Return one input's terms of equation 18."""
    pairs = zip(laplacian_pyramid(image, levels), gaussian_pyramid(share, levels), strict=True)
    return [band * weight for band, weight in pairs]


def collapse(bands: list[Image]) -> Image:
    """Rebuild an image from its Laplacian pyramid."""
    image = bands[-1]
    for band in reversed(bands[:-1]):
        image = band + upsample(image, band.shape)
    return image


def unsharp(image: Image, radius: float, amount: float, threshold: float) -> Image:
    """Follow Masud et al.'s section 4.1: boost the stronger detail of L*."""
    lightness, a, b = np.moveaxis(rgb2lab(image), 2, 0)
    detail = lightness - gaussian(lightness, radius, mode="nearest", truncate=2)
    detail[abs(detail) < threshold * abs(detail).max()] = 0
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Conversion from CIE-LAB")  # It reports its clipping.
        return np.asarray(lab2rgb(np.dstack([lightness + amount * detail, a, b])))


def features(
    image: Image,
    size: int = 64,
    radius: float = 2,
    amount: float = 2,
    threshold: float = 0.1,
    wavelet: str = "haar",
    channels: tuple[int, ...] = (0, 1),
) -> tuple[Image, Image]:
    """Return the shrunk log spectrum and horizontal wavelet detail of the sharpened channels."""
    sharp = unsharp(image, radius, amount, threshold)
    planes = [sharp[..., channel] for channel in channels]
    spectra = [np.log1p(abs(np.fft.fftshift(np.fft.fft2(plane)))) for plane in planes]
    details = [abs(pywt.dwt2(plane, wavelet)[1][0]) for plane in planes]
    return shrink(np.dstack(spectra), size), shrink(np.dstack(details), size)
