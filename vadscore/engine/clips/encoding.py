"""Encodes frames as a browser-compatible clip or as a thumbnail."""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import Colorspace, VideoReformatter

from vadscore.engine.clips.annotations import NO_ANNOTATION, Annotation
from vadscore.engine.video.frames import PLAIN_FORMATS, Orientation, PyAVFrame
from vadscore.store.files import atomic_write

_TIME_BASE = Fraction(1, 90000)
_LIMITED_RANGE = 1  # AVCOL_RANGE_MPEG
_MATRICES = {1: Colorspace.ITU709} | dict.fromkeys((2, 5, 6), Colorspace.ITU601)  # by AVColorSpace; 2 is unspecified

FrameWriter = Generator[None, tuple[PyAVFrame, float] | None, None]
"""A coroutine that receives (frame, end of its display interval in seconds) for each frame, and then None."""


@dataclass(frozen=True)
class ClipSpec:
    """An H.264 MP4 from `start_s` to `end_s`, or, if they are equal, a JPEG of the frame displayed at that time."""

    path: Path
    start_s: float
    end_s: float
    longest_side: int | None = None
    annotation: Annotation = NO_ANNOTATION


def open_writer(spec: ClipSpec) -> FrameWriter:
    writer = (_write_mp4 if spec.end_s > spec.start_s else _write_thumbnail)(spec)
    next(writer)
    return writer


def _write_thumbnail(spec: ClipSpec) -> FrameWriter:
    if item := (yield):
        image = spec.annotation.render_frame(item[0], spec.start_s, spec.longest_side)
        with atomic_write(spec.path) as file:
            image.save(file, "JPEG", quality=85)
        yield


def _write_mp4(spec: ClipSpec) -> FrameWriter:
    """Re-encode, because a stream copy must start at a keyframe and keeps a codec that browsers may not support."""
    if not (item := (yield)):
        return
    height, width = item[0].size[:: -1 if spec.annotation.rotation % 180 else 1]
    is_annotated = spec.annotation != NO_ANNOTATION
    colorspace = item[0].av_frame.colorspace if _can_skip_rgb(item[0]) and not is_annotated else 1
    scale = min(1.0, (spec.longest_side or max(height, width)) / max(height, width))
    with atomic_write(spec.path) as file, av.open(file, "w", format="mp4") as container:
        options = {"preset": "superfast", "crf": "23", "g": "60", "bf": "0"}
        stream = container.add_stream("libx264", options=options)
        stream.cctx.height, stream.cctx.width = (max(2, round(side * scale) // 2 * 2) for side in (height, width))
        stream.cctx.pix_fmt = "yuv420p"
        stream.cctx.time_base = _TIME_BASE
        stream.cctx.colorspace = colorspace
        stream.cctx.color_range = _LIMITED_RANGE
        reformatter = VideoReformatter()
        durations: dict[int | None, int] = {}

        def encode_frame(av_frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(av_frame):
                packet.duration = durations.pop(packet.pts)
                container.mux(packet)

        while item:
            frame, until_s = item
            start_pts, end_pts = (
                round((time_s - spec.start_s) / _TIME_BASE)
                for time_s in (max(frame.seconds, spec.start_s), min(until_s, spec.end_s))
            )
            if start_pts < end_pts:
                av_frame = frame.av_frame
                if is_annotated:
                    image = spec.annotation.render_frame(frame, frame.seconds, spec.longest_side)
                    av_frame = av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24")
                elif not (_can_skip_rgb(frame) and av_frame.colorspace == colorspace):
                    av_frame = av.VideoFrame.from_ndarray(np.asarray(frame.rgb()), format="rgb24")
                av_frame = reformatter.reformat(
                    av_frame,
                    stream.cctx.width,
                    stream.cctx.height,
                    "yuv420p",
                    dst_colorspace=_MATRICES[colorspace],
                    dst_color_range=_LIMITED_RANGE,
                )
                av_frame.pict_type = PictureType.NONE
                av_frame.pts = start_pts
                av_frame.time_base = _TIME_BASE
                durations[start_pts] = end_pts - start_pts
                encode_frame(av_frame)
            item = yield
        encode_frame(None)


def _can_skip_rgb(frame: PyAVFrame) -> bool:
    """Return whether `frame` can be encoded without conversion to RGB, which costs twice as much as encoding."""
    has_common_format = frame.av_frame.format.name in PLAIN_FORMATS and frame.av_frame.colorspace in _MATRICES
    return has_common_format and frame.orientation == Orientation()
