"""Reads a video stream's frame rate, pixel aspect ratio and creation time."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from statistics import median

import av
import numpy as np

DEFAULT_FPS = 25.0
"""The rate of a video that declares none, as in FFmpeg."""

MIN_PAUSE_FRAMES = 100
"""An interval of this many frame periods is a pause or a clock adjustment, and is excluded from the frame rate."""

_RATE_TOLERANCE = 0.04
_UNSET_CLOCK_DATES = (date(2000, 1, 1), date(2001, 1, 1))  # cameras' factory default; Matroska's epoch


def estimate_frame_rate(stream: av.VideoStream, demuxer: str, times: Sequence[float] | None) -> float:
    """Return the average frame rate outside pauses. `times` are the first packets', or None for a raw stream."""
    rates = [stream.average_rate, stream.guessed_rate, stream.cctx.framerate]
    if times is None:  # The demuxer of a raw stream reports a default, whereas the codec may know the true rate.
        rates.reverse()
    declared_fps = next((float(rate) for rate in rates if rate and rate > 0), DEFAULT_FPS)
    intervals = np.diff(sorted(set(times or ())))
    if len(intervals) < 2:
        return declared_fps
    median_interval = median(intervals.tolist())
    min_pause_s = MIN_PAUSE_FRAMES * median_interval
    matches_median = abs(median_interval * declared_fps - 1) < _RATE_TOLERANCE
    if demuxer == "mov" and stream.frames and intervals.max() < min_pause_s:
        # An MP4's rate is computed from every frame's duration, so only a later pause can distort it.
        if matches_median:
            return declared_fps
        intervals = read_index_intervals(stream)
        if not len(intervals) or intervals.max() < min_pause_s:
            return declared_fps
    # Other formats declare the recorder's setting, which the timestamps may contradict.
    intervals = intervals[intervals < min_pause_s]
    if matches_median or not intervals.sum() > 0 or abs(intervals.mean() * declared_fps - 1) < _RATE_TOLERANCE:
        return declared_fps
    has_packet_per_field = stream.cctx.field_order > 1 and abs(intervals.mean() * declared_fps - 0.5) < 0.02
    return declared_fps if has_packet_per_field else round(float(1 / intervals.mean()), 9)


def read_index_intervals(stream: av.VideoStream) -> np.ndarray:
    """Return the seconds between consecutive index entries. An MP4 has one entry per frame."""
    return np.diff([entry.timestamp for entry in stream.index_entries]) * float(stream.time_base or 0)


def read_pixel_aspect(stream: av.VideoStream) -> float:
    """Return a pixel's width divided by its height. Rounding errors and implausible ratios give 1."""
    ratio = float(stream.sample_aspect_ratio or stream.cctx.sample_aspect_ratio or 1)
    return ratio if 1 / 3 <= ratio <= 3 and abs(ratio - 1) > 0.01 else 1.0


def read_creation_time(stream: av.VideoStream, demuxer: str, first_s: float | None) -> datetime | None:
    """Return the creation time. It is naive where the format stores the recorder's wall clock, as DAV and AVI do."""
    tags = stream.container.metadata
    values = [
        tags.get("com.apple.quicktime.creationdate"),
        tags.get("creation_time"),
        stream.metadata.get("creation_time"),
    ]
    if demuxer == "dhav" and first_s is not None:  # DAV timestamps are wall-clock times.
        values = [datetime.fromtimestamp(first_s, UTC).replace(tzinfo=None).isoformat()]
    for value in filter(None, values):
        with suppress(ValueError):
            time = datetime.fromisoformat(value)
            if time.year >= 1990 and time.date() not in _UNSET_CLOCK_DATES:
                return time
    return None
