"""An event, and the one JSON object that `events`, `watch`, webhooks and MQTT make of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from vadscore.store.event_tables import INCIDENT, VideoSpan, derive_event_id
from vadscore.store.records import Video

EVENT_KEYS = (
    *("rank", "video", "start_s", "end_s", "peak_s", "score", "start", "end", "time"),
    *("camera", "label", "source", "time_source"),
    *("id", "source_type", "mark", "alert", "question", "threshold", "picture", "peak_time", "end_time"),
    *("box", "zone", "reason"),
)
"""The keys of `Event.to_json`, in the order of the CSV columns."""
_DERIVED_KEYS = ("rank", "alert", "time", "peak_time", "end_time", "box")
_FIELD_KEYS = tuple(key for key in EVENT_KEYS if key not in _DERIVED_KEYS)


@dataclass(frozen=True)
class Event:
    """Frames `[start, end)` of a video, the same range in seconds, and the midpoint and score of its highest unit.

    If the event continues in `later_videos`, its frames and seconds count on past the end of the first video.
    """

    video: str
    start: int
    end: int
    start_s: float
    end_s: float
    peak_s: float
    peak_unit: int
    score: float
    time: datetime | None = None
    """When the event began, if the start time of its video is known."""
    camera: str | None = None
    label: str | None = None
    """The most likely kind of incident at the peak, if the question has kinds."""
    source: str | None = field(default=None, compare=False)
    """The path of the file in which the event begins, or the camera's URL without its secrets."""
    time_source: str | None = None
    later_videos: tuple[str, ...] = ()
    peak_video: str | None = None
    """The one of `later_videos` that holds `peak_unit`; None if `video` holds it."""
    id: str = field(default="", compare=False)
    """Once the event was delivered or marked, it keeps this ID through growth, retention and site corrections."""
    source_type: str = INCIDENT
    question: str = ""
    """The name of the question, or of the rule for another source type."""
    threshold: float | None = None
    """The threshold that its first unit reached; None for an event that was selected by rank."""
    mark: str | None = None
    """"true", "false" or None."""
    picture: str | None = None
    """A JPEG of the peak of a live event, as a path relative to the run directory."""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom of the region at the peak, as fractions of the frame."""
    zone: str | None = None
    reason: str | None = None
    """Why the source raised the event, in words."""
    video_spans: tuple[VideoSpan, ...] = field(default=(), compare=False, repr=False)
    """The part of the event in each of its videos."""

    def to_json(self, rank: int | None = None, alert: str | None = None) -> dict[str, Any]:
        """The JSON object, with all of `EVENT_KEYS`.

        Args:
            rank: The position in a ranked list, from 1.
            alert: "start" for the first announcement of the event, or "end" once a live event is over.
        """
        derived = {
            "rank": rank,
            "box": self.box and list(self.box),
            "alert": alert,
            "time": self._format_time(self.start_s),
            "peak_time": self._format_time(self.peak_s),
            "end_time": self._format_time(self.end_s),
        }
        return {key: derived[key] if key in derived else getattr(self, key) for key in EVENT_KEYS}

    @classmethod
    def from_json(cls, payload: Mapping[str, Any], video_id: str) -> Self:
        """The live event of a stored alert. `peak_unit` is not stored, and becomes 0."""
        return cls(
            **{key: payload[key] for key in _FIELD_KEYS if key in payload},
            peak_unit=0,
            box=tuple(payload["box"]) if payload.get("box") else None,
            time=payload["time"] and datetime.fromisoformat(payload["time"]),
            video_spans=(VideoSpan(video_id, payload["start_s"], payload["end_s"]),),
        )

    def _format_time(self, position_s: float) -> str | None:
        if self.time is None:
            return None
        return (self.time + timedelta(seconds=position_s - self.start_s)).isoformat(timespec="milliseconds")


def create_event(
    video: Video, question: str, start: int, start_s: float, source_type: str = INCIDENT, **fields: Any
) -> Event:
    """An event that begins at frame `start` of `video`, with its ID and the fields that follow from the record."""
    return Event(
        video=video.name,
        start=start,
        start_s=start_s,
        time=None if video.start_time is None else datetime.fromtimestamp(video.start_time + start_s, UTC),
        camera=video.camera_name,
        source=video.source,
        time_source=video.time_source,
        id=derive_event_id(source_type, question, video.id or video.name, start),
        source_type=source_type,
        question=question,
        **fields,
    )
