"""The source `incident`: a question's score for the whole frame reaches the camera's threshold."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import VadscoreError
from vadscore.events.event import Event
from vadscore.events.grouping import FloatArray, IndexArray
from vadscore.events.query import EventQuery
from vadscore.events.ranking import DEFAULT_TOP, RankedEvents, rank_events
from vadscore.events.rules import AlertOptions, AlertRule, build_rule, list_mark_times, list_site_questions
from vadscore.events.sources.detection import build_detection
from vadscore.events.sources.protocol import Detection, UnitDetector
from vadscore.events.thresholds import BLOCK_S, AdaptiveThreshold, get_history_start
from vadscore.events.tracker import IncidentTracker
from vadscore.kernels.readouts import compute_readout
from vadscore.scores.correction import LEVEL_PERIOD_S, UnitCorrection, find_true_event_rows, get_correction_start
from vadscore.scores.learned import LearnedCorrection
from vadscore.scores.run import open_question
from vadscore.scores.tamper import TamperMonitor
from vadscore.store.event_tables import INCIDENT, read_marked_spans
from vadscore.store.gaps import Gap
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question, build_phrase_question
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.site import CameraConfig
from vadscore.store.state import read_state


def detect_events(query: EventQuery) -> Iterator[Detection]:
    """The events of the selected question. Alerts also have those of each camera's phrases from the site file."""
    options = query.options
    default_top = None if query.alerting else DEFAULT_TOP
    ranking = rank_events(query.run, default_top=default_top, site=query.site, **options)
    yield _build_detection(ranking, query)
    if not query.alerting or options.get("top") is not None or options.get("normal") is not None:
        return  # A rank and a calibrated threshold belong to one question.
    site_questions = {name for config in query.metadata.cameras for name in list_site_questions(config)}
    for question in query.metadata.questions:
        if question.name in site_questions and question.name != ranking.curves.rows.question.name:
            phrase_options = options | {"select": question.name}
            phrase_ranking = rank_events(
                query.run_directory, default_top=None, is_site_question=True, site=query.site, **phrase_options
            )
            yield _build_detection(phrase_ranking, query)


def _build_detection(ranking: RankedEvents, query: EventQuery) -> Detection:
    def build_events(row_ranges: IndexArray) -> list[Event]:
        events = ranking.curves.build_events(row_ranges, ranking.threshold)
        return [event for event in events if query.includes_camera(INCIDENT, ranking.run.videos[event.video])]

    return build_detection(ranking, query, INCIDENT, ranking.curves.rows.question.name, build_events)


def build_rules(
    metadata: DetectorMetadata,
    camera_config: CameraConfig | None,
    options: AlertOptions,
    learned: LearnedCorrection | None,
) -> list[AlertRule]:
    """A camera alerts on the selected question, or else on all phrases of `options`, and on its own phrases."""
    names = [build_phrase_question(phrase).name for phrase in options.ask] if options.select is None else []
    names += list_site_questions(camera_config)
    selected_question = learned.question if learned else metadata.get_question(options.select)
    questions = dict.fromkeys([selected_question, *map(metadata.get_question, names)])
    return [build_rule(metadata, question, camera_config, options) for question in questions]


class IncidentDetector:
    """Corrects a live camera's answers for its level, and tracks its threshold and its open event."""

    def __init__(self, run_directory: Path, rule: AlertRule) -> None:
        self.rule = rule
        self._run_directory = run_directory
        self._correction = UnitCorrection()
        self._adaptive_threshold = AdaptiveThreshold(rule.threshold) if rule.adaptive else None
        self._tracker = IncidentTracker(rule.question, rule.merge)
        self._tamper_monitor = TamperMonitor()
        self._marks_block = -math.inf

    @property
    def open_event(self) -> Event | None:
        return self._tracker.open_event

    def add_unit(self, video: Video, unit: ScoredUnit) -> tuple[Event | None, Event | None]:
        time = (video.start_time or 0.0) + unit.start_s
        if self._adaptive_threshold and time // BLOCK_S != self._marks_block:
            self._marks_block = time // BLOCK_S
            # The earlier marks stay in force if the database is unreadable, so that alerts go on.
            with suppress(VadscoreError), read_state(self._run_directory) as connection:
                marks = list_mark_times(read_marked_spans(connection), [video], self.rule.question)
                self._adaptive_threshold.set_marks(marks)
        self._tamper_monitor.add_unit(time, unit.scene.statistics if unit.scene else None)
        excluded = np.array([self._tamper_monitor.is_excluded])
        loglik, score, threshold = self.update_history(
            unit.loglik[self.rule.question][None], np.array([time]), excluded
        )
        box = unit.boxes.get(self.rule.question)
        return self._tracker.add_unit(video, unit, loglik[0], float(score[0]), float(threshold[0]), box)

    def add_gap(self, video: Video, gap: Gap, is_outage: bool) -> tuple[Event | None, Event | None]:
        return self.close_event() if is_outage else None, None

    def close_event(self) -> Event | None:
        return self._tracker.close_event()

    def update_history(
        self, loglik: NDArray[np.float32], times: FloatArray, excluded: NDArray[np.bool_]
    ) -> tuple[NDArray[np.float32], FloatArray, FloatArray]:
        """Add units that begin at `times` to the history. Returns their corrected `loglik`, scores and thresholds."""
        question = self.rule.question
        loglik = self._correction.correct_loglik(question, loglik, times, excluded)
        score = compute_readout(loglik, question.values, self.rule.readout)
        if self._adaptive_threshold:
            self._adaptive_threshold.exclude_times(times[excluded])
            return loglik, score, self._adaptive_threshold.update_thresholds(score, times)
        return loglik, score, np.full(len(score), self.rule.threshold)


def create_detector(run_directory: Path, rule: AlertRule) -> UnitDetector:
    return IncidentDetector(run_directory, rule)


def restore_detectors(run_directory: Path, detectors: Mapping[str, Sequence[UnitDetector]], now: float) -> None:
    """Only `LEVEL_PERIOD_S` of rows are in memory at a time."""
    by_question: dict[Question, dict[str, IncidentDetector]] = defaultdict(dict)
    for camera_name, camera_detectors in detectors.items():
        for detector in camera_detectors:
            by_question[detector.rule.question][camera_name] = cast(IncidentDetector, detector)
    for question, by_camera in by_question.items():
        adaptive = any(detector.rule.adaptive for detector in by_camera.values())
        history_start = get_history_start(now) if adaptive else get_correction_start(now)
        for start_time, end_time in pairwise([*np.arange(history_start, now, LEVEL_PERIOD_S).tolist(), math.inf]):
            run = open_question(run_directory, question.name, (start_time, end_time))
            rows = run.get_uncorrected_answers()
            excluded = find_true_event_rows(rows, run.videos, run.excluded_spans)
            for name, low, high in zip(rows.videos, rows.offsets[:-1], rows.offsets[1:], strict=True):
                times = (run.videos[name].start_time or 0.0) + rows.start_s[low:high]
                in_range = (start_time <= times) & (times < end_time)
                if name in by_camera and in_range.any():
                    loglik = rows.loglik[low:high][in_range]
                    by_camera[name].update_history(loglik, times[in_range], excluded[low:high][in_range])


def complete_event(run_directory: Path, event: Event, options: AlertOptions) -> Event:
    try:
        ranking = rank_events(
            run_directory,
            threshold=event.threshold,
            merge=options.merge,
            readout=options.readout,
            select=event.question,
            camera=event.video,
            since=event.time,
            default_top=None,
        )
    except VadscoreError:  # The question `learned` or the camera's rows have been removed since.
        return event
    stored_events = ranking.curves.build_events(ranking.row_ranges, event.threshold)
    matches = (stored for stored in stored_events if (stored.video, stored.start) == (event.video, event.start))
    return replace(next(matches, event), id=event.id, picture=event.picture)
