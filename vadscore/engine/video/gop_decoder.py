"""Decoding selected frames of one group of pictures, independently of all other groups."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import av
from av.video.frame import PictureType

from vadscore.engine.video.change_detection import ChangeDetector
from vadscore.engine.video.container import DECODER_OPTIONS, Container
from vadscore.engine.video.frames import Orientation, PyAVFrame
from vadscore.engine.video.gops import Gop
from vadscore.engine.video.source import Chroma, Luma, Pixels
from vadscore.store.site import IgnoreMask


class Probe(NamedTuple):
    keyframe: PyAVFrame | None
    """None if a decoder cannot start at it."""
    has_motion: bool


class _UnexpectedFrameError(Exception):
    """A group does not decode as its packets suggest, so only the sequential decoder can handle it."""


class GopDecoder:
    """Gives each calling thread a single-threaded decoder of its own."""

    def __init__(self, container: Container) -> None:
        # These are read before the container's own decoder changes them.
        context = container.stream.cctx
        matrix = context.coded_side_data.get("display_matrix")
        self._orientation = Orientation.from_matrix(matrix) if matrix else None
        self._codec = context.codec
        self._parameters = {name: getattr(context, name) for name in ("extradata", "colorspace", "color_range")}
        self._get_pixel_aspect = container.get_pixel_aspect
        self._thread_local = threading.local()
        self.miss_count = 0
        """The number of frames that were decoded on demand because the plan had omitted them."""

    def probe_gop(self, gop: Gop, packet_count: int, ignore: Sequence[IgnoreMask]) -> Probe:
        """Decode the keyframe, and compare the reference frames of the first `packet_count` packets with it."""
        keyframe = None
        detector = ChangeDetector(ignore)
        timed_packets = gop.packets[:1] + gop.packets[1 + gop.leading_count : packet_count]
        try:
            for frame in self._decode_frames((timed.packet, False) for timed in timed_packets):
                is_still = detector.is_still(frame)
                if keyframe is None:
                    keyframe = replace(frame, is_repeated=True)
                elif not is_still:
                    return Probe(keyframe, True)
        except (av.FFmpegError, _UnexpectedFrameError):
            return Probe(keyframe, True)
        return Probe(keyframe, False)

    def decode_frames(self, gop: Gop, indices: Collection[int]) -> dict[int, PyAVFrame] | None:
        """The frames of these packets of a closed group, by packet index. None if anything is wrong with the group.

        Packets after the last of `indices` are not decoded, nor are others that no frame refers to.
        """
        # Skipping would hide B-frames whose timestamps are in decoding order. In HEVC, a non-reference frame of one
        # temporal layer may be a reference for another.
        may_skip = gop.is_reordered and self._codec.name == "h264"
        packets = [timed.packet for timed in gop.packets[: max(indices) + 1]]
        for index, packet in enumerate(packets):
            packet.pts = index
        frames = {}
        last_rank = -1
        try:
            for frame in self._decode_frames((packet, not may_skip or packet.pts in indices) for packet in packets):
                index = -1 if frame.av_frame.pts is None else frame.av_frame.pts
                if index < 0 or gop.ranks[index] <= last_rank:
                    return None
                last_rank = gop.ranks[index]
                if index in indices:
                    frames[index] = frame
        except (av.FFmpegError, _UnexpectedFrameError):
            return None
        return frames if len(frames) == len(indices) else None

    def _decode_frames(self, packets: Iterable[tuple[av.Packet, bool]]) -> Iterator[PyAVFrame]:
        """Each packet comes with whether its frame is required even if no other frame refers to it."""
        context = self._get_context()
        context.flush_buffers()
        was_required = None
        is_first = True
        for packet, is_required in (*packets, (None, True)):
            if is_required != was_required:
                context.skip_frame = "DEFAULT" if is_required else "NONREF"
                was_required = is_required
            for av_frame in context.decode(packet):
                if (
                    av_frame.is_corrupt
                    or (is_first and av_frame.pict_type != PictureType.I)
                    or av_frame.interlaced_frame
                ):
                    raise _UnexpectedFrameError
                is_first = False
                yield PyAVFrame(av_frame, 0.0, self._get_pixel_aspect(av_frame), self._orientation)

    def _get_context(self) -> av.VideoCodecContext:
        if not hasattr(self._thread_local, "context"):
            context = cast(av.VideoCodecContext, av.CodecContext.create(self._codec, "r"))
            context.options = dict(DECODER_OPTIONS)
            context.thread_count = 1
            for name, value in self._parameters.items():
                setattr(context, name, value)
            context.open()
            self._thread_local.context = context
        return cast(av.VideoCodecContext, self._thread_local.context)


@dataclass(slots=True)
class DeferredFrame:
    """A `Frame` that the plan omitted. It is decoded if its pixels are read after all."""

    decoder: GopDecoder
    gop: Gop
    index: int
    fallback: PyAVFrame
    """The group's keyframe, for a frame that turns out to be damaged."""
    seconds: float = 0.0
    _frame: PyAVFrame | None = None

    def with_timestamp(self, seconds: float) -> "DeferredFrame":
        return DeferredFrame(self.decoder, self.gop, self.index, self.fallback, seconds)

    def decode(self) -> PyAVFrame:
        if self._frame is None:
            self.decoder.miss_count += 1
            self._frame = (self.decoder.decode_frames(self.gop, [self.index]) or {}).get(self.index, self.fallback)
        return self._frame

    def rgb(self) -> Pixels:
        return self.decode().rgb()

    def compute_luma(self) -> Luma:
        return self.decode().compute_luma()

    def compute_chroma(self) -> Chroma:
        return self.decode().compute_chroma()
