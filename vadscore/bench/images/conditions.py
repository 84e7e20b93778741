"""Capture conditions that the benchmark applies to both the training and the test images of a task.

Random effects are seeded by the image's pixels, so they differ between images and repeat between runs.
"""

import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from vadscore.engine.video.image_files import RgbArray

BLUR_SIGMA_FRACTION = 0.005
"""The Gaussian's σ as a fraction of the longer side."""
LOW_LIGHT_GAIN = 0.25
NOISE_SIGMA = 2.0
"""The σ of the sensor noise, in 8-bit levels."""
CABLE_COUNT = 12
BACKGROUND_TOLERANCE = 24
"""The largest difference, in any channel, between a background pixel and the border's median."""


def apply_blur(rgb: RgbArray) -> RgbArray:
    return np.asarray(Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(BLUR_SIGMA_FRACTION * max(rgb.shape[:2]))))


def apply_low_light(rgb: RgbArray) -> RgbArray:
    noise = NOISE_SIGMA * _create_rng(rgb).standard_normal(rgb.shape, np.float32)
    return (np.float32(LOW_LIGHT_GAIN) * rgb + noise).round().clip(0, 255).astype(np.uint8)


def apply_clutter(rgb: RgbArray) -> RgbArray:
    """Draw coloured cables behind the objects, which must be on a plain background."""
    rng = _create_rng(rgb)
    (height, width) = rgb.shape[:2]
    canvas = Image.fromarray(rgb)
    draw = ImageDraw.Draw(canvas)
    t = np.linspace(0, 1, 48)[:, None]
    bezier = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    for _ in range(CABLE_COUNT):
        points = bezier @ rng.uniform(-0.3, 1.3, (4, 2)) * (width, height)  # [48, 2]
        colour = f"hsv({rng.integers(360)},80%,85%)"
        draw.line(points.ravel().tolist(), colour, max(1, max(height, width) // 100), joint="curve")
    return np.where(_find_background(rgb)[..., None], np.asarray(canvas), rgb)


CONDITIONS: dict[str, Callable[[RgbArray], RgbArray]] = {
    "blur": apply_blur,
    "low-light": apply_low_light,
    "clutter": apply_clutter,
}


def _find_background(rgb: RgbArray) -> np.ndarray:
    """Return a mask [height, width] of the border-coloured pixels that connect to an edge in a straight line."""
    border = np.median(np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]]), axis=0).astype(np.int16)
    is_plain = np.abs(rgb - border).max(axis=2) <= BACKGROUND_TOLERANCE
    is_background = np.zeros_like(is_plain)
    for axis in (0, 1):
        is_background |= np.logical_and.accumulate(is_plain, axis)
        is_background |= np.flip(np.logical_and.accumulate(np.flip(is_plain, axis), axis), axis)
    return is_background


def _create_rng(rgb: RgbArray) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(rgb.tobytes()))
