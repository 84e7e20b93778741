"""The source `object`: a person, vehicle, bicycle or animal, or a thing left or taken, matches a rule.

An event lasts while any matching track is present, so a group, or a track that breaks in two, is one event.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vadscore.errors import NotFoundError
from vadscore.events.filters import is_in_daily_range
from vadscore.events.observation import Observation
from vadscore.events.query import EventQuery
from vadscore.events.rules import OBJECT, AlertOptions, AlertRule, build_rule
from vadscore.events.sources.observed import ObserverSource
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import build_phrase_question
from vadscore.store.records import Region, Scene, Span, Video
from vadscore.store.site import CameraConfig
from vadscore.store.site_rules import OBJECT_CLASSES, STATIC_OBJECT_CLASSES, Polygon, Rule, parse_daily_range

# A stopped track counts for a limited time, or a parked car would be one endless event that hides the next car.
_STOPPED_HOLD_S = 30.0
_STANDING_HOLD_S = 600.0  # for a person, an animal or an abandoned thing


def is_in_zone(box: tuple[float, float, float, float], polygon: Polygon) -> bool:
    """Whether the bottom centre of `box` lies in `polygon`, by the even-odd rule."""
    # An object at the edge of the frame belongs to a zone that is drawn along that edge.
    x, y = (min(max(value, 1e-6), 1 - 1e-6) for value in ((box[0] + box[2]) / 2, box[3]))
    crossings = (
        (y0 > y) != (y1 > y) and x < x0 + (y - y0) / (y1 - y0) * (x1 - x0)
        for (x0, y0), (x1, y1) in zip(polygon, (*polygon[1:], polygon[0]), strict=True)
    )
    return sum(crossings) % 2 == 1


def count_occupancy(scene: Scene, camera_config: CameraConfig | None) -> Counter[tuple[str, str | None]]:
    """The number of objects by class and zone. The zone None is the whole frame."""
    zones = camera_config.zones if camera_config else {}
    return Counter(
        (region.object_class, zone)
        for region in scene.regions
        if region.object_class in OBJECT_CLASSES
        for zone in (None, *(name for name, polygon in zones.items() if is_in_zone(region.box, polygon)))
    )


class ObjectObserver:
    def __init__(self, run_directory: Path, rule: AlertRule) -> None:
        assert rule.site_rule
        self._rule = rule.site_rule
        self._threshold = None if self._rule.ask else rule.fixed_threshold
        self._zones = rule.camera_config.zones if rule.camera_config else {}
        self._timezone = rule.camera_config.timezone if rule.camera_config else None
        self._daily_range = parse_daily_range("between", self._rule.between) if self._rule.between else None
        hold_s = _STOPPED_HOLD_S if self._rule.object in ("vehicle", "bicycle", None) else _STANDING_HOLD_S
        self._hold_s = hold_s + rule.min_duration_s
        self._last_motion_times: dict[int, float] = {}  # by track; for one that never moved, when it was first seen

    def observe(self, video: Video, span: Span, scene: Scene | None, excluded: bool) -> Observation | None:
        time = (video.start_time or 0.0) + span.start_s
        all_regions = scene.regions if scene else ()
        self._last_motion_times = {
            region.track: time if region.state == "moving" else self._last_motion_times.get(region.track, time)
            for region in all_regions
        }
        regions = [
            region
            for region in all_regions
            if self._matches_rule(region) and time - self._last_motion_times[region.track] <= self._hold_s
        ]
        needs_region = self._rule.object or self._rule.zone
        if (needs_region and not regions) or not self._is_active(video, time):
            return None
        if not regions:
            return Observation(1.0, self._rule.ask)
        region = max(regions, key=lambda region: region.class_score)
        # The class of a thing that was left or taken follows from its track, not from a score.
        score = 1.0 if self._rule.object in STATIC_OBJECT_CLASSES else float(region.class_score)
        if self._threshold is not None and score < self._threshold:
            return None
        zone = self._rule.zone or next(
            (name for name, zone in self._zones.items() if is_in_zone(region.box, zone)), None
        )
        box = region.box if needs_region else None
        return Observation(score, self._rule.object or self._rule.ask, self._threshold, box, zone if box else None)

    def _matches_rule(self, region: Region) -> bool:
        if self._rule.object and region.object_class != self._rule.object:
            return False
        return self._rule.zone is None or is_in_zone(region.box, self._zones[self._rule.zone])

    def _is_active(self, video: Video, time: float) -> bool:
        """An undated video has no time of day, so a rule with `between` does not hold in it."""
        if self._daily_range is None:
            return True
        timezone = self._timezone or video.timezone
        return video.start_time is not None and bool(
            is_in_daily_range(np.array([time]), timezone, self._daily_range)[0]
        )


@dataclass(frozen=True)
class ObjectSource(ObserverSource):
    def list_rules(self, base_rule: AlertRule, metadata: DetectorMetadata, query: EventQuery | None) -> list[AlertRule]:
        """The camera's rules. `--object` and `--zone` replace them, and a camera without any has one for each class."""
        config = base_rule.camera_config
        site_rules = config.rules if config else ()
        is_requested = bool(query and query.source_types) or OBJECT in ((config and config.alerts) or ())
        if query and (query.object_class or query.zone):
            classes = [query.object_class] if query.object_class else OBJECT_CLASSES + STATIC_OBJECT_CLASSES
            site_rules = tuple(Rule(object_class, zone=query.zone) for object_class in classes)
        elif is_requested and not site_rules:
            site_rules = tuple(map(Rule, OBJECT_CLASSES + STATIC_OBJECT_CLASSES))
        zones = config.zones if config else {}
        return [
            _build_object_rule(base_rule, metadata, site_rule)
            for site_rule in dict.fromkeys(site_rules)
            if site_rule.zone is None or site_rule.zone in zones
        ]

    def get_history_s(self, metadata: DetectorMetadata) -> float:
        durations_s = (rule.min_duration for config in metadata.cameras for rule in config.rules)
        return self.history_s + max(durations_s, default=0)


def _build_object_rule(base_rule: AlertRule, metadata: DetectorMetadata, site_rule: Rule) -> AlertRule:
    title = str(site_rule.object or site_rule.ask)
    title += f" in {site_rule.zone}" if site_rule.zone else ""
    title += f" between {site_rule.between}" if site_rule.between else ""
    title += f" for {site_rule.min_duration:g} s" if site_rule.min_duration else ""
    rule = replace(base_rule, title=title, min_duration_s=site_rule.min_duration, site_rule=site_rule)
    if site_rule.ask is None:
        return rule
    question_name = build_phrase_question(site_rule.ask).name
    if all(question.name != question_name for question in metadata.questions):
        raise NotFoundError(
            f"the rule's phrase {site_rule.ask!r} is not scored in this run; run score with --site first"
        )
    question = metadata.get_question(question_name)
    threshold = build_rule(metadata, question, base_rule.camera_config, AlertOptions()).threshold
    return replace(rule, question=question, threshold=threshold, adaptive=False)


SOURCE = ObjectSource(OBJECT, ObjectObserver, history_s=2 * _STANDING_HOLD_S, scene_columns=("regions",))
