"""Looking up stored spans by the video spans of current events."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from sqlite3 import Connection
from typing import Generic, TypeVar

from vadscore.events.event import Event
from vadscore.store.event_tables import VideoSpan, compute_fingerprint, read_fingerprints
from vadscore.store.records import Video

Value = TypeVar("Value")


class SpanIndex(Generic[Value]):
    """An interval index of spans with a value each.

    Args:
        entries: The spans and their values.
        aliases: For a video ID, the IDs of other records of the same recording, whose spans count as its own.
    """

    def __init__(
        self, entries: Iterable[tuple[VideoSpan, Value]], aliases: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self._aliases = aliases or {}
        self._entries: dict[str, list[tuple[VideoSpan, Value]]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry[0]):
            self._entries[entry[0].video_id].append(entry)
        self._max_ends = {
            video_id: list(accumulate((span.end_s for span, _ in video_entries), max))
            for video_id, video_entries in self._entries.items()
        }

    def find_overlaps(self, span: VideoSpan) -> Iterator[tuple[VideoSpan, Value]]:
        for video_id in span.video_id, *self._aliases.get(span.video_id, ()):
            entries = self._entries.get(video_id, [])
            index = bisect_left(entries, span.end_s, key=lambda entry: entry[0].start_s) - 1
            while index >= 0 and self._max_ends[video_id][index] > span.start_s:
                if entries[index][0].end_s > span.start_s:
                    yield entries[index]
                index -= 1

    def contains_span(self, span: VideoSpan) -> bool:
        return any(other.start_s <= span.start_s and span.end_s <= other.end_s for other, _ in self.find_overlaps(span))


def list_event_videos(events: Iterable[Event], videos: Mapping[str, Video]) -> list[Video]:
    """The records of the videos in which `events` lie."""
    return [videos[name] for name in {name for event in events for name in (event.video, *event.later_videos)}]


def find_video_aliases(
    connection: Connection, events: Iterable[Event], videos: Mapping[str, Video]
) -> dict[str, list[str]]:
    """For each video of `events`, the IDs under which the run stored events of the same recording.

    A recording gets a new ID if the recorder renames it while it grows, or if it returns after `forget --missing`.
    """
    stored_ids = defaultdict(list)
    for video_id, fingerprint in read_fingerprints(connection).items():
        stored_ids[fingerprint].append(video_id)
    if not stored_ids:
        return {}
    videos_by_id = {video.id: video for video in videos.values()}

    def is_alias(video: Video, other: Video | None) -> bool:
        if other is None:
            return True
        fingerprint = compute_fingerprint(other)
        # A corrected time zone outdates a stored fingerprint, and a copy of an undated file is another recording.
        is_copy = fingerprint == other.digest and os.path.lexists(other.source)
        return other is not video and fingerprint == compute_fingerprint(video) and not is_copy

    return {
        video.id: [
            video_id
            for video_id in stored_ids.get(compute_fingerprint(video), ())
            if is_alias(video, videos_by_id.get(video_id))
        ]
        for video in list_event_videos(events, videos)
    }
