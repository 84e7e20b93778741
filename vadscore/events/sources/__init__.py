"""Event sources. A new one is a module with an `ObserverSource` or its own `EventSource`, and a row in `SOURCES`."""

from dataclasses import replace

from vadscore.events.event import Event
from vadscore.events.identity import identify_events
from vadscore.events.query import EventQuery
from vadscore.events.rules import OBJECT, AlertOptions, AlertRule, is_alerting
from vadscore.events.sources import incident, objects, offline, tamper, unusual
from vadscore.events.sources.protocol import Detection, EventSource
from vadscore.scores.learned import LearnedCorrection
from vadscore.scores.unusual.run_scores import UNUSUAL
from vadscore.store.event_tables import INCIDENT
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.site import CameraConfig
from vadscore.store.state import read_state

SOURCES: dict[str, EventSource] = {
    INCIDENT: incident,
    OBJECT: objects.SOURCE,
    UNUSUAL: unusual.SOURCE,
    tamper.TAMPER: tamper.SOURCE,
    offline.OFFLINE: offline,
}
"""By `source_type`."""


def detect_events(query: EventQuery) -> list[Detection]:
    """The events of stored footage, as one detection for each source type and question or rule."""
    return [
        replace(detection, events=[event for event in detection.events if _matches_query(event, query)])
        for source_type, source in SOURCES.items()
        if query.includes_source(source_type)
        for detection in source.detect_events(query)
    ]


def list_events(query: EventQuery, detections: list[Detection]) -> list[Event]:
    """The events of `detections` with their stored IDs and marks, the highest first, and at most `top` of them."""
    with read_state(query.run_directory) as connection:
        events = [
            event
            for detection in detections
            for event in identify_events(connection, detection.events, detection.run.videos)
        ]
    return sorted(events, key=lambda event: -event.score)[: query.options.get("top")]


def build_alert_rules(
    metadata: DetectorMetadata,
    camera_config: CameraConfig | None,
    options: AlertOptions,
    learned: LearnedCorrection | None = None,
) -> list[AlertRule]:
    """The rules of one live camera, from all sources that its `alerts` allows.

    Args:
        metadata: The detector, with all questions that are scored.
        camera_config: The camera's table of the site file, if it has one.
        options: The options of `watch`.
        learned: The correction, if `options` selects the question `learned`.

    Raises:
        UsageError: `options` selects a question that the detector does not have.
    """
    return [
        rule
        for source_type, source in SOURCES.items()
        if is_alerting(source_type, camera_config)
        for rule in source.build_rules(metadata, camera_config, options, learned)
    ]


def _matches_query(event: Event, query: EventQuery) -> bool:
    return event.end_s - event.start_s >= query.min_duration_s and query.zone in (None, event.zone)
