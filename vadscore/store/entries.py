"""The entries in a segment's footer, and their JSON encoding.

An entry is `[key, row_count, coverage, time_range, replacing, end_s, record]`; format 2 lacks `end_s`. A record is a
list of values in the order of the footer's `fields`. Values that all records share are stored once, in `constants`.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import repeat
from operator import attrgetter
from typing import Any

from vadscore.store.records import Video
from vadscore.store.stored_keys import get_stored_keys

_VIDEO_KEYS = get_stored_keys(Video)
_VIDEO_DEFAULTS = {_VIDEO_KEYS[video_field.name]: video_field.default for video_field in fields(Video)}
_get_video_values = attrgetter(*_VIDEO_KEYS)
_REQUIRED_KEYS = ("name", "source")


@dataclass(slots=True)
class SegmentEntry:
    """One video in one segment. Among entries with the same key, the record of the newest is valid."""

    key: str
    video: Video | None
    """None is a tombstone, which removes the rows of `key`."""
    row_count: int = 0
    coverage: dict[str, list[int]] = field(default_factory=dict)
    """By question: the number of frames that the rows cover, and the number that rows with `scored` cover."""
    time_range: list[float] | None = None
    """The Unix times between which a reader needs this entry, if the video has a start time."""
    replacing: bool = False
    """Whether some rows may supersede rows of an earlier segment."""
    end_s: float = 0.0
    """The largest `end_s` of the rows."""
    offset: int = 0
    """The index of the first row in the segment."""


def encode_entries(entries: Sequence[SegmentEntry]) -> str:
    """Return `entries` as the JSON text of a footer."""
    records = (_get_video_values(entry.video) for entry in entries if entry.video)
    columns = dict(zip(_VIDEO_KEYS.values(), zip(*records, strict=True), strict=False))
    constants = {
        key: values[0]
        for key, values in columns.items()
        if key not in _REQUIRED_KEYS and values.count(values[0]) == len(values)
    }
    varying_keys = [key for key in columns if key not in constants]
    varying_values = zip(*(columns[key] for key in varying_keys), strict=True)
    encoded_entries = [
        [
            entry.key,
            entry.row_count,
            entry.coverage,
            entry.time_range,
            entry.replacing,
            entry.end_s,
            entry.video and next(varying_values),
        ]
        for entry in entries
    ]
    footer = {"fields": varying_keys, "constants": constants, "entries": encoded_entries}
    return json.dumps(footer, separators=(",", ":"))


def decode_entries(text: bytes) -> list[SegmentEntry]:
    """Return the entries of a footer. Unknown record keys, which a later release may add, are ignored."""
    footer = json.loads(text)
    stored_entries = [entry for entry in footer["entries"] if entry[-1]]
    columns: dict[str, Iterable[Any]] = {
        key: repeat(value) for key, value in (_VIDEO_DEFAULTS | footer.get("constants", {})).items()
    }
    if "constants" not in footer:  # In format 2, the key is the video's ID.
        columns["id"] = (entry[0] for entry in stored_entries)
    columns.update(zip(footer["fields"], zip(*(entry[-1] for entry in stored_entries), strict=True), strict=False))
    videos = map(_build_video, zip(*(columns[key] for key in _VIDEO_KEYS.values()), strict=False))
    entries = []
    offset = 0
    for key, row_count, coverage, time_range, replacing, *optional_values, record in footer["entries"]:
        video = next(videos) if record else None
        end_s = optional_values[0] if optional_values else _estimate_end_s(video, time_range)
        entries.append(SegmentEntry(key, video, row_count, coverage, time_range, replacing, end_s, offset))
        offset += row_count
    return entries


def _build_video(values: Sequence[Any]) -> Video:
    """Equivalent to `Video(*values)` in less than half the time, since a frozen dataclass sets each field by a call."""
    video = object.__new__(Video)
    vars(video).update(zip(_VIDEO_KEYS, values, strict=True))
    return video


def _estimate_end_s(video: Video | None, time_range: Sequence[float] | None) -> float:
    return time_range[1] - video.start_time if time_range and video and video.start_time is not None else 0.0


def merge_time_ranges(time_ranges: Iterable[Sequence[float] | None]) -> list[float] | None:
    """Return the smallest range that contains all `time_ranges`, or None if all are None."""
    ranges = [time_range for time_range in time_ranges if time_range]
    return [min(start for start, _ in ranges), max(end for _, end in ranges)] if ranges else None
