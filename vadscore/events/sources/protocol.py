"""What an event source provides, for stored footage and for live cameras."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from vadscore.events.event import Event
from vadscore.events.query import EventQuery
from vadscore.events.rules import AlertOptions, AlertRule
from vadscore.scores.learned import LearnedCorrection
from vadscore.scores.run import Run
from vadscore.store.event_tables import EvaluatedSpan
from vadscore.store.gaps import Gap
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.site import CameraConfig


@dataclass(frozen=True, eq=False)
class Detection:
    """The events of one source type and question in stored footage."""

    run: Run
    source_type: str
    question: str
    events: list[Event]
    """With derived IDs; `identify_events` gives them the stored ones."""
    evaluated_spans: list[EvaluatedSpan]
    """The footage that was examined, each span with whether its video has provisional rows of `--fast`."""
    rule_parameters: tuple[object, ...]
    """The options under which it was examined. With other options, the same footage can have new events."""
    summary: str


class UnitDetector(Protocol):
    """Applies one `AlertRule` to the units of one live camera."""

    rule: AlertRule

    @property
    def open_event(self) -> Event | None: ...

    def add_unit(self, video: Video, unit: ScoredUnit) -> tuple[Event | None, Event | None]:
        """Returns the event that this unit closed and the event that it opened. Either may be None."""

    def add_gap(self, video: Video, gap: Gap, is_outage: bool) -> tuple[Event | None, Event | None]:
        """As `add_unit`, for time without units. `is_outage` says that the last unit is over `MAX_OUTAGE_S` old."""

    def close_event(self) -> Event | None:
        """End the open event, if there is one, and return it."""


class EventSource(Protocol):
    """A module or an `ObserverSource`. IDs, marks, the JSON object and delivery are common to all sources."""

    def detect_events(self, query: EventQuery) -> Iterator[Detection]:
        """The events of stored footage. With `query.alerting`, those on which `watch` would have alerted."""

    def build_rules(
        self,
        metadata: DetectorMetadata,
        camera_config: CameraConfig | None,
        options: AlertOptions,
        learned: LearnedCorrection | None,
    ) -> list[AlertRule]:
        """The rules of one live camera."""

    def create_detector(self, run_directory: Path, rule: AlertRule) -> UnitDetector: ...

    def restore_detectors(
        self, run_directory: Path, detectors: Mapping[str, Sequence[UnitDetector]], now: float
    ) -> None:
        """Give this source's `detectors`, by camera name, the history that the run has before the Unix time `now`."""

    def complete_event(self, run_directory: Path, event: Event, options: AlertOptions) -> Event:
        """An `event` that a kill left open, extended as far as the stored rows show it."""
