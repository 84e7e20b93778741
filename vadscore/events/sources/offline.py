"""The source `offline`: a live camera is down or frozen. Its events come from gaps, and have no frames."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vadscore.events.event import Event, create_event
from vadscore.events.filters import EventFilter, is_in_daily_range
from vadscore.events.query import EventQuery
from vadscore.events.rules import AlertOptions, AlertRule
from vadscore.events.sources.protocol import Detection, UnitDetector
from vadscore.messages import format_count
from vadscore.scores.learned import LearnedCorrection
from vadscore.scores.run import open_question
from vadscore.store.event_tables import VideoSpan, derive_event_id
from vadscore.store.gaps import Gap, read_gaps
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.reader import read_videos
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.site import CameraConfig

OFFLINE = "offline"
MIN_DURATION_S = 30.0
"""A reconnection after a network fault takes less than this."""
_MAX_GAP_DISTANCE_S = 0.01  # Between the gaps of one outage. Stored times are rounded to milliseconds.


class OfflineDetector:
    """Joins one camera's consecutive gaps of the cause `down` into outages."""

    def __init__(self, rule: AlertRule) -> None:
        self.rule = rule
        self.open_event: Event | None = None
        self._outage: Gap | None = None

    def add_unit(self, video: Video, unit: ScoredUnit) -> tuple[Event | None, Event | None]:
        return self.close_event(), None

    def add_gap(self, video: Video, gap: Gap, is_outage: bool) -> tuple[Event | None, Event | None]:
        if gap.cause != "down":
            return self.close_event(), None
        closed_event = None
        if self._outage and abs(gap.start - self._outage.end) <= _MAX_GAP_DISTANCE_S:
            gap = replace(self._outage, end=gap.end)
        else:
            closed_event = self.close_event()
        self._outage = outage = replace(gap, start=round(gap.start, 3), end=round(gap.end, 3))
        if outage.end - outage.start < self.rule.min_duration_s:
            return closed_event, None
        is_new = self.open_event is None
        self.open_event = _build_event(video, outage)
        return closed_event, self.open_event if is_new else None

    def close_event(self) -> Event | None:
        closed_event = self.open_event
        self.open_event = None
        self._outage = None
        return closed_event


def detect_events(query: EventQuery) -> Iterator[Detection]:
    """The outages of the cameras that have sent at least one frame to the run."""
    gaps_by_camera = defaultdict(list)
    for gap in read_gaps(query.run_directory):
        gaps_by_camera[gap.video].append(gap)
    if not gaps_by_camera and not query.source_types:
        return
    videos = read_videos(query.run_directory)
    cameras = [
        video
        for video in videos.values()
        if video.live and query.event_filter.matches_video(video) and query.includes_camera(OFFLINE, video)
    ]
    events = [
        event
        for video in cameras
        for event in _find_outages(_build_rule(query.metadata), video, gaps_by_camera[video.name])
        if _overlaps_filter(event, video, query.event_filter)
    ]
    run_without_rows = open_question(query.run_directory, None, (math.inf, math.inf))
    summary = format_count(len(cameras), "live camera")
    yield Detection(replace(run_without_rows, videos=videos), OFFLINE, OFFLINE, events, [], (), summary)


def build_rules(
    metadata: DetectorMetadata,
    camera_config: CameraConfig | None,
    options: AlertOptions,
    learned: LearnedCorrection | None,
) -> list[AlertRule]:
    return [_build_rule(metadata)]


def create_detector(run_directory: Path, rule: AlertRule) -> UnitDetector:
    return OfflineDetector(rule)


def restore_detectors(run_directory: Path, detectors: Mapping[str, Sequence[UnitDetector]], now: float) -> None:
    """An outage ends when `watch` stops, so there is no history to restore."""


def complete_event(run_directory: Path, event: Event, options: AlertOptions) -> Event:
    query = EventQuery.from_options(run_directory, type=OFFLINE, camera=event.video)
    matches = (stored for detection in detect_events(query) for stored in detection.events if stored.id == event.id)
    return next(matches, event)


def _build_rule(metadata: DetectorMetadata) -> AlertRule:
    return AlertRule(
        metadata.questions[0], 0.0, False, source_type=OFFLINE, title=OFFLINE, min_duration_s=MIN_DURATION_S
    )


def _find_outages(rule: AlertRule, video: Video, gaps: Sequence[Gap]) -> Iterator[Event]:
    detector = OfflineDetector(rule)
    closed_events = [detector.add_gap(video, gap, True)[0] for gap in gaps]
    return filter(None, [*closed_events, detector.close_event()])


def _build_event(video: Video, outage: Gap) -> Event:
    event_id = derive_event_id(OFFLINE, OFFLINE, video.name, round(1000 * outage.start))
    if video.start_time is None or outage.start < video.start_time:
        # Before its first frame a camera has no timeline, so the outage counts its seconds from its own start.
        video = replace(video, id=event_id, start_time=outage.start)
    start_s = outage.start - (video.start_time or 0.0)
    end_s = outage.end - (video.start_time or 0.0)
    event = create_event(
        video,
        OFFLINE,
        0,
        start_s,
        OFFLINE,
        end=0,
        end_s=end_s,
        peak_s=start_s,
        peak_unit=0,
        score=1.0,
        label="frozen" if "frozen" in outage.detail else "down",
        reason=outage.detail or None,
        video_spans=(VideoSpan(video.id, start_s, end_s),),
    )
    return replace(event, id=event_id)


def _overlaps_filter(event: Event, video: Video, event_filter: EventFilter) -> bool:
    event_time = event.time.timestamp() if event.time else 0.0
    start_time = max(event_time, event_filter.since)
    end_time = min(event_time + event.end_s - event.start_s, event_filter.until)
    if start_time >= end_time or not event_filter.between:
        return start_time < end_time
    # A daily range is at least a minute long, and recurs within 25 hours.
    times = np.append(np.arange(start_time, min(end_time, start_time + 25 * 3600), 60.0), end_time - 1e-3)
    return bool(is_in_daily_range(times, video.timezone, event_filter.between).any())
