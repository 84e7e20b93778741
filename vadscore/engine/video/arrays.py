"""Frames that a program holds in memory: arrays, tensors, Pillow images, PyAV frames and encoded images."""

import math
from collections.abc import Iterable, Iterator, Sized
from datetime import datetime
from itertools import chain
from typing import Any

import av
import numpy as np
from PIL import Image

from vadscore.engine.video.encoded import is_encoded, read_spooled_image, spool_to_file
from vadscore.engine.video.frames import ArrayFrame, PyAVFrame
from vadscore.errors import UsageError

MemoryFrame = ArrayFrame | PyAVFrame


class ArraySource:
    """A `VideoSource` of frames in memory, evenly spaced at `fps`."""

    decoder = "none"
    truncated = False
    created: datetime | None = None
    warning: str | None = None
    damage: str | None = None

    def __init__(self, video: Any, fps: float | None) -> None:
        self.fps = require_fps(fps)
        self.expected_frames = len(video) if isinstance(video, Sized) else None
        frames = (frame for item in iterate_items(video) for frame in convert_frames(item))
        if (first := next(frames, None)) is None:
            raise UsageError("video has no frames")
        self.size = first.size
        self._frames = chain([first], frames)

    def frames(self) -> Iterator[MemoryFrame]:
        return (frame.with_timestamp(index / self.fps) for index, frame in enumerate(self._frames))

    def close(self) -> None:
        pass


def require_fps(fps: float | None) -> float:
    if fps is None or not 0 < fps < math.inf:
        raise UsageError(f"frames need their rate: fps must be a number above 0, got {fps}")
    return float(fps)


def is_single_frame(value: Any) -> bool:
    return isinstance(value, Image.Image | av.VideoFrame) or getattr(value, "ndim", None) == 3


def iterate_items(video: Any) -> Iterable[Any]:
    if is_single_frame(video):
        return [video]
    if not isinstance(video, Iterable):
        raise UsageError(f"video must be a path, bytes, a file object or frames, got {type(video).__name__}")
    return video


def convert_frames(value: Any) -> list[MemoryFrame]:
    """One frame, or those of a 4-dimensional batch, each with timestamp 0.

    Arrays are copied, since a camera library may overwrite its buffer while the frame waits for the model.
    """
    if isinstance(value, av.VideoFrame):
        return [PyAVFrame(value, 0.0)]
    if isinstance(value, Image.Image):
        value = value.convert("RGB")
    elif is_encoded(value):
        with spool_to_file(value) as path:
            value = read_spooled_image(path, "frame")
    pixels = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    batch = pixels[None] if pixels.ndim == 3 else pixels
    if batch.ndim == 4 and batch.shape[3] != 3 and batch.shape[1] == 3:
        batch = batch.transpose(0, 2, 3, 1)
    if pixels.dtype != np.uint8 or batch.ndim != 4 or batch.shape[3] != 3 or 0 in batch.shape[1:]:
        raise UsageError(
            "a frame must be RGB bytes [height, width, 3] or [3, height, width], "
            f"got {pixels.dtype} {list(pixels.shape)}"
        )
    return [ArrayFrame(np.array(frame, order="C"), 0.0) for frame in batch]
