"""Stable event IDs and marks.

Events are computed from scores on every read, so their extents change with growth, retention and thresholds. An event
is stored when it is first delivered or marked. From then on, the event that overlaps it most has its ID and its mark.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection

from vadscore.errors import NotFoundError, UsageError
from vadscore.events.event import Event
from vadscore.events.spans import SpanIndex, find_video_aliases, list_event_videos
from vadscore.store import event_tables
from vadscore.store.metadata import read_metadata
from vadscore.store.reader import read_videos
from vadscore.store.records import Video
from vadscore.store.state import write_state

MARKS = ("true", "false", None)


def identify_events(connection: Connection, events: Sequence[Event], videos: Mapping[str, Video]) -> list[Event]:
    """`events`, which share a source type and a question, with the IDs and marks of the stored events that they match.

    No two of them get the same ID.
    """
    stored_spans = (
        event_tables.read_event_spans(connection, events[0].source_type, events[0].question) if events else []
    )
    if not stored_spans:
        return list(events)
    stored_ids = {event_id for _, event_id in stored_spans}
    # A derived ID stands for a video and a first frame, so a stored event that has it is the same event.
    matches = {index: event.id for index, event in enumerate(events) if event.id in stored_ids}
    unused_ids = stored_ids - set(matches.values())
    span_index = SpanIndex(stored_spans, find_video_aliases(connection, events, videos))
    overlaps_s: dict[tuple[int, str], float] = defaultdict(float)
    for index, event in enumerate(events):
        for span in () if index in matches else event.video_spans:
            for stored, event_id in span_index.find_overlaps(span):
                overlaps_s[index, event_id] += min(span.end_s, stored.end_s) - max(span.start_s, stored.start_s)
    for index, event_id in sorted(overlaps_s, key=lambda pair: -overlaps_s[pair]):
        if index not in matches and event_id in unused_ids:
            matches[index] = event_id
            unused_ids.remove(event_id)
    marks = event_tables.read_marks(connection)
    return [
        replace(event, id=matches[index], mark=marks.get(matches[index])) if index in matches else event
        for index, event in enumerate(events)
    ]


def store_events(connection: Connection, events: Sequence[Event], videos: Mapping[str, Video]) -> None:
    """Store identified `events`, or extend the stored ones."""
    for event in events:
        event_tables.upsert_event(connection, event.id, event.source_type, event.question, event.video_spans)
    event_tables.upsert_videos(connection, list_event_videos(events, videos))


def mark_event(run: str | Path, event: Event | str, mark: str | None) -> None:
    """Store whether an event was a true incident or a false alarm.

    A true event never enters a camera's level or threshold. A false alarm always counts towards its threshold.

    Args:
        run: The run directory.
        event: An event from `find_events`, or the `id` of an event that was delivered or marked before.
        mark: "true", "false", or None to remove the mark.

    Raises:
        UsageError: `mark` has another value.
        NotFoundError: `run` is not a run, or does not have the event.
    """
    if mark not in MARKS:
        raise UsageError(f'mark must be "true", "false" or None, got {mark!r}')
    run_directory = Path(run)
    read_metadata(run_directory)
    videos = read_videos(run_directory) if isinstance(event, Event) else {}
    with write_state(run_directory) as connection:
        if isinstance(event, Event) and videos.keys() >= {event.video, *event.later_videos}:
            store_events(connection, [event], videos)
        event_id = event.id if isinstance(event, Event) else event
        if not event_tables.update_mark(connection, event_id, mark):
            raise NotFoundError(f"{run_directory} has no stored event with the id {event_id!r}")
