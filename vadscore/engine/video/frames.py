"""Frames from PyAV or from arrays, and their conversion to upright RGB. Files and live streams share this."""

import re
import struct
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter
from numpy.typing import NDArray

from vadscore.engine.video.luma import compute_plane_chroma, compute_plane_luma, compute_rgb_chroma, compute_rgb_luma
from vadscore.engine.video.resize import resize
from vadscore.engine.video.source import Chroma, Luma, Pixels
from vadscore.engine.video.yuv import resize_yuv420

# swscale's default path rounds differently on each kind of CPU. This one is portable integer arithmetic, which
# `yuv.py` reproduces.
_EXACT_FLAGS = Interpolation.POINT | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT

PLAIN_FORMATS = ("yuv420p", "yuvj420p")
"""8-bit 4:2:0, as nearly all footage is."""

_BICUBIC = 3
_HAS_LUMA_PLANE = re.compile(r"(yuv[aj]?4\d\dp|gray)(1\dle)?|nv12")
_HAS_CHROMA_PLANES = re.compile(r"yuv[aj]?4\d\dp(1\dle)?")
_thread_local = threading.local()


@dataclass(frozen=True, slots=True)
class Orientation:
    """A display matrix as an optional transposition, followed by flips of some axes."""

    swap: bool = False
    flips: tuple[int, ...] = ()

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> "Orientation":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        return cls() if matrix is None else cls.from_matrix(bytes(matrix))

    @classmethod
    def from_matrix(cls, matrix: bytes) -> "Orientation":
        # The stored pixel (x, y) is shown at (a x + c y, b x + d y). Other angles go to the nearest quarter turn.
        a, b, _, c, d = struct.unpack_from("=5i", matrix)
        swap = abs(b) + abs(c) > abs(a) + abs(d)
        signs = (b, c) if swap else (d, a)
        return cls(swap, tuple(axis for axis, sign in enumerate(signs) if sign < 0))

    def apply(self, pixels: Pixels) -> Pixels:
        if self.swap:
            pixels = pixels.swapaxes(0, 1)
        if isinstance(pixels, np.ndarray):
            return np.ascontiguousarray(np.flip(pixels, self.flips))
        return (pixels.flip(self.flips) if self.flips else pixels).contiguous()

    def apply_to_grid(self, luma: Luma) -> Luma:
        return np.flip(luma.T if self.swap else luma, self.flips) if self.swap or self.flips else luma


UPRIGHT = Orientation()


@dataclass(slots=True)
class _Grids:
    luma: Luma | None = None
    chroma: Chroma | None = None


@dataclass(slots=True)
class PyAVFrame:
    """A `Frame` that wraps PyAV's. It outlives its container and its decoder."""

    av_frame: av.VideoFrame
    seconds: float
    pixel_aspect: float = 1.0
    known_orientation: Orientation | None = None
    """For a frame from a decoder that has not seen the container."""
    is_repeated: bool = False
    """Whether it is a keyframe that replaces a frame which was not decoded."""
    grids: _Grids = field(default_factory=_Grids)
    """Cached, and shared with the copies of this frame."""

    @property
    def orientation(self) -> Orientation:
        self.known_orientation = self.known_orientation or Orientation.from_frame(self.av_frame)
        return self.known_orientation

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of `rgb()`."""
        height = self.av_frame.height
        width = _get_display_width(self.av_frame.width, self.pixel_aspect)
        return (width, height) if self.orientation.swap else (height, width)

    def with_timestamp(self, seconds: float) -> "PyAVFrame":
        return PyAVFrame(
            self.av_frame, seconds, self.pixel_aspect, self.known_orientation, self.is_repeated, self.grids
        )

    def rgb(self) -> Pixels:
        return self.orientation.apply(correct_pixel_aspect(_convert_to_rgb(self.av_frame), self.pixel_aspect))

    def to_resized_rgb(self, size: tuple[int, int], resample: int) -> Pixels:
        """The bytes of `resize(self.rgb(), size, resample)`, by one fused kernel for common frames."""
        av_frame = self.av_frame
        resized = None
        if av_frame.format.name in PLAIN_FORMATS and self.orientation == UPRIGHT and self.size[1] == av_frame.width:
            planes = [_view_plane(plane, 8) for plane in av_frame.planes]
            resized = resize_yuv420(planes, av_frame.colorspace, is_full_range(av_frame), size, int(resample))
        return resize(self.rgb(), size, resample) if resized is None else resized

    def compute_luma(self) -> Luma:
        if self.grids.luma is None:
            av_frame = self.av_frame
            if bits := _get_planar_depth(av_frame.format.name, _HAS_LUMA_PLANE):
                luma = compute_plane_luma(_view_plane(av_frame.planes[0], bits), is_full_range(av_frame), bits)
                self.grids.luma = self.orientation.apply_to_grid(luma)
            else:
                self.grids.luma = compute_rgb_luma(self.rgb())
        return self.grids.luma

    def compute_chroma(self) -> Chroma:
        if self.grids.chroma is None:
            if bits := _get_planar_depth(self.av_frame.format.name, _HAS_CHROMA_PLANES):
                cb_plane, cr_plane = (_view_plane(plane, bits) for plane in self.av_frame.planes[1:3])
                cb, cr = map(self.orientation.apply_to_grid, compute_plane_chroma(cb_plane, cr_plane, bits))
                self.grids.chroma = cb, cr
            else:
                self.grids.chroma = compute_rgb_chroma(self.rgb())
        return self.grids.chroma


@dataclass(frozen=True, slots=True)
class ArrayFrame:
    """A `Frame` of RGB bytes."""

    pixels: Pixels
    seconds: float

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def with_timestamp(self, seconds: float) -> "ArrayFrame":
        return ArrayFrame(self.pixels, seconds)

    def rgb(self) -> Pixels:
        return self.pixels

    def compute_luma(self) -> Luma:
        return compute_rgb_luma(self.pixels)

    def compute_chroma(self) -> Chroma:
        return compute_rgb_chroma(self.pixels)


@cache
def _get_planar_depth(format_name: str, pattern: re.Pattern[str]) -> int | None:
    """The bits per sample of a pixel format that matches `pattern`."""
    return av.VideoFormat(format_name).components[0].bits if pattern.fullmatch(format_name) else None


def _view_plane(plane: VideoPlane, bits: int) -> NDArray[Any]:
    rows = np.frombuffer(memoryview(plane), np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
    return rows[:, : plane.width]


def correct_pixel_aspect(pixels: Pixels, pixel_aspect: float) -> Pixels:
    """Stretch a frame horizontally to its display aspect ratio."""
    return resize(pixels, (pixels.shape[0], _get_display_width(pixels.shape[1], pixel_aspect)), _BICUBIC)


def _get_display_width(width: int, pixel_aspect: float) -> int:
    return max(1, round(width * pixel_aspect))


def is_full_range(av_frame: av.VideoFrame) -> bool:
    return av_frame.color_range == 2 or av_frame.format.name.startswith("yuvj")


def _convert_to_rgb(av_frame: av.VideoFrame) -> NDArray[np.uint8]:
    # A reformatter is slow to set up and cannot be shared between threads.
    if not hasattr(_thread_local, "reformatter"):
        _thread_local.reformatter = VideoReformatter()
    if av_frame.format.name in PLAIN_FORMATS and av_frame.width % 2 == av_frame.height % 2 == 0:
        # swscale shifts chroma by a location tag that PyAV can neither read nor clear. In an untagged copy each
        # sample covers its own 2×2 block, as in OpenCV and on the GPU.
        tagged, av_frame = av_frame, av.VideoFrame.from_numpy_buffer(av_frame.to_ndarray(), format=av_frame.format.name)
        av_frame.colorspace = tagged.colorspace
        av_frame.color_range = tagged.color_range
    # PyAV clears these two during the call and puts them back, which would race when two threads convert one frame.
    av_frame.color_trc = ColorTrc.UNSPECIFIED
    av_frame.color_primaries = ColorPrimaries.UNSPECIFIED
    return _thread_local.reformatter.reformat(
        av_frame, format="rgb24", interpolation=_EXACT_FLAGS, threads=1
    ).to_ndarray()
