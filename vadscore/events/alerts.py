"""The alerts of live cameras, and their storage until each destination has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from vadscore.errors import VadscoreError
from vadscore.events.delivery import record_delivery
from vadscore.events.event import Event
from vadscore.store import event_tables
from vadscore.store.json_lines import append_json_lines
from vadscore.store.state import read_state, write_state


@dataclass(frozen=True)
class Alert:
    kind: str
    """`start` when a camera's score reaches the threshold, and `end` when that event is over."""
    event: Event
    """The event so far."""

    @property
    def question(self) -> str:
        return self.event.question

    @property
    def threshold(self) -> float | None:
        return self.event.threshold

    @property
    def picture(self) -> str | None:
        return self.event.picture

    def with_picture(self, picture: str) -> Self:
        return replace(self, event=replace(self.event, picture=picture))

    def to_json(self) -> dict[str, Any]:
        return {"alert": self.kind} | self.event.to_json(alert=self.kind)


class AlertLog:
    """Stores alerts before they are sent. Any thread may call it.

    Args:
        run_directory: The run.
        destinations: A string for each receiver, such as its URL. Only digests of them are stored.
    """

    def __init__(self, run_directory: Path, destinations: Sequence[str] = ()) -> None:
        self.run_directory = run_directory
        self._destinations = destinations
        self._unstored: set[tuple[str, str]] = set()  # event ID and kind

    def record(self, alert: Alert) -> None:
        """Store the event, a line of `alerts.jsonl`, and the alert as pending for each destination.

        Raises:
            VadscoreError: The run cannot be written. The alert can still be sent.
        """
        event = alert.event
        video_id = event.video_spans[0].video_id
        try:
            with write_state(self.run_directory) as connection:
                event_tables.upsert_event(connection, event.id, event.source_type, event.question, event.video_spans)
                if event.time:
                    event_tables.insert_live_video(connection, video_id, event.time.timestamp() - event.start_s)
                payload = alert.to_json()
                event_tables.update_open_alert(connection, video_id, payload)
                for destination in self._destinations:
                    event_tables.insert_pending_alert(connection, destination, video_id, payload)
                append_json_lines(self.run_directory / event_tables.ALERTS_FILE, [payload])
        except (OSError, VadscoreError):
            self._unstored.add((event.id, alert.kind))
            raise

    def list_pending(self, destination: str) -> list[Alert]:
        """The alerts that `destination` has not received, oldest first, also those of earlier processes."""
        with read_state(self.run_directory) as connection:
            pending = event_tables.read_pending_alerts(connection, destination)
        return [Alert(payload["alert"], Event.from_json(payload, video_id)) for video_id, payload in pending]

    def is_pending(self, destination: str, alert: Alert) -> bool:
        """False once any process has delivered a recorded `alert`."""
        if (alert.event.id, alert.kind) in self._unstored:
            return True
        with read_state(self.run_directory) as connection:
            return event_tables.has_pending_alert(connection, destination, alert.event.id, alert.kind)

    def mark_delivered(self, destination: str, alert: Alert) -> None:
        with write_state(self.run_directory) as connection:
            record_delivery(connection, destination, alert.event, alert.kind)

    def discard_pending(self, destination: str, alert: Alert) -> None:
        """Give up an alert that `destination` rejects. `events --new` can still deliver its event."""
        with write_state(self.run_directory) as connection:
            event_tables.delete_pending_alert(connection, destination, alert.event.id, alert.kind)
