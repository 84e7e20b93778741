"""Sequential decoding of every frame on the CPU."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NoReturn

import av

from vadscore.engine.video.container import DECODER_OPTIONS, MAX_PIXELS, Container
from vadscore.engine.video.discontinuities import TimedPacket
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.source import UnfinishedError
from vadscore.engine.video.timeline import Timeline
from vadscore.errors import InputError


class PyAVSource:
    """A `VideoSource` that FFmpeg decodes on `thread_count` threads, or on one per core if that is 0."""

    decoder = "pyav"

    def __init__(self, path: Path, headers_only: bool = False, thread_count: int = 0) -> None:
        self.container = container = Container(path, headers_only)
        self.fps = container.fps
        self.expected_frames = container.expected_frames
        self.created = container.created
        self.truncated = container.truncated
        self.damage: str | None = None
        self.warning: str | None = None
        self._timeline: Timeline[Any] = Timeline(container)
        self._context = container.stream.cctx
        self._context.thread_type = "AUTO"
        self._context.thread_count = thread_count
        self._context.options = dict(DECODER_OPTIONS)
        is_empty = not container.lookahead
        self._remaining_frames = self._decode_frames()
        self.first_frame: PyAVFrame = next(self._remaining_frames, None) or self._raise_undecodable(is_empty)
        self.size = self.first_frame.size

    def frames(self) -> Iterator[PyAVFrame]:
        yield self.first_frame
        yield from self._remaining_frames

    def close(self) -> None:
        self._remaining_frames.close()
        self.container.close()

    def _raise_undecodable(self, is_empty: bool) -> NoReturn:
        container = self.container
        has_size = self._context.width > 0
        is_unfinished = (container.truncated and (has_size or is_empty)) or (is_empty and not container.stream.frames)
        self.close()
        if is_unfinished:
            raise UnfinishedError(f"{container.path}: no frame can be decoded: the file ends before its first one")
        if has_size:
            cause = self.damage or "the data is damaged or missing"
        else:
            cause = f"the frame size is missing or above the limit of {MAX_PIXELS:,} pixels (8K)"
        raise InputError(f"{container.path}: no frame can be decoded: {cause}")

    def _decode_frames(self) -> Generator[Any, None, None]:
        for timed_packet in self.container.iter_packets():
            self._send_packet(timed_packet)
            yield from self._pop_ready_frames()
        self._send_packet(None)
        yield from self._flush_frames()

    def _send_packet(self, timed_packet: TimedPacket | None) -> None:
        """None drains the decoder."""
        packet = None
        if timed_packet is not None:
            packet = timed_packet.packet
            # FFmpeg itself drops the frames that an edit list hides.
            packet.pts = None if packet.is_discard else self._timeline.add_packet(timed_packet)
        try:
            for av_frame in self._context.decode(packet):
                frame = PyAVFrame(av_frame, 0.0, self.container.get_pixel_aspect(av_frame))
                self._timeline.add_frame(av_frame.pts, frame, av_frame.is_corrupt)
        except av.FFmpegError:
            self._timeline.record_decode_error()

    def _pop_ready_frames(self) -> Iterator[Any]:
        return (frame.with_timestamp(seconds) for frame, seconds in self._timeline.pop_ready_frames())

    def _flush_frames(self) -> Iterator[Any]:
        yield from (frame.with_timestamp(seconds) for frame, seconds in self._timeline.flush())
        self.damage = self._timeline.describe_damage()
        self.warning = self._timeline.warning
        self.truncated = self.container.truncated
