"""Synthetic fields of tissue, and the ways in which datasets copy them."""

import cv2
import numpy as np

from histocaps.pipeline.copies import find_copies, signatures

SIDE = 150
GLASS, EOSIN, HAEMATOXYLIN = np.array([[240, 238, 242], [225, 150, 200], [90, 50, 150]])


def field(seed, side=SIDE):
    """Nuclei on stroma with gaps. All fields share their colours, so only pattern parts them."""
    rng = np.random.default_rng(seed)

    def blobs(sigma, level):
        noise = cv2.GaussianBlur(rng.standard_normal((side, side), np.float32), None, sigma)
        return np.clip(noise / noise.std() - level, 0, 1)[..., None]

    stroma = GLASS + blobs(8, -1) * (EOSIN - GLASS)
    return (stroma + blobs(2.5, 0.3) * (HAEMATOXYLIN - stroma)).astype(np.uint8)


def turned(image, degrees, width=1.0, height=1.0):
    """Turn about the centre, crop to the given shares of each side, and resize to a square."""
    centre = (len(image) - 1) / 2
    linear = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] / [[width], [height]]
    warp = np.column_stack([linear, centre - linear @ [centre, centre]])
    return cv2.warpAffine(image, warp, image.shape[:2], borderMode=cv2.BORDER_REFLECT)


def cropped(image, degrees):
    """Turn, and keep the largest upright square."""
    angle = np.radians(degrees)
    side = 1 / (abs(np.cos(angle)) + abs(np.sin(angle)))
    return turned(image, degrees, side, side)


def augmented(image, degrees):
    """Turn and crop unevenly, as Augmentor's `rotate` did for LC25000."""
    angle = np.radians(abs(degrees))
    bounds, slope = np.cos(angle) + np.sin(angle), np.tan(angle)
    margin = slope * (1 - slope) * bounds
    return turned(image, degrees, bounds - 2 * margin, bounds - 2 * slope * (bounds - margin))


def jpeg(image, quality):
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def resized(image, side):
    return cv2.resize(np.ascontiguousarray(image), (side, side), interpolation=cv2.INTER_AREA)


def thumbnails(images):
    return np.array([resized(image, 50) for image in images], np.uint8).reshape(-1, 50, 50, 3)


def groups_of(images, workers=1):
    return find_copies(signatures(thumbnails(images)), workers).tolist()
