"""Reads the analysis image and the crops from a frame, which may be on a GPU."""

import math
from collections.abc import Sequence
from typing import TypeAlias, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vadscore.engine.video.change_detection import mask_pixels
from vadscore.engine.video.frames import PLAIN_FORMATS, PyAVFrame
from vadscore.engine.video.gop_decoder import DeferredFrame
from vadscore.engine.video.source import Frame, Pixels
from vadscore.store.site import IgnoreMask

Image: TypeAlias = NDArray[np.uint8]
"""Upright luma, [height, width]."""
Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright frame."""

_MAX_IMAGE_PIXELS = 480 * 270
"""A person of 3% of the frame's height is then 8 pixels high."""
_CROP_MARGIN = 1.3
_MIN_CROP_PIXELS = 24


def read_image(frame: Frame, ignore: Sequence[IgnoreMask] = ()) -> Image:
    """Return the downscaled luma of `frame`, with the `ignore` masks grey."""
    frame = frame.decode() if isinstance(frame, DeferredFrame) else frame
    if isinstance(frame, PyAVFrame) and frame.av_frame.format.name in PLAIN_FORMATS:
        plane = frame.av_frame.planes[0]
        luma = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        height, width = _get_image_size(*frame.size)
        size = (height, width) if frame.orientation.swap else (width, height)
        image = frame.orientation.apply(cast(Image, cv2.resize(luma, size)))
    else:
        pixels = frame.rgb()
        height, width = _get_image_size(pixels.shape[0], pixels.shape[1])
        if not isinstance(pixels, np.ndarray):  # Only one subsampled channel leaves the device.
            step = max(1, pixels.shape[0] // height)
            luma = pixels[::step, ::step, 1].contiguous().cpu().numpy()
        else:
            luma = cast(Image, cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY))
        image = cast(Image, cv2.resize(luma, (width, height)))
    return cast(Image, mask_pixels(image, ignore) if ignore else image)


def cut_crops(frame: Frame, boxes: Sequence[Box], ignore: Sequence[IgnoreMask] = ()) -> list[Pixels]:
    """Return a square RGB crop around each box, at the camera's resolution and on the frame's device."""
    pixels = mask_pixels(frame.rgb(), ignore) if ignore else frame.rgb()
    height, width = pixels.shape[:2]
    crops = []
    for left, top, right, bottom in boxes:
        longer_side = max((right - left) * width, (bottom - top) * height)
        side = min(max(round(_CROP_MARGIN * longer_side), _MIN_CROP_PIXELS), height, width)
        column = min(max(round(((left + right) * width - side) / 2), 0), width - side)
        row = min(max(round(((top + bottom) * height - side) / 2), 0), height - side)
        crop = pixels[row : row + side, column : column + side]
        crops.append(crop.copy() if isinstance(crop, np.ndarray) else crop.clone())
    return crops


def _get_image_size(height: int, width: int) -> tuple[int, int]:
    # A panorama is limited by its shorter side, so that people keep their height.
    scale = min(1.0, math.sqrt(_MAX_IMAGE_PIXELS / min(height * width, 2 * min(height, width) ** 2)))
    return max(1, round(height * scale)), max(1, round(width * scale))
