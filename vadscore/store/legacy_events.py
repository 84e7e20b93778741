"""Importing the deliveries and alerts of formats 1 and 2 into `state.sqlite`."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from sqlite3 import Connection

from vadscore.store import event_tables
from vadscore.store.event_tables import ALERTS_FILE, INCIDENT, VideoSpan
from vadscore.store.json_lines import read_json_lines
from vadscore.store.records import Video

DELIVERED_FILE = "delivered.jsonl"
_MAX_OVERLAPPING_FILES = 8  # of one camera at one time, such as its main stream and its substream


def import_legacy_events(
    connection: Connection, run_directory: Path, load_videos: Callable[[], Mapping[str, Video]]
) -> None:
    """Convert `delivered.jsonl` and `alerts.jsonl`, which stay in place.

    Args:
        connection: Inside the transaction that creates the tables.
        run_directory: The run.
        load_videos: Returns all records by name. They must still have the camera names and start times of format 2,
            since `delivered.jsonl` refers to those.
    """
    load_videos = cache(load_videos)
    if (run_directory / DELIVERED_FILE).exists():
        _import_deliveries(connection, run_directory / DELIVERED_FILE, load_videos().values())
    if (run_directory / ALERTS_FILE).exists():
        _import_alerts(connection, run_directory / ALERTS_FILE, load_videos())


def _import_deliveries(connection: Connection, path: Path, videos: Iterable[Video]) -> None:
    """A line has a camera's name and Unix times, or else a video's digest or name and seconds in that video."""
    by_camera: dict[str, list[Video]] = defaultdict(list)
    by_digest: dict[str, list[Video]] = defaultdict(list)
    for video in sorted(videos, key=_get_start_time):
        if video.camera_name and video.start_time is not None:
            by_camera[video.camera_name].append(video)
        else:
            by_digest[video.digest or video.name].append(video)
    for line_index, line in enumerate(read_json_lines(path)):
        with suppress(KeyError, TypeError):  # The line is no delivery.
            location, start, end = line["place"], line["start"], line["end"]
            dated = _find_overlapping_videos(by_camera.get(location, []), start, end)
            undated = by_digest.get(location, [])
            spans = [
                VideoSpan(video.id, start - _get_start_time(video), end - _get_start_time(video)) for video in dated
            ]
            spans += [VideoSpan(video.id, start, end) for video in undated]
            event_tables.upsert_delivery(connection, line["to"], f"format-2-{line_index}", spans)
            event_tables.upsert_videos(connection, dated + undated)


def _find_overlapping_videos(videos: list[Video], start_time: float, end_time: float) -> list[Video]:
    """Those of a camera's `videos`, which are sorted by start time, that may reach into the time range."""
    first = max(bisect_right(videos, start_time, key=_get_start_time) - 1, 0)
    earlier = [
        video
        for video in videos[max(first - _MAX_OVERLAPPING_FILES, 0) : first]
        if not (video.frame_count and video.fps) or _get_start_time(video) + video.frame_count / video.fps > start_time
    ]
    return earlier + videos[first : bisect_left(videos, end_time, key=_get_start_time)]


def _import_alerts(connection: Connection, path: Path, videos: Mapping[str, Video]) -> None:
    latest_alerts = {}
    for line in read_json_lines(path):
        with suppress(KeyError, TypeError):  # Format 1 has no question, and its `watch` left no event open.
            video, question = videos[line["video"]], line["question"]
            event_id = line.get("id") or event_tables.derive_event_id(INCIDENT, question, video.id, line["start"])
            span = VideoSpan(video.id, line["start_s"], line["end_s"])
            event_tables.upsert_event(connection, event_id, INCIDENT, question, [span])
            event_tables.upsert_videos(connection, [video])
            latest_alerts[video.id, question] = line | {"id": event_id, "alert": line["alert"]}
    for (video_id, _), payload in latest_alerts.items():
        event_tables.update_open_alert(connection, video_id, payload)


def _get_start_time(video: Video) -> float:
    return video.start_time or 0.0
