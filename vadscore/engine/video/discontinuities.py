"""Forward jumps in a file's timestamps. A pause is preserved; a clock adjustment or an outlier is removed."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import av
import numpy as np

from vadscore.engine.video.metadata import MIN_PAUSE_FRAMES

MAX_REORDER_PACKETS = 20
"""The maximum distance between decoding and presentation order. Encoders emit at most 16 B-frames in a row."""

MAX_CONTINUOUS_STEP_S = 10
"""A longer step between timestamps is a pause or a discontinuity."""

MAX_PAUSE_S = 3590
"""A forward step of an hour or more is a clock adjustment, as for daylight saving. A shorter one is a pause."""


class TimedPacket(NamedTuple):
    """A video packet with its corrected timestamp."""

    packet: av.Packet
    time: float | None
    """Seconds on the file's clock."""
    after_gap: bool
    """Whether bytes appear to be missing before this packet."""
    discontinuity_s: float = 0.0
    """The forward jump that was removed from the clock at this packet."""


def remove_discontinuities(packets: Iterator[TimedPacket]) -> Iterator[TimedPacket]:
    """Yield `packets` with corrected times. At a jump it reads ahead, because earlier B-frames may still follow."""
    buffered: deque[TimedPacket] = deque()
    recent_times: deque[float] = deque(maxlen=MAX_REORDER_PACKETS)
    total_shift_s = 0.0
    for timed_packet in packets:
        if total_shift_s:
            timed_packet = _shift_packet(timed_packet, -np.inf, total_shift_s)
        while True:
            time = timed_packet.time
            # Comparing with the previous time first avoids computing the maximum for almost every packet.
            if (
                time is not None
                and recent_times
                and time - recent_times[-1] > MAX_CONTINUOUS_STEP_S
                and time - (latest_time := max(recent_times)) > MAX_CONTINUOUS_STEP_S
            ):
                next_packets = islice(packets, MAX_REORDER_PACKETS - len(buffered))
                buffered.extend(_shift_packet(packet, -np.inf, total_shift_s) for packet in next_packets)
                timed_packet, buffered = _correct_jump(timed_packet, time, latest_time, buffered)
                total_shift_s += timed_packet.discontinuity_s
                time = timed_packet.time
            if time is not None and not timed_packet.packet.is_discard:
                recent_times.append(time)
            yield timed_packet
            if not buffered:
                break
            timed_packet = buffered.popleft()


def _correct_jump(
    timed_packet: TimedPacket, time: float, latest_time: float, buffered: deque[TimedPacket]
) -> tuple[TimedPacket, deque[TimedPacket]]:
    """Classify the jump from `latest_time` to `time`, and correct `timed_packet` and the `buffered` ones after it."""
    midpoint = (latest_time + time) / 2
    buffered_times = [packet.time for packet in buffered if packet.time is not None]
    times = sorted([latest_time, time, *buffered_times])
    later_times = [value for value in times if value > midpoint]
    if len(later_times) == 1 and len(buffered) == MAX_REORDER_PACKETS and buffered_times:
        return timed_packet._replace(time=None), buffered  # an outlier
    step_s = later_times[0] - times[-len(later_times) - 1]
    median_step_s = float(np.percentile(np.diff(times), 50, method="lower"))
    if step_s <= max(MAX_PAUSE_S, MIN_PAUSE_FRAMES * median_step_s):
        return timed_packet, buffered  # a pause
    shift_s = step_s - median_step_s
    corrected = _shift_packet(timed_packet, midpoint, shift_s)._replace(discontinuity_s=shift_s)
    return corrected, deque(_shift_packet(packet, midpoint, shift_s) for packet in buffered)


def _shift_packet(timed_packet: TimedPacket, after_s: float, offset_s: float) -> TimedPacket:
    time = timed_packet.time
    return timed_packet._replace(time=time - offset_s) if time is not None and time > after_s else timed_packet
