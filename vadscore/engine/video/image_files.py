"""Reading image files as upright 8-bit RGB arrays."""

import io
import logging
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps

from vadscore.errors import InputError

RgbArray: TypeAlias = NDArray[np.uint8]
"""[height, width, 3]"""

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
MAX_IMAGE_PIXELS = 128_000_000
MAX_ASPECT_RATIO = 100
BIT_DEPTHS = (8, 10, 12, 14, 16)
"""The numbers of low-order bits that cameras use in a 16-bit file."""
FULL_BIT_DEPTH = 16

# Pillow supports more formats, and runs external programs for some of them.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_OPEN_LOCK = threading.Lock()

log = logging.getLogger(__name__)


def read_image(path: Path, min_side: int | None = None, bit_depth: int = FULL_BIT_DEPTH) -> RgbArray:
    """Read an image, with transparent pixels as white.

    Args:
        path: A JPEG, PNG, BMP, TIFF or WebP file.
        min_side: If given, a JPEG may be decoded at a reduced size, with sides of at least this length.
        bit_depth: In a 16-bit file, `2 ** bit_depth - 1` is white.

    Returns:
        The pixels, rotated by the EXIF orientation.

    Raises:
        InputError: The file is missing, damaged, or beyond the limits on size and aspect ratio.
    """
    with open_image(path) as image:
        if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise ValueError(
                f"no side may be over {MAX_ASPECT_RATIO} times the other, got {image.width}×{image.height}"
            )
        if min_side:
            image.draft(None, (min_side, min_side))
        if (values := _read_16_bit_values(path, image)) is None:
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(_convert_to_rgb(image))
        used_bits = _compute_bit_depth(values)
        if not min_side and (used_bits > bit_depth or (bit_depth == FULL_BIT_DEPTH and used_bits <= 12)):
            effect = "bright" if used_bits > bit_depth else "dark"
            log.warning(
                "%s: the values fill %d bits and are read as %d, so the image is very %s",
                path,
                used_bits,
                bit_depth,
                effect,
            )
        return np.asarray(Image.fromarray(np.minimum(values >> (bit_depth - 8), 255).astype(np.uint8)).convert("RGB"))


def detect_bit_depth(paths: Iterable[Path]) -> int:
    """Return the smallest bit depth that fits every 16-bit file in `paths`, or 16 if there is none."""
    depths = []
    for path in paths:
        with suppress(InputError), open_image(path) as image:  # `read_image` reports the error later.
            if (values := _read_16_bit_values(path, image)) is not None:
                depths.append(_compute_bit_depth(values))
    return max(depths, default=FULL_BIT_DEPTH)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image lazily and check its size. An error inside the block becomes an `InputError` that names `path`."""
    limit = f"the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
    try:
        if not path.is_file():
            raise ValueError("no such file")
        # Pillow warns of sizes that we allow. Warning filters are process-wide, hence the lock.
        with _OPEN_LOCK, warnings.catch_warnings(action="ignore"):
            image = Image.open(path, formats=_FORMATS)
        with image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over {limit}")
            yield image
    except Image.UnidentifiedImageError:
        raise InputError(f"{path}: the file is damaged, or none of {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path}: the image is over {limit}") from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error, ImageCms.PyCMSError) as error:
        raise InputError(f"{path}: {error}") from None


def _read_16_bit_values(path: Path, image: Image.Image) -> NDArray[np.uint16] | None:
    """Return upright values as [height, width] or [height, width, 3], or None if the image is not 16-bit."""
    if image.mode.startswith("I;16"):
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(image)
    if image.format not in ("PNG", "TIFF") or "'RGB;16" not in repr(getattr(image, "tile", ())):
        return None
    import cv2  # Pillow keeps only the high byte of each channel. OpenCV also applies the EXIF orientation.

    values: Any = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if values is None:
        raise ValueError("the 16-bit colour data is damaged")
    return values[..., ::-1]


def _compute_bit_depth(values: NDArray[np.uint16]) -> int:
    return next(bits for bits in BIT_DEPTHS if int(values.max()) < 1 << bits)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb_profile = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb_profile, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
