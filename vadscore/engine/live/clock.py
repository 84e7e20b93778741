"""Converting a camera's timestamps to Unix time."""

import math

MAX_DRIFT = 1e-3
"""Seconds per second by which a camera's clock may run slow. A quartz oscillator is ten times as accurate."""
_MAX_BACKWARD_STEP_S = 2.0


class StreamClock:
    """Estimates the offset between timestamps and Unix time, given that arrival times jitter and timestamps drift.

    No frame arrives before it was captured, so the smallest difference of arrival time and timestamp is the offset.
    """

    def __init__(self) -> None:
        self._offset = math.inf
        self._last_timestamp = -math.inf
        self._last_arrival_time = math.inf

    def update_offset(self, timestamp: float, arrival_time: float) -> None:
        if timestamp < self._last_timestamp - _MAX_BACKWARD_STEP_S:
            self._offset = math.inf
        elapsed = max(arrival_time - self._last_arrival_time, 0)
        self._offset = min(self._offset + MAX_DRIFT * elapsed, arrival_time - timestamp)
        self._last_timestamp = timestamp
        self._last_arrival_time = arrival_time

    def to_unix_time(self, timestamp: float) -> float:
        return timestamp + self._offset
