"""Assigns presentation times to decoded frames and detects lost ones. Both decoders number their frames with it."""

import math
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Generic, TypeAlias, TypeVar

from vadscore.engine.video.container import Container
from vadscore.engine.video.discontinuities import MAX_CONTINUOUS_STEP_S, MAX_REORDER_PACKETS, TimedPacket

FrameT = TypeVar("FrameT")

_MAX_DUPLICATES = 10_000
"""Frames in one gap. A longer gap is more likely a corrupt timestamp."""

_Timestamp: TypeAlias = tuple[float, int, bool, bool]
"""Time, packet serial number, is_keyframe, is_discarded. A plain tuple, because one is created per frame."""


class Timeline(Generic[FrameT]):
    """A reorder buffer: each packet adds a timestamp, and decoded frames consume the timestamps in ascending order.

    This repairs timestamps that were stored in decoding order. A timestamp without a frame is a lost frame; the
    previous frame is duplicated in its place, so that later frames keep their indices.
    """

    def __init__(self, container: Container) -> None:
        self._container = container
        self._has_timestamps = container.has_timestamps
        self._period = 1 / container.fps
        context = container.stream.cctx
        is_interlaced = context.field_order > 1
        # A packet this close to another contains a second field, parameter sets or a hidden reference, not a frame.
        self._min_frame_interval = 0.6 * self._period if is_interlaced else min(0.002, self._period / 2)
        # Other codecs have packets that mean "no change". These two drop frames without reporting an error.
        self._has_frame_per_packet = context.name in ("h264", "hevc") and not is_interlaced
        self._reorder_depth = context.reorder_depth

        self._timestamps: list[_Timestamp] = []  # a heap
        self._pending_serials: set[int] = set()
        self._frames: deque[tuple[FrameT, bool]] = deque()
        self._recent_times: deque[float] = deque(maxlen=MAX_REORDER_PACKETS)
        self._gap_serials: deque[int] = deque(maxlen=256)
        self._packet_count = 0
        self._newest_serial = 0
        self._output_count = 0
        self._duplicate_count = 0
        self._shift = 0.0
        self._max_time = -math.inf
        self._origin = 0.0
        self._output_time = -math.inf
        self._last_frame: FrameT | None = None
        self._has_started = False
        self._decode_failed = False
        self._losses_are_counted = container.has_timestamps
        self._first_damage_s: float | None = None
        self.warning: str | None = None

    @property
    def is_damaged(self) -> bool:
        """Whether any frame so far was lost or corrupt."""
        return self._first_damage_s is not None

    def add_packet(self, timed_packet: TimedPacket) -> int:
        """Return the packet's serial number, which the decoder must return as the frame's pts."""
        packet, time, after_gap, jump_s = timed_packet
        is_keyframe = packet.is_keyframe
        is_discarded = packet.is_discard
        max_time = self._max_time
        serial = self._packet_count + 1
        if time is None:
            time = max_time + self._period if serial > 1 else 0.0
        else:
            time += self._shift
        if serial == 1:
            if self._container.demuxer == "mov":  # A corrupt keyframe loses its flag; the index retains it.
                is_keyframe = self._container.stream.index_entries[0].is_keyframe
        elif time <= max_time and not is_discarded and self._is_clock_restart(time, is_keyframe):
            jump_s = time - (max_time + self._period)
            time = max_time + self._period
            self._shift -= jump_s
        if jump_s and abs(jump_s) > 1 and self.warning is None:
            self.warning = f"the clock leaps by {jump_s:+.0f} s near frame {serial - 1}, which is ignored"
        self._recent_times.append(time)
        if time > max_time:
            self._max_time = time
        self._packet_count = serial
        heappush(self._timestamps, (time, serial, is_keyframe, is_discarded))
        self._pending_serials.add(serial)
        if after_gap:
            self._gap_serials.append(serial)
        return serial

    def record_decode_error(self) -> None:
        """Record that the decoder rejected a packet. That counts as damage only if a frame is then missing."""
        self._decode_failed = True

    def add_frame(self, serial: int | None, frame: FrameT, is_corrupt: bool = False) -> None:
        """Add the decoder's next frame. `is_corrupt` means that the decoder concealed errors in it."""
        pending_serials = self._pending_serials
        if serial is None or serial not in pending_serials:
            if not pending_serials:
                self._packet_count += 1
                self._max_time += self._period
                heappush(self._timestamps, (self._max_time, self._packet_count, False, False))
            serial = min(pending_serials, default=self._packet_count)
        pending_serials.discard(serial)
        if serial > self._newest_serial:
            self._newest_serial = serial
        self._frames.append((frame, is_corrupt))
        if is_corrupt and self._container.has_silent_packet_loss:
            self._gap_serials.append(serial)

    def pop_ready_frames(self) -> Iterator[tuple[FrameT, float]]:
        """Yield the frames whose position is final, each with its time in seconds from the first frame."""
        timestamps = self._timestamps
        frames = self._frames
        while frames:
            time, serial, _, is_discarded = timestamps[0]
            if serial in self._pending_serials:
                if serial >= self._newest_serial - MAX_REORDER_PACKETS:
                    return
                yield from self._emit_next()
            elif is_discarded or self._gap_serials:
                yield from self._emit_next()
            else:  # The common case of `_emit_next`, without creating a generator.
                heappop(timestamps)
                frame, is_corrupt = frames.popleft()
                yield self._output_frame(frame, time, is_corrupt)

    def flush(self) -> Iterator[tuple[FrameT, float]]:
        """Yield the remaining frames after the decoder is drained."""
        if self._container.early_end_reason:
            # The last frames may follow B-frames that were never read, so their indices are unknown.
            for _ in range(min(self._reorder_depth, len(self._frames))):
                self._frames.pop()
            while self._frames:
                yield from self._emit_next()
        else:
            while self._timestamps:
                yield from self._emit_next()

    def describe_damage(self) -> str | None:
        """After `flush`, return why the file is incomplete, or None if it is complete."""
        reasons = []
        if self._first_damage_s is not None:
            reasons.append(f"the file is damaged from {self._first_damage_s:.1f} s")
            if self._duplicate_count:
                reasons.append(f"the nearest frame replaces lost frames ({self._duplicate_count})")
            if not self._losses_are_counted:
                reasons.append("frames may be lost uncounted, because there are no usable timestamps")
        if self._container.early_end_reason:
            reasons.append(f"{self._container.early_end_reason} after {self._output_count} frames")
        return "; ".join(reasons) or None

    def _is_clock_restart(self, time: float, is_keyframe: bool) -> bool:
        """Only a B-frame may precede an earlier packet. Any other backward step is a restart, as in joined files."""
        if not self._recent_times:
            return False
        if is_keyframe:
            return time <= self._max_time - self._period / 2
        return (
            time <= self._max_time - MAX_CONTINUOUS_STEP_S and time <= min(self._recent_times) - MAX_CONTINUOUS_STEP_S
        )

    def _emit_next(self) -> Iterator[tuple[FrameT, float]]:
        time, serial, is_keyframe, is_discarded = heappop(self._timestamps)
        if serial in self._pending_serials:
            self._pending_serials.remove(serial)
            if self._is_lost(time, is_keyframe, is_discarded):
                yield from self._fill_gap(time, serial)
                yield self._duplicate_frame(time)
            return
        frame, is_corrupt = self._frames.popleft()
        if not is_discarded:
            yield from self._fill_gap(time, serial)
            yield self._output_frame(frame, time, is_corrupt)

    def _is_lost(self, time: float, is_keyframe: bool, is_discarded: bool) -> bool:
        self._has_started |= is_keyframe
        if not self._has_started:  # A recording that starts between keyframes starts at its first decodable frame.
            self._decode_failed = False
            return False
        next_time = self._timestamps[0][0] if self._timestamps else math.inf
        if is_discarded or min(time - self._output_time, next_time - time) < self._min_frame_interval:
            return False
        is_frame_expected = (
            self._decode_failed
            or self.is_damaged
            or (self._has_frame_per_packet and self._output_count > MAX_REORDER_PACKETS)
        )
        return is_frame_expected and (self._last_frame is not None or bool(self._frames))

    def _fill_gap(self, time: float, serial: int) -> Iterator[tuple[FrameT, float]]:
        """Fill the gap before `time` if bytes are missing near `serial`. Any other gap is a variable frame rate."""
        if not self._output_count or all(abs(serial - other) > MAX_REORDER_PACKETS for other in self._gap_serials):
            return
        start_time = self._output_time
        gap_s = time - start_time
        if self._container.allows_discontinuities and gap_s > MAX_CONTINUOUS_STEP_S:
            return  # A recorder may reset its continuity counters during a pause.
        step_count = round(gap_s / self._period)
        if step_count > self._get_max_gap_frames():
            self._first_damage_s = self._first_damage_s or start_time - self._origin
            self._losses_are_counted = False
            return
        for step in range(1, step_count):
            yield self._duplicate_frame(start_time + gap_s * step / step_count)

    def _get_max_gap_frames(self) -> int:
        expected_count = self._container.expected_frames
        if expected_count is None or self._container.allows_discontinuities:
            return _MAX_DUPLICATES
        return min(_MAX_DUPLICATES, max(0, expected_count - self._output_count) + MAX_REORDER_PACKETS)

    def _duplicate_frame(self, time: float) -> tuple[FrameT, float]:
        self._duplicate_count += 1
        return self._output_frame(self._frames[0][0] if self._last_frame is None else self._last_frame, time, True)

    def _output_frame(self, frame: FrameT, time: float, is_corrupt: bool) -> tuple[FrameT, float]:
        frame_index = self._output_count
        if not frame_index:
            self._origin = time
            self._has_started = True
        if time > self._output_time:
            self._output_time = time
        self._last_frame = frame
        self._output_count = frame_index + 1
        seconds = self._output_time - self._origin if self._has_timestamps else frame_index * self._period
        if is_corrupt and self._first_damage_s is None:
            self._first_damage_s = seconds
        return frame, seconds
