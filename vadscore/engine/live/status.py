"""What a `Watcher` reports about its cameras."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

ConnectionState: TypeAlias = Literal["connecting", "online", "offline", "stopped"]


@dataclass(frozen=True)
class CameraStatus:
    """A snapshot of one camera. Counts begin when the camera is added.

    Attributes:
        state: `connecting` until the first frame or failure, then `online` or `offline`, and finally `stopped`.
        failure_reason: Why the camera is offline; empty otherwise.
        last_unit_time: The Unix time at which its newest scored unit ends, or None before the first.
        open_questions: The questions that have an open event.
        scored_count: Units that the model scored, or that were still.
        interpolated_count: Units that were interpolated.
        skipped_count: Units that have no row, because the model was overloaded.
        event_count: Events that began.
    """

    state: ConnectionState
    failure_reason: str
    last_unit_time: float | None
    open_questions: frozenset[str]
    scored_count: int
    interpolated_count: int
    skipped_count: int
    event_count: int


@dataclass(frozen=True)
class WatchResult:
    """What one `watch` call added to the run.

    Attributes:
        scored: The number of scored or still units, by camera.
        interpolated: The number of interpolated units, by camera.
        skipped: The number of units that were skipped under overload, by camera.
        events: The number of events, by camera.
        failures: The reason for each camera that never sent a frame.
        undelivered: The number of alerts that did not reach the webhook.
        unpublished: The number of alerts that did not reach the MQTT broker.
    """

    scored: Mapping[str, int]
    interpolated: Mapping[str, int]
    skipped: Mapping[str, int]
    events: Mapping[str, int]
    failures: Mapping[str, str]
    undelivered: int
    unpublished: int
