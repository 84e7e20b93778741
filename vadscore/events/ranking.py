"""Selecting the events of a run, and ranking them across its videos."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from vadscore.errors import NotFoundError, UsageError
from vadscore.events.calibration import Calibration, calibrate_on_run, format_duration
from vadscore.events.escalation import split_at_escalations
from vadscore.events.event import Event
from vadscore.events.filters import EventFilter
from vadscore.events.grouping import DEFAULT_MERGE_S, FloatArray, IndexArray, ScoreCurves, validate_rule
from vadscore.events.identity import identify_events
from vadscore.events.peaks import find_peak_ranges
from vadscore.events.rules import AlertOptions, build_rule, list_mark_times, list_site_questions
from vadscore.events.thresholds import AdaptiveThreshold, get_initial_threshold
from vadscore.messages import format_count, format_list
from vadscore.scores.run import Run
from vadscore.scores.unusual.run_scores import open_selection
from vadscore.store.reader import TimeRange, read_videos
from vadscore.store.segments import ALL_TIME
from vadscore.store.site import CameraConfig, find_camera_config, matches_camera
from vadscore.store.state import read_state

log = logging.getLogger(__name__)

DEFAULT_TOP = 10


class EventOptions(TypedDict, total=False):
    """The keywords that select events."""

    top: int | None
    threshold: float | None
    normal: Run | str | Path | None
    false_alarms_per_hour: float | None
    merge: float
    readout: str
    select: str | None
    camera: str | Sequence[str]
    since: str | datetime | None
    until: str | datetime | None
    between: str | None


@dataclass(frozen=True, eq=False)
class RankedEvents:
    """The row ranges of events, with the scores and the threshold that selected them."""

    run: Run
    curves: ScoreCurves
    row_ranges: IndexArray  # [events, (first, last, peak)]
    threshold: float | FloatArray | None
    """One value, or a value for each row. None if the highest peaks were selected."""
    calibration: Calibration | None
    incomplete: dict[str, str]

    def build_events(self, count: int | None = None) -> list[Event]:
        """The first `count` events, or all, with their stored IDs and marks."""
        events = self.curves.build_events(self.row_ranges[:count], self.threshold)
        with read_state(self.run.path) as connection:
            return identify_events(connection, events, self.run.videos)

    def describe_extent(self) -> str:
        """The number and the duration of the videos that passed the filter."""
        rows = self.curves.rows
        duration = format_duration(float((rows.end_s - rows.start_s)[self.curves.selected].sum()))
        video_count = len(np.unique(rows.get_video_indices()[self.curves.selected]))
        return f"{format_count(video_count, 'video')}, {duration}"

    def describe_rule(self) -> str:
        if self.threshold is None:
            return "the highest peaks"
        if isinstance(self.threshold, np.ndarray):
            return "each camera's threshold"
        if self.calibration is None:
            return f"threshold {self.threshold}"
        duration = format_duration(self.calibration.hours * 3600)
        return f"threshold {self.threshold}, at which {duration} of normal footage gave {self.calibration.alarm_count}"


def rank_events(
    run: Run | str | Path,
    top: int | None = None,
    threshold: float | None = None,
    normal: Run | str | Path | None = None,
    false_alarms_per_hour: float | None = None,
    merge: float = DEFAULT_MERGE_S,
    readout: str = "prob",
    select: str | None = None,
    camera: str | Sequence[str] = (),
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    between: str | None = None,
    default_top: int | None = DEFAULT_TOP,
    is_site_question: bool = False,
    site: tuple[CameraConfig, ...] | None = None,
) -> RankedEvents:
    """Select events by the keywords of `find_events`.

    Args:
        default_top: The value of `top` if no keyword says how to select. With None, events are those of `watch`: the
            default is each camera's threshold, and an escalation begins a new event.
        is_site_question: Whether `select` is a phrase of the site file, which applies only to the cameras that have it.
        site: Tables that replace the run's stored ones.
    """
    _validate_options(top, threshold, normal, false_alarms_per_hour)
    validate_rule(threshold, merge)
    event_filter = EventFilter.from_options(camera, since, until, between)
    if threshold is None and normal is None:
        top = top or default_top
    adaptive = top is None and threshold is None and normal is None
    run = with_site(_ensure_open(run, select, event_filter.get_read_range(adaptive)), site)
    answers = run.memoize("answers", select, partial(run.answers, select))
    curves = run.memoize(
        "curves", (select, readout, merge), partial(ScoreCurves.from_answers, answers, readout, merge, run.videos)
    )
    curves = replace(curves, selected=event_filter.select_rows(curves.rows, run.videos))
    incomplete = {}
    if is_site_question:
        configs = (find_camera_config(run.card.cameras, run.videos[name]) for name in curves.rows.videos)
        has_question = np.array([select in list_site_questions(config) for config in configs], bool)
        curves = replace(curves, selected=curves.selected & has_question[curves.rows.get_video_indices()])
    else:
        validate_filter(run, curves, event_filter)
        incomplete = run.memoize("incomplete", select, partial(run.incomplete, select))
    for name, reason in incomplete.items():
        log.warning(f"{name} is incomplete: {reason}")
    if top is not None:
        return RankedEvents(
            run, curves, curves.rank_ranges(*find_peak_ranges(curves, top))[:top], None, None, incomplete
        )

    calibration = None
    if normal is not None and false_alarms_per_hour is not None:
        normal_run = _ensure_open(normal, curves.rows.question.name)
        calibration = calibrate_on_run(run, curves, normal_run, false_alarms_per_hour, merge, readout)
        threshold = calibration.threshold
    thresholds = _compute_camera_thresholds(run, curves) if threshold is None else threshold
    ranges = curves.find_ranges_above(thresholds)
    if default_top is None:
        ranges = split_at_escalations(curves, thresholds, *ranges)
    row_ranges = curves.rank_ranges(*curves.filter_selected_ranges(*ranges))
    return RankedEvents(run, curves, row_ranges, thresholds, calibration, incomplete)


def with_site(run: Run, site: tuple[CameraConfig, ...] | None) -> Run:
    return run if site is None else replace(run, card=replace(run.card, cameras=site))


def _validate_options(top: int | None, threshold: float | None, normal: object, rate: float | None) -> None:
    if (normal is None) != (rate is None):
        raise UsageError("--normal and --false-alarms-per-hour go together: a run of normal footage, and a rate")
    if sum(option is not None for option in (top, threshold, normal)) > 1:
        raise UsageError("select events in one way: --top, --threshold, or --normal with --false-alarms-per-hour")
    if top is not None and top < 1:
        raise UsageError(f"top must be at least 1, got {top}")
    if rate is not None and not 0 < rate < math.inf:
        raise UsageError(f"false_alarms_per_hour must be above 0, got {rate:g}")


def _ensure_open(run: Run | str | Path, select: str | None, time_range: TimeRange = ALL_TIME) -> Run:
    return run if isinstance(run, Run) else open_selection(run, select, time_range)


def _compute_camera_thresholds(run: Run, curves: ScoreCurves) -> float | FloatArray:
    """The threshold of each row under its camera's `AlertRule`, or one value if all are equal."""
    rows = curves.rows
    if not rows.videos:
        return get_initial_threshold(run.card, rows.question)
    times = curves.compute_times()
    thresholds = np.empty(len(times))
    options = AlertOptions()
    for videos, timeline in curves.iterate_timelines():
        rule = build_rule(run.card, rows.question, find_camera_config(run.card.cameras, videos[0]), options)
        thresholds[timeline] = rule.threshold
        if rule.adaptive:
            adaptive_threshold = AdaptiveThreshold(rule.threshold)
            adaptive_threshold.set_marks(list_mark_times(run.excluded_spans, videos, rows.question))
            thresholds[timeline] = adaptive_threshold.update_thresholds(curves.score[timeline], times[timeline])
    return thresholds if np.ptp(thresholds) else float(thresholds[0])


def validate_filter(run: Run, curves: ScoreCurves, event_filter: EventFilter) -> None:
    """Refuse a camera or a time filter that no video of the run can match."""

    def list_unknown_cameras() -> list[str]:
        return [name for name in event_filter.cameras if not any(matches_camera(name, video) for video in videos)]

    videos = run.videos.values()
    if run.time_range != ALL_TIME and (list_unknown_cameras() or not curves.selected.any()):
        videos = read_videos(run.path).values()
    if unknown_cameras := list_unknown_cameras():
        cameras = sorted({video.camera_name for video in videos if video.camera_name})
        hint = f"its cameras are {format_list(cameras, 20)}" if cameras else "name its cameras with score --site"
        raise NotFoundError(f"{run.path} has no camera {unknown_cameras[0]!r}: {hint}")
    undated_names = [video.name for video in videos if video.start_time is None]
    if event_filter.filters_by_time and undated_names:
        if len(undated_names) == len(videos):
            raise UsageError(f"{run.path}: no video has a start time; give a time_format with score --site")
        log.warning(f"Videos without a start time are left out: {format_list(undated_names)}")
