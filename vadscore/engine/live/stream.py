"""Decoding a camera's packets into frames with wall-clock timestamps."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import datetime

import av
import numpy as np
from av.format import Flags

from vadscore.engine.live.clock import StreamClock
from vadscore.engine.live.connection import ReceivedPacket, open_connection
from vadscore.engine.live.packet_ring import PacketRing, RingPacket, StreamTemplate
from vadscore.engine.video.container import DECODER_OPTIONS
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.metadata import read_pixel_aspect
from vadscore.errors import InputError
from vadscore.network.addresses import Address

MAX_STREAM_LAG_S = 3.0
"""From a frame's capture to its arrival. A stream that exceeds this for a whole timeout is disconnected."""

_MAX_TIMESTAMP_JUMP_S = 10.0
"""A recording's clock is reset at a frame whose time differs from the current time by more than this."""
_LOOKAHEAD_S = 1.0
_MAX_LOOKAHEAD_BYTES = 32 << 20
_MAX_LOOKAHEAD_PACKETS = 2048


class CameraStream:
    """A `VideoSource` for one connection. It ends only by raising `InputError`, whose message omits the URL.

    Args:
        address: The camera's URL.
        timeout: Seconds of silence after which the connection fails.
        any_certificate: Whether to skip the verification of TLS certificates.
        resume_time: Frames captured over a second before this Unix time are dropped, as playlists begin in the past.
        packet_ring: Receives every packet, for the clips of alerts.
    """

    decoder = "pyav"
    expected_frames: int | None = None
    created: datetime | None = None
    truncated = False
    warning: str | None = None
    damage: str | None = None

    def __init__(
        self,
        address: Address,
        timeout: float,
        any_certificate: bool = False,
        resume_time: float = 0.0,
        packet_ring: PacketRing | None = None,
    ) -> None:
        self.start_time = math.inf
        """The Unix time of the first frame."""
        self._resume_time = resume_time
        self._timeout = timeout
        self._packet_ring = packet_ring
        self._ring_timestamp = 0.0
        self._clock = StreamClock()
        self._buffered_packets: deque[ReceivedPacket] = deque()
        self._deferred_error: InputError | None = None
        self._connection = open_connection(address, timeout, any_certificate)
        self._video_stream = self._connection.video_stream
        self._packets = self._connection.packets
        self._remaining_frames = self._timestamp_frames()
        try:
            self._probe_stream()
        except BaseException:
            self.close()
            raise

    def frames(self) -> Iterator[PyAVFrame]:
        yield self._first_frame.pop()
        yield from self._remaining_frames

    def close(self) -> None:
        self._remaining_frames.close()
        self._connection.close()

    def _probe_stream(self) -> None:
        container = self._connection.container
        demuxer = container.format
        self._has_timestamps = not demuxer.flags & Flags.no_timestamps.value and demuxer.name != "mpjpeg"
        # A finite file would arrive all at once, so it is paced by its timestamps.
        if demuxer.name in ("rtsp", "hls"):
            self._is_recording = bool(container.duration)
        else:
            self._is_recording = (container.size or 0) > 0
        self._buffer_packets()
        self.fps = self._estimate_fps()
        self._first_frame = [next(self._remaining_frames)]
        self.size = self._first_frame[0].size

    def _buffer_packets(self) -> None:
        """Read up to the live edge, to measure the frame rate and the age of the first packets."""
        deadline = time.time() + _LOOKAHEAD_S
        byte_count = 0
        max_packet_count = 32 if self._is_recording else _MAX_LOOKAHEAD_PACKETS
        try:
            for received in self._packets:
                self._buffered_packets.append(received)
                byte_count += received.packet.size
                if not self._is_recording and (timestamp := self._pts_to_seconds(received.packet.pts)) is not None:
                    self._clock.update_offset(timestamp, received.arrival_time)
                if received.arrival_time > deadline:  # An RTSP server paces a recording too.
                    max_packet_count = 4
                if len(self._buffered_packets) >= max_packet_count or byte_count > _MAX_LOOKAHEAD_BYTES:
                    return
        except InputError as error:
            self._deferred_error = error

    def _estimate_fps(self) -> float:
        """Return a declared rate that matches the measured one, or else the latter, rounded so that prompts match."""
        stream = self._video_stream
        header_rates = stream.cctx.framerate, stream.average_rate, stream.guessed_rate
        declared_rates = [float(rate) for rate in header_rates if rate and 0 < rate <= 240]
        timestamps = (self._pts_to_seconds(packet.pts) for packet, _ in self._buffered_packets)
        times = [timestamp for timestamp in timestamps if timestamp is not None]
        if not times and not self._is_recording:
            # The packets that FFmpeg read while probing arrive at the same instant.
            arrival_times = [received.arrival_time for received in self._buffered_packets]
            times = [arrival_time for arrival_time in arrival_times if arrival_time > arrival_times[0] + 0.02]
        intervals = np.diff(np.unique(times))
        if len(intervals) < 2:
            return declared_rates[0] if declared_rates else 25.0
        measured_rate = float(1 / (np.median(intervals) if self._has_timestamps else intervals.mean()))
        matching_rates = (rate for rate in declared_rates if abs(measured_rate / rate - 1) < 0.04)
        return next(matching_rates, min(max(round(measured_rate, 0 if measured_rate > 2 else 1), 0.1), 240.0))

    def _timestamp_frames(self) -> Generator[PyAVFrame, None, None]:
        seconds = 0.0
        timestamp: float | None = None
        last_on_time = time.monotonic()
        for av_frame, arrival_time, is_unbuffered in self._decode_packets():
            if (frame_timestamp := self._pts_to_seconds(av_frame.pts)) is not None:
                timestamp = frame_timestamp
            elif timestamp is not None:
                timestamp += 1 / self.fps
            if self._is_recording:
                timestamp = timestamp or 0.0
                self._sleep_until(timestamp)
                arrival_time = time.time()
            elif timestamp is not None and is_unbuffered:
                self._clock.update_offset(timestamp, arrival_time)
            capture_time = arrival_time if timestamp is None else min(self._clock.to_unix_time(timestamp), arrival_time)
            if (lag := arrival_time - capture_time) < MAX_STREAM_LAG_S:
                last_on_time = time.monotonic()
            elif time.monotonic() - last_on_time > self._timeout:
                raise InputError(f"the stream fell {lag:.0f} s behind: the network or the decoder is too slow")
            if self.start_time == math.inf:
                if capture_time < self._resume_time - 1:
                    continue
                self.start_time = max(capture_time, self._resume_time)
            seconds = max(seconds, capture_time - self.start_time)
            yield PyAVFrame(av_frame, seconds, read_pixel_aspect(self._video_stream))

    def _sleep_until(self, timestamp: float) -> None:
        if not abs(self._clock.to_unix_time(timestamp) - time.time()) < _MAX_TIMESTAMP_JUMP_S:
            self._clock = StreamClock()
            self._clock.update_offset(timestamp, time.time())
        time.sleep(max(self._clock.to_unix_time(timestamp) - time.time(), 0))

    def _decode_packets(self) -> Iterator[tuple[av.VideoFrame, float, bool]]:
        """Yield each frame, its packet's arrival time, and whether that packet bypassed the lookahead buffer."""
        context = self._video_stream.cctx
        # Cameras are decoded in parallel, so only the largest frames need threads. Each thread adds a frame of delay.
        context.thread_type = "AUTO"
        context.thread_count = 4 if context.width * context.height > 2**21 else 1
        context.options = dict(DECODER_OPTIONS)
        last_decoded = time.monotonic()
        template = StreamTemplate(self._video_stream) if self._packet_ring else None
        while True:
            is_unbuffered = not self._buffered_packets
            try:
                if is_unbuffered and self._deferred_error:
                    raise self._deferred_error
                packet, arrival_time = next(self._packets) if is_unbuffered else self._buffered_packets.popleft()
            except InputError:
                with suppress(av.FFmpegError):
                    yield from ((av_frame, time.time(), False) for av_frame in context.decode(None))
                raise
            if self._packet_ring and template and packet.size:
                self._packet_ring.append(self._build_ring_packet(packet, arrival_time, template))
            with suppress(av.FFmpegError):  # A corrupt packet loses the frames up to the next keyframe.
                for av_frame in context.decode(packet):
                    yield av_frame, arrival_time, is_unbuffered
                    last_decoded = time.monotonic()
            if time.monotonic() - last_decoded > 3 * self._timeout:
                raise InputError("no frame of the stream can be decoded, or its frames are larger than 8K")

    def _build_ring_packet(self, packet: av.Packet, arrival_time: float, template: StreamTemplate) -> RingPacket:
        timestamp = self._pts_to_seconds(packet.pts)
        if self._is_recording:
            capture_time = time.time()
        else:
            capture_time = arrival_time if timestamp is None else min(self._clock.to_unix_time(timestamp), arrival_time)
        if timestamp is None:
            # The first packets of a connection may lack a timestamp that the later ones have.
            timestamp = self._ring_timestamp + 1 / self.fps if self._has_timestamps else capture_time
        self._ring_timestamp = timestamp
        return RingPacket(bytes(packet), packet.is_keyframe, timestamp, capture_time, template)

    def _pts_to_seconds(self, pts: int | None) -> float | None:
        time_base = self._video_stream.time_base
        return float(pts * time_base) if self._has_timestamps and pts is not None and time_base else None
