"""A live camera's most recent packets, and their remuxing into an MP4 without decoding."""

import io
import math
import threading
from collections import deque
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream

MAX_RING_BYTES = 64 << 20
_MAX_TIMESTAMP_JUMP_S = 10.0
_TIME_BASE = Fraction(1, 90000)


class StreamTemplate:
    """A copy of a stream's codec parameters that outlives its connection."""

    def __init__(self, stream: VideoStream) -> None:
        self._container = av.open(io.BytesIO(), "w", format="null")
        self.stream = self._container.add_stream_from_template(stream, opaque=True)


class RingPacket(NamedTuple):
    data: bytes
    is_keyframe: bool
    timestamp_s: float
    """The presentation time on the stream's clock."""
    capture_time: float
    """Unix time."""
    template: StreamTemplate


class PacketRing:
    """Holds whole groups of pictures that cover the last `history_s`, within `MAX_RING_BYTES`. It is thread-safe."""

    def __init__(self, history_s: float) -> None:
        self.last_capture_time = -math.inf
        self._history_s = history_s
        self._groups: deque[list[RingPacket]] = deque()
        self._byte_count = 0
        self._held_times: list[float] = []
        self._lock = threading.Lock()

    def append(self, packet: RingPacket) -> None:
        with self._lock:
            if packet.is_keyframe:
                self._groups.append([])
            elif not self._groups or not _is_continuation(packet, self._groups[-1][-1]):
                return  # It cannot be decoded without its keyframe.
            self._groups[-1].append(packet)
            self._byte_count += len(packet.data)
            self.last_capture_time = packet.capture_time
            min_time = min([packet.capture_time - self._history_s, *self._held_times])
            while self._byte_count > MAX_RING_BYTES or (
                len(self._groups) > 1 and self._groups[1][0].capture_time <= min_time
            ):
                self._byte_count -= sum(len(expired.data) for expired in self._groups.popleft())

    def hold(self, start_time: float) -> None:
        """Keep the packets from the Unix time `start_time` on, until `take_packets` is called with it."""
        with self._lock:
            self._held_times.append(start_time)

    def take_packets(self, start_time: float, end_time: float, event_time: float) -> list[RingPacket]:
        """Release a hold, and return the packets from the last keyframe at or before `start_time` to `end_time`.

        If the camera reconnected in between, only the packets of the connection at `event_time` are returned.
        """
        with self._lock:
            self._held_times.remove(start_time)
            packets = [packet for group in self._groups for packet in group]
        selected: list[RingPacket] = []
        for packet in packets:
            is_discontinuous = selected and not _is_continuation(packet, selected[-1])
            if packet.capture_time > end_time or (is_discontinuous and packet.capture_time > event_time):
                break
            if is_discontinuous or (packet.is_keyframe and packet.capture_time <= start_time):
                selected = []
            selected.append(packet)
        return selected if selected and selected[-1].capture_time >= start_time else []


def remux_packets(packets: Sequence[RingPacket], rotation: int = 0) -> bytes:
    """Return an MP4 of `packets`, which players turn clockwise by `rotation` degrees."""
    first = packets[0]
    # In an open group of pictures, frames that are displayed before the keyframe refer to the previous group.
    packets = [packet for packet in packets if packet.timestamp_s >= first.timestamp_s]
    pts = np.rint([(packet.timestamp_s - first.timestamp_s) * _TIME_BASE.denominator for packet in packets]).astype(int)
    order = np.argsort(pts, kind="stable")
    steps = np.arange(len(pts))
    sorted_pts = np.maximum.accumulate(pts[order] - steps) + steps  # A muxer needs distinct timestamps.
    pts[order] = sorted_pts
    dts = sorted_pts - (sorted_pts - pts).max()  # RTP carries no decoding times, which B-frames need.
    durations = np.diff(sorted_pts)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream_from_template(first.template.stream, opaque=True)
        stream.time_base = _TIME_BASE
        container.metadata["comment"] = repr(first.capture_time)
        if rotation:
            stream.set_display_rotation(-rotation)
        for index, packet in enumerate(packets):
            output = av.Packet(packet.data)
            output.stream = stream
            output.time_base = _TIME_BASE
            output.pts = int(pts[index])
            output.dts = int(dts[index])
            output.duration = int(durations[min(index, len(durations) - 1)]) if len(durations) else 1
            output.is_keyframe = packet.is_keyframe
            container.mux(output)
    return buffer.getvalue()


def read_clip_start_time(path: Path) -> float | None:
    """Return the Unix time of the first frame of a clip from `remux_packets`, or None if it cannot be read."""
    try:
        with av.open(path) as container:
            return float(container.metadata["comment"])
    except (OSError, av.FFmpegError, KeyError, ValueError):
        return None


def _is_continuation(packet: RingPacket, previous: RingPacket) -> bool:
    return (
        packet.template is previous.template and abs(packet.timestamp_s - previous.timestamp_s) < _MAX_TIMESTAMP_JUMP_S
    )
