"""Selecting events by camera and clock time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError
from vadscore.events.grouping import MAX_MERGE_S
from vadscore.events.thresholds import get_history_start
from vadscore.scores.answers import Answers
from vadscore.scores.correction import get_correction_start
from vadscore.store.records import Video
from vadscore.store.site import matches_camera
from vadscore.store.site_rules import parse_daily_range
from vadscore.store.times import parse_time

_DAY_S = 86400
_QUARTER_HOUR_S = 900  # No time zone changes its UTC offset within a quarter of an hour.


@dataclass(frozen=True)
class EventFilter:
    cameras: tuple[str, ...] = ()
    since: float = -math.inf
    until: float = math.inf
    between: tuple[int, int] | None = None
    """Seconds since midnight in each camera's time zone. The range may wrap around midnight."""

    @classmethod
    def from_options(
        cls,
        camera: str | Sequence[str] = (),
        since: str | datetime | None = None,
        until: str | datetime | None = None,
        between: str | None = None,
    ) -> Self:
        start_time = -math.inf if since is None else parse_time("--since", since)
        end_time = math.inf if until is None else parse_time("--until", until, second_fold=True)
        if start_time >= end_time:
            raise UsageError(f"--since {since} is not before --until {until}")
        time_range = None if between is None else parse_daily_range("--between", between)
        return cls((camera,) if isinstance(camera, str) else tuple(camera), start_time, end_time, time_range)

    @property
    def filters_by_time(self) -> bool:
        return (self.since, self.until, self.between) != (-math.inf, math.inf, None)

    def get_read_range(self, adaptive: bool = False) -> tuple[float, float]:
        """The Unix times of all rows that affect the selected events, with those of `adaptive` thresholds."""
        get_start = get_history_start if adaptive else get_correction_start
        start_time = self.since if self.since == -math.inf else get_start(self.since - MAX_MERGE_S)
        return start_time, self.until + MAX_MERGE_S

    def matches_video(self, video: Video) -> bool:
        return not self.cameras or any(matches_camera(camera, video) for camera in self.cameras)

    def select_rows(self, rows: Answers, videos: Mapping[str, Video]) -> NDArray[np.bool_]:
        """A mask of the rows that pass the filter."""
        if not (self.cameras or self.filters_by_time):
            return np.ones(len(rows.unit), bool)
        records = [videos[name] for name in rows.videos]
        video_indices = rows.get_video_indices()
        selected = np.array(list(map(self.matches_video, records)), bool)[video_indices]
        if not self.filters_by_time:
            return selected
        video_start_times = np.array([video.start_time for video in records], float)[video_indices]  # NaN if unknown
        start_times = video_start_times + rows.start_s
        end_times = video_start_times + rows.end_s
        selected &= (end_times > self.since) & (start_times < self.until)
        if self.between:
            for timezone in {video.timezone for video in records}:
                in_timezone = np.array([video.timezone == timezone for video in records], bool)[video_indices]
                indices = np.flatnonzero(selected & in_timezone)
                midpoints = (start_times[indices] + end_times[indices]) / 2
                selected[indices] = is_in_daily_range(midpoints, timezone, self.between)
        return selected


def is_in_daily_range(
    unix_times: NDArray[np.float64], timezone: str | None, daily_range: tuple[int, int]
) -> NDArray[np.bool_]:
    """A mask of the `unix_times` whose time of day lies in `daily_range`, which may wrap around midnight."""
    start_s, end_s = daily_range
    return (to_wall_clock(unix_times, timezone) - start_s) % _DAY_S < (end_s - start_s - 1) % _DAY_S + 1


def to_local_time(unix_time: float, timezone: str | None) -> datetime:
    """The time in `timezone`, or in this machine's time zone if that is None."""
    if timezone:
        return datetime.fromtimestamp(unix_time, ZoneInfo(timezone))
    return datetime.fromtimestamp(unix_time).astimezone()


def to_wall_clock(unix_times: NDArray[np.float64], timezone: str | None) -> NDArray[np.float64]:
    """`unix_times` plus the UTC offset that `timezone` has at each."""
    quarters, quarter_indices = np.unique(unix_times // _QUARTER_HOUR_S, return_inverse=True)
    offsets = [to_local_time(quarter * _QUARTER_HOUR_S, timezone).utcoffset() for quarter in quarters.tolist()]
    return unix_times + np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[quarter_indices]
