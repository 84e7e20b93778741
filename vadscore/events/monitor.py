"""Turning the units of a live camera into alerts, and resuming after a restart."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from vadscore.errors import VadscoreError
from vadscore.events.alerts import Alert
from vadscore.events.event import Event
from vadscore.events.rules import AlertOptions, AlertRule
from vadscore.events.sources import SOURCES
from vadscore.store.event_tables import read_marks, read_open_alerts
from vadscore.store.gaps import Gap
from vadscore.store.records import ScoredUnit, Video
from vadscore.store.state import read_state

FrameType = TypeVar("FrameType")


class CameraMonitor(Generic[FrameType]):
    """Applies one rule to one live camera. Each alert comes with the frame at its event's peak."""

    def __init__(self, run_directory: Path, rule: AlertRule) -> None:
        self.rule = rule
        self._run_directory = run_directory
        self.detector = SOURCES[rule.source_type].create_detector(run_directory, rule)
        self._peak_frame: FrameType | None = None

    def process_unit(
        self, video: Video, unit: ScoredUnit, frame: FrameType | None
    ) -> Iterator[tuple[Alert, FrameType | None]]:
        """The alerts that `unit` raises. `video` must have its stored `id`."""
        closed_event, opened_event = self.detector.add_unit(video, unit)
        if closed_event:
            yield _build_end_alert(self._run_directory, closed_event), self._peak_frame
        if (open_event := self.detector.open_event) is None:
            self._peak_frame = None
        elif open_event.peak_unit == unit.unit:
            self._peak_frame = frame
        if opened_event:
            yield Alert("start", opened_event), self._peak_frame

    def process_gap(self, video: Video, gap: Gap, is_outage: bool) -> Iterator[tuple[Alert, FrameType | None]]:
        """The alerts that `gap` raises. `is_outage` says that the camera's last unit is over `MAX_OUTAGE_S` old."""
        closed_event, opened_event = self.detector.add_gap(video, gap, is_outage)
        if closed_event:
            yield _build_end_alert(self._run_directory, closed_event), self._peak_frame
        if opened_event:
            yield Alert("start", opened_event), None

    def close(self) -> Iterator[tuple[Alert, FrameType | None]]:
        """The `end` of the open event, if there is one."""
        if event := self.detector.close_event():
            yield _build_end_alert(self._run_directory, event), self._peak_frame


def restore_history(
    run_directory: Path, monitors: Mapping[str, Sequence[CameraMonitor[FrameType]]], now: float
) -> None:
    """Give the `monitors` of each camera name the history that the run has before the Unix time `now`."""
    for source_type, source in SOURCES.items():
        detectors = {
            camera_name: [monitor.detector for monitor in camera_monitors if monitor.rule.source_type == source_type]
            for camera_name, camera_monitors in monitors.items()
        }
        source.restore_detectors(run_directory, detectors, now)


def close_unfinished_events(run_directory: Path, camera_names: Collection[str], options: AlertOptions) -> list[Alert]:
    """An `end` for each event of these cameras that a kill left open. The caller records and sends them."""
    with read_state(run_directory) as connection:
        events = [Event.from_json(payload, video_id) for video_id, payload in read_open_alerts(connection)]
    return [
        _build_end_alert(run_directory, SOURCES[event.source_type].complete_event(run_directory, event, options))
        for event in events
        if event.video in camera_names
    ]


def _build_end_alert(run_directory: Path, event: Event) -> Alert:
    """The event may have been marked since its start. An unreadable database must not hold back the alert."""
    with suppress(VadscoreError), read_state(run_directory) as connection:
        event = replace(event, mark=read_marks(connection).get(event.id))
    return Alert("end", event)
