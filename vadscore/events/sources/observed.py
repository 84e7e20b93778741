"""An event source that is defined by one causal `Observer`, which both stored footage and live cameras feed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from vadscore.errors import ConflictError, VadscoreError
from vadscore.events.event import Event
from vadscore.events.grouping import IndexArray, ScoreCurves
from vadscore.events.observation import Observation
from vadscore.events.query import EventQuery
from vadscore.events.ranking import RankedEvents, validate_filter, with_site
from vadscore.events.rules import AlertOptions, AlertRule
from vadscore.events.sources.detection import build_detection
from vadscore.events.sources.protocol import Detection, UnitDetector
from vadscore.events.sources.stored_units import StoredUnits
from vadscore.events.tracker import EventTracker
from vadscore.scores.learned import LearnedCorrection
from vadscore.scores.run import open_question
from vadscore.scores.tamper import TamperMonitor
from vadscore.store.gaps import Gap
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question
from vadscore.store.records import Box, Scene, ScoredUnit, Span, Video
from vadscore.store.scene_columns import SCENE_FIELDS
from vadscore.store.site import CameraConfig, find_camera_config

_REPLAY_CHUNK_S = 6 * 3600.0  # of rows in memory at a time, at a restart


class Observer(Protocol):
    """Follows one timeline or live camera for one rule."""

    def observe(self, video: Video, span: Span, scene: Scene | None, excluded: bool) -> Observation | None:
        """What the next unit shows; None if it belongs to no event.

        `excluded` says that the unit was marked true or shows tampering, so that it must not enter a baseline.
        """


@dataclass(frozen=True)
class ObserverSource:
    source_type: str
    create_observer: Callable[[Path, AlertRule], Observer]
    history_s: float = 0.0
    """How far back units are replayed, for `--since` and at a restart of `watch`."""
    min_duration_s: float = 0.0
    merge_s: float | None = None
    """The longest dip within an event, if that is not the user's `merge`."""
    scene_columns: tuple[str, ...] = tuple(SCENE_FIELDS)
    """The parts of a stored scene that the observer reads."""

    def list_rules(self, base_rule: AlertRule, metadata: DetectorMetadata, query: EventQuery | None) -> list[AlertRule]:
        """The rules of the camera of `base_rule`. `query` is None for a live camera."""
        return [base_rule]

    def get_history_s(self, metadata: DetectorMetadata) -> float:
        return self.history_s

    def find_observations(self, units: StoredUnits, rows: slice, rule: AlertRule) -> dict[int, Observation]:
        """The observations of the timeline `rows`, by row of `units.curves`."""
        observer = self.create_observer(units.run.path, rule)
        observations = {}
        for row, (video, span, scene, excluded) in enumerate(units.iterate_rows(rows), rows.start):
            if scene and _has_phrase_and_zone(rule):
                scene = _select_region(scene, units.curves.rows.get_box(row))
            observation = observer.observe(video, span, scene, excluded)
            if observation := _apply_phrase(observation, rule, units.curves.score[row]):
                observations[row] = observation
        return observations

    def detect_events(self, query: EventQuery) -> Iterator[Detection]:
        metadata = query.metadata
        if not metadata.regions:
            if query.source_types:
                raise ConflictError(
                    f"{query.run_directory} has no {self.source_type} events, since it was scored without regions. "
                    "Score the footage into a new run with the default model"
                )
            return
        # In a call for several sources, the threshold is that of the question.
        threshold = query.options.get("threshold") if query.source_types == (self.source_type,) else None

        def list_camera_rules(camera_config: CameraConfig | None) -> list[AlertRule]:
            rule = self._build_base_rule(metadata, camera_config, query.merge)
            rule = replace(rule, threshold=threshold or 0.0, adaptive=threshold is None, alerting=query.alerting)
            return self.list_rules(rule, metadata, query)

        questions = {rule.question for config in (None, *metadata.cameras) for rule in list_camera_rules(config)}
        for question in filter(questions.__contains__, metadata.questions):
            yield from self._detect_in_rows(query, question, list_camera_rules)

    def build_rules(
        self,
        metadata: DetectorMetadata,
        camera_config: CameraConfig | None,
        options: AlertOptions,
        learned: LearnedCorrection | None,
    ) -> list[AlertRule]:
        if not metadata.regions:
            return []
        return self.list_rules(self._build_base_rule(metadata, camera_config, options.merge), metadata, None)

    def create_detector(self, run_directory: Path, rule: AlertRule) -> UnitDetector:
        return ObserverDetector(self.create_observer(run_directory, rule), rule)

    def restore_detectors(
        self, run_directory: Path, detectors: Mapping[str, Sequence[UnitDetector]], now: float
    ) -> None:
        if not any(detectors.values()):
            return
        chunk_starts = np.arange(now - self.history_s, now, _REPLAY_CHUNK_S).tolist()
        for start_time, end_time in pairwise([*chunk_starts, math.inf]):
            run = open_question(run_directory, None, (start_time, end_time))
            curves = ScoreCurves.from_answers(run.get_uncorrected_answers(), videos=run.videos)
            times = curves.compute_times()
            units = StoredUnits(run, curves, self.scene_columns)
            for (video, *_), rows in curves.iterate_timelines():
                observers = [cast(ObserverDetector, detector).observer for detector in detectors.get(video.name, ())]
                low, high = (rows.start + np.searchsorted(times[rows], (start_time, end_time))).tolist()
                if observers:
                    self.replay_rows(observers, units, slice(low, high))

    def replay_rows(self, observers: Sequence[Observer], units: StoredUnits, rows: slice) -> None:
        for unit in units.iterate_rows(rows):
            for observer in observers:
                observer.observe(*unit)

    def complete_event(self, run_directory: Path, event: Event, options: AlertOptions) -> Event:
        query = EventQuery.from_options(run_directory, True, camera=event.video, since=event.time, merge=options.merge)
        try:
            stored_events = [stored for detection in self.detect_events(query) for stored in detection.events]
        except VadscoreError:  # The camera's rows have been removed since.
            return event
        matches = (stored for stored in stored_events if stored.id == event.id)
        return replace(next(matches, event), picture=event.picture)

    def _build_base_rule(
        self, metadata: DetectorMetadata, camera_config: CameraConfig | None, merge: float
    ) -> AlertRule:
        return AlertRule(
            metadata.questions[0],
            threshold=0.0,
            adaptive=True,
            merge=merge if self.merge_s is None else self.merge_s,
            source_type=self.source_type,
            title=self.source_type,
            min_duration_s=self.min_duration_s,
            camera_config=camera_config,
        )

    def _detect_in_rows(
        self, query: EventQuery, question: Question, list_rules: Callable[[CameraConfig | None], list[AlertRule]]
    ) -> Iterator[Detection]:
        """A detection for each name of the rules that read the rows of `question`."""
        start_time, end_time = query.event_filter.get_read_range()
        start_time = min(start_time, query.event_filter.since - self.get_history_s(query.metadata))
        run = with_site(open_question(query.run_directory, question.name, (start_time, end_time)), query.site)
        merge = query.merge if self.merge_s is None else self.merge_s
        curves = ScoreCurves.from_answers(run.answers(), merge=merge, videos=run.videos)
        curves = replace(curves, selected=query.event_filter.select_rows(curves.rows, run.videos))
        if query.source_types:
            validate_filter(run, curves, query.event_filter)
        timelines: dict[str, list[tuple[slice, AlertRule]]] = defaultdict(list)
        for (video, *_), rows in curves.iterate_timelines():
            if curves.selected[rows].any() and query.includes_camera(self.source_type, video):
                for rule in list_rules(find_camera_config(query.metadata.cameras, video)):
                    if rule.question == question:
                        timelines[rule.name].append((rows, rule))
        units = StoredUnits(run, curves, self.scene_columns)
        for rule_name, rule_timelines in timelines.items():
            observations: dict[int, Observation] = {}
            has_rule = np.zeros(len(curves.score), bool)
            for rows, rule in rule_timelines:
                observations |= self.find_observations(units, rows, rule)
                has_rule[rows] = True
            score = np.full(len(has_rule), -np.inf)
            score[list(observations)] = [observation.score for observation in observations.values()]
            rule_curves = replace(curves, score=score, selected=curves.selected & has_rule)
            ranges = rule_curves.filter_selected_ranges(*rule_curves.find_ranges_above(0.0))
            ranking = RankedEvents(run, rule_curves, rule_curves.rank_ranges(*ranges), 0.0, None, {})
            build_events = partial(_build_events, rule_curves, observations, rule)
            detection = build_detection(ranking, query, self.source_type, rule_name, build_events)
            yield replace(detection, summary=ranking.describe_extent())


def _build_events(
    curves: ScoreCurves, observations: Mapping[int, Observation], rule: AlertRule, row_ranges: IndexArray
) -> list[Event]:
    events = curves.build_events(row_ranges, None, rule.source_type, rule.name)
    return [
        replace(event, threshold=observations[first].threshold, **observations[peak].get_peak_fields())
        for event, (first, _, peak) in zip(events, row_ranges.tolist(), strict=True)
        if event.end_s - event.start_s >= rule.min_duration_s
    ]


def _has_phrase_and_zone(rule: AlertRule) -> bool:
    return bool(rule.site_rule and rule.site_rule.ask and rule.site_rule.zone)


def _select_region(scene: Scene, phrase_box: Box | None) -> Scene:
    """Return `scene` with only the region whose crop matched the phrase, so that no other can satisfy a zone."""
    return replace(scene, regions=tuple(region for region in scene.regions if region.box == phrase_box))


def _apply_phrase(observation: Observation | None, rule: AlertRule, phrase_score: float) -> Observation | None:
    """A site rule with `ask` holds only where its phrase reaches the threshold, and takes the phrase's score."""
    if observation is None or not (rule.site_rule and rule.site_rule.ask):
        return observation
    if phrase_score < rule.threshold:
        return None
    return replace(observation, score=float(phrase_score), threshold=rule.threshold)


class ObserverDetector:
    """Groups a live camera's observations. An event is announced once it has lasted the rule's `min_duration_s`."""

    def __init__(self, observer: Observer, rule: AlertRule) -> None:
        self.rule = rule
        self.observer = observer
        self._tracker = EventTracker(rule.source_type, rule.name, rule.merge)
        self._tamper_monitor = TamperMonitor()
        self._is_announced = False

    @property
    def open_event(self) -> Event | None:
        return self._tracker.open_event

    def add_unit(self, video: Video, unit: ScoredUnit) -> tuple[Event | None, Event | None]:
        closed_event = self._report_closed(self._tracker.advance(unit))
        self._tamper_monitor.add_unit(
            (video.start_time or 0.0) + unit.start_s, unit.scene.statistics if unit.scene else None
        )
        scene = unit.scene
        if scene and _has_phrase_and_zone(self.rule):
            scene = _select_region(scene, unit.boxes.get(self.rule.question))
        observation = self.observer.observe(video, unit, scene, self._tamper_monitor.is_excluded)
        observation = observation and _apply_phrase(observation, self.rule, unit.score(select=self.rule.question.name))
        if observation is None:
            return closed_event, None
        event = self._tracker.extend(video, unit, observation)
        if self._is_announced or event.end_s - event.start_s < self.rule.min_duration_s:
            return closed_event, None
        self._is_announced = True
        return closed_event, event

    def add_gap(self, video: Video, gap: Gap, is_outage: bool) -> tuple[Event | None, Event | None]:
        return self.close_event() if is_outage else None, None

    def close_event(self) -> Event | None:
        return self._report_closed(self._tracker.close_event())

    def _report_closed(self, event: Event | None) -> Event | None:
        """An event that was never announced has no end either."""
        if event is None or not self._is_announced:
            return None
        self._is_announced = False
        return event
