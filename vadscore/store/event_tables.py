"""The tables of `state.sqlite` for events, marks, deliveries and alerts.

A position is always a video's stable ID and seconds in that video. Camera names and clock times can be corrected later,
so no key depends on them.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

from vadscore.store.files import compute_key
from vadscore.store.json_lines import filter_json_lines
from vadscore.store.records import CONTAINER_TIME, Video
from vadscore.store.times import is_iso_time_after

ALERTS_FILE = "alerts.jsonl"
INCIDENT = "incident"
"""The `source_type` of all events of formats 1 and 2."""

SCHEMA = (
    "CREATE TABLE events (id TEXT PRIMARY KEY, source_type TEXT NOT NULL, question TEXT NOT NULL, mark TEXT)",
    "CREATE INDEX marked_events ON events (id) WHERE mark IS NOT NULL",
    """CREATE TABLE event_spans (
        event_id TEXT NOT NULL, video_id TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        PRIMARY KEY (event_id, video_id)) WITHOUT ROWID""",
    # `expires` is set where retention removes spans by their time: for a live camera, and for a removed video.
    """CREATE TABLE event_videos (
        video_id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, start_time REAL, expires INTEGER NOT NULL)""",
    # A delivery has spans of its own, since destinations with different thresholds see different extents of an event.
    """CREATE TABLE deliveries (
        channel TEXT NOT NULL, event_id TEXT NOT NULL, video_id TEXT NOT NULL, start_s REAL NOT NULL,
        end_s REAL NOT NULL, PRIMARY KEY (channel, event_id, video_id)) WITHOUT ROWID""",
    """CREATE TABLE evaluated_spans (
        scope TEXT NOT NULL, video_id TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        provisional INTEGER NOT NULL, PRIMARY KEY (scope, video_id, start_s)) WITHOUT ROWID""",
    "CREATE TABLE open_alerts (event_id TEXT PRIMARY KEY, video_id TEXT NOT NULL, payload TEXT NOT NULL)",
    """CREATE TABLE pending_alerts (
        destination TEXT NOT NULL, event_id TEXT NOT NULL, kind TEXT NOT NULL, video_id TEXT NOT NULL,
        payload TEXT NOT NULL, UNIQUE (destination, event_id, kind))""",
)
_EXTEND_SPAN = "ON CONFLICT DO UPDATE SET start_s = min(start_s, excluded.start_s), end_s = max(end_s, excluded.end_s)"

EvaluatedSpan = tuple[str, float, float, int]
"""The fields of a `VideoSpan`, and whether its video had provisional rows. Plain tuples are faster to build."""


class VideoSpan(NamedTuple):
    """Seconds `[start_s, end_s)` of the video with this stable ID."""

    video_id: str
    start_s: float
    end_s: float


class MarkedSpan(NamedTuple):
    """The part of a marked event that lies in one video. `mark` is "true" or "false"."""

    video_id: str
    start_s: float
    end_s: float
    mark: str
    question: str


def derive_event_id(source_type: str, question: str, video_id: str, start: int) -> str:
    """The ID of an event that is first seen beginning at frame `start`. Every process derives the same one."""
    return compute_key(source_type, question, video_id, start)


def derive_channel(source_type: str, question: str, destination: str) -> str:
    """The key of one question's deliveries to one destination. It is a digest, since a webhook's URL is a secret."""
    # Format 2 stored the key of `(question, destination)`, and the destination cannot be recovered from it.
    return compute_key(question, destination, *[source_type] * (source_type != INCIDENT))


def compute_fingerprint(video: Video) -> str:
    """What a recording keeps if it is renamed while it grows, remuxed, or removed from the run and scored again."""
    if video.camera_name and video.start_time is not None and video.time_source != CONTAINER_TIME:
        return f"{video.camera_id or video.camera_name}@{video.start_time}"
    return video.digest or video.id


def upsert_videos(connection: Connection, videos: Iterable[Video]) -> None:
    connection.executemany(
        "INSERT OR REPLACE INTO event_videos VALUES (?, ?, ?, ?)",
        [(video.id, compute_fingerprint(video), video.start_time, video.live or video.forgotten) for video in videos],
    )


def insert_live_video(connection: Connection, video_id: str, start_time: float) -> None:
    connection.execute("INSERT OR IGNORE INTO event_videos VALUES (?, ?, ?, 1)", (video_id, video_id, start_time))


def update_fingerprints(connection: Connection, videos: Iterable[Video]) -> None:
    """Apply corrected cameras and start times to those of `videos` that are stored."""
    stored = read_fingerprints(connection)
    changed = [video for video in videos if stored.get(video.id) not in (None, compute_fingerprint(video))]
    upsert_videos(connection, changed)


def read_fingerprints(connection: Connection) -> dict[str, str]:
    """The fingerprint that each video had when one of its events was last stored, by video ID."""
    return dict(connection.execute("SELECT video_id, fingerprint FROM event_videos").fetchall())


def upsert_event(
    connection: Connection, event_id: str, source_type: str, question: str, spans: Iterable[VideoSpan]
) -> None:
    """Store an event, or extend the stored one to include `spans`."""
    connection.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, NULL)", (event_id, source_type, question))
    connection.executemany(
        f"INSERT INTO event_spans VALUES (?, ?, ?, ?) {_EXTEND_SPAN}", [(event_id, *span) for span in spans]
    )


def read_event_spans(connection: Connection, source_type: str, question: str) -> list[tuple[VideoSpan, str]]:
    """The spans of all stored events of one question, each with its event's ID."""
    rows = connection.execute(
        "SELECT video_id, start_s, end_s, id FROM events JOIN event_spans ON id = event_id "
        "WHERE source_type = ? AND question = ?",
        (source_type, question),
    )
    return [(VideoSpan(*span), event_id) for *span, event_id in rows]


def update_mark(connection: Connection, event_id: str, mark: str | None) -> bool:
    """Returns False if no event has this ID."""
    return connection.execute("UPDATE events SET mark = ? WHERE id = ?", (mark, event_id)).rowcount > 0


def read_marks(connection: Connection) -> dict[str, str]:
    """The mark of each marked event, by event ID."""
    return dict(connection.execute("SELECT id, mark FROM events WHERE mark IS NOT NULL").fetchall())


def read_marked_spans(connection: Connection) -> list[MarkedSpan]:
    rows = connection.execute(
        "SELECT video_id, start_s, end_s, mark, question FROM events CROSS JOIN event_spans ON id = event_id "
        "WHERE mark IS NOT NULL"
    )
    return [MarkedSpan(*row) for row in rows]


def upsert_delivery(connection: Connection, channel: str, event_id: str, spans: Iterable[VideoSpan]) -> None:
    """Record that an event was delivered, or extend its record to include `spans`."""
    connection.executemany(
        f"INSERT INTO deliveries VALUES (?, ?, ?, ?, ?) {_EXTEND_SPAN}", [(channel, event_id, *span) for span in spans]
    )


def has_delivery(connection: Connection, channel: str, event_id: str) -> bool:
    query = "SELECT 1 FROM deliveries WHERE channel = ? AND event_id = ?"
    return connection.execute(query, (channel, event_id)).fetchone() is not None


def read_deliveries(connection: Connection, channel: str) -> list[tuple[VideoSpan, str]]:
    """The delivered spans of a channel, each with its event's ID."""
    rows = connection.execute("SELECT video_id, start_s, end_s, event_id FROM deliveries WHERE channel = ?", (channel,))
    return [(VideoSpan(*span), event_id) for *span, event_id in rows]


def read_evaluated_spans(connection: Connection, scope: str) -> set[EvaluatedSpan]:
    """The spans whose events were all delivered in `scope`."""
    query = "SELECT video_id, start_s, end_s, provisional FROM evaluated_spans WHERE scope = ?"
    return set(connection.execute(query, (scope,)))


def replace_evaluated_spans(connection: Connection, scope: str, spans: Collection[EvaluatedSpan]) -> None:
    """Store `spans` in place of the stored ones that they contain."""
    connection.executemany(
        "DELETE FROM evaluated_spans WHERE scope = ? AND video_id = ? AND start_s >= ? AND end_s <= ?",
        [(scope, *span[:3]) for span in spans],
    )
    connection.executemany(
        "INSERT OR REPLACE INTO evaluated_spans VALUES (?, ?, ?, ?, ?)",
        [(scope, *span) for span in spans],
    )


def update_open_alert(connection: Connection, video_id: str, payload: Mapping[str, Any]) -> None:
    """Keep a `start` alert until the `end` of its event is stored."""
    connection.execute("DELETE FROM open_alerts WHERE event_id = ?", (payload["id"],))
    if payload["alert"] == "start":
        connection.execute("INSERT INTO open_alerts VALUES (?, ?, ?)", (payload["id"], video_id, json.dumps(payload)))


def read_open_alerts(connection: Connection) -> list[tuple[str, dict[str, Any]]]:
    """The video ID and the JSON object of each `start` alert that has no `end`, oldest first."""
    rows = connection.execute("SELECT video_id, payload FROM open_alerts ORDER BY rowid")
    return [(video_id, json.loads(payload)) for video_id, payload in rows]


def insert_pending_alert(connection: Connection, destination: str, video_id: str, payload: Mapping[str, Any]) -> None:
    connection.execute(
        "INSERT OR IGNORE INTO pending_alerts VALUES (?, ?, ?, ?, ?)",
        (compute_key(destination), payload["id"], payload["alert"], video_id, json.dumps(payload)),
    )


def read_pending_alerts(connection: Connection, destination: str) -> list[tuple[str, dict[str, Any]]]:
    """The video ID and the JSON object of each alert that `destination` has not received, oldest first."""
    query = "SELECT video_id, payload FROM pending_alerts WHERE destination = ? ORDER BY rowid"
    rows = connection.execute(query, (compute_key(destination),))
    return [(video_id, json.loads(payload)) for video_id, payload in rows]


def has_pending_alert(connection: Connection, destination: str, event_id: str, kind: str) -> bool:
    query = "SELECT 1 FROM pending_alerts WHERE destination = ? AND event_id = ? AND kind = ?"
    return connection.execute(query, (compute_key(destination), event_id, kind)).fetchone() is not None


def delete_pending_alert(connection: Connection, destination: str, event_id: str, kind: str) -> None:
    query = "DELETE FROM pending_alerts WHERE destination = ? AND event_id = ? AND kind = ?"
    connection.execute(query, (compute_key(destination), event_id, kind))


def trim_events(connection: Connection, run_directory: Path, before: float, removed_video_ids: Collection[str]) -> None:
    """Remove the events, deliveries and alerts of footage that the run no longer has, if they ended before a time.

    The deliveries of a video that was removed as missing stay until `before` passes them, since its file may return.

    Args:
        connection: Inside a write transaction, which also guards `alerts.jsonl`.
        run_directory: The run.
        before: A Unix time, or minus infinity.
        removed_video_ids: The videos whose rows were just removed.
    """
    video_ids = (json.dumps(list(removed_video_ids)),)
    connection.execute("DELETE FROM evaluated_spans WHERE video_id IN (SELECT value FROM json_each(?))", video_ids)
    connection.execute(
        "UPDATE event_videos SET expires = 1 WHERE video_id IN (SELECT value FROM json_each(?))", video_ids
    )
    if before == -math.inf:
        return
    for table in "event_spans", "deliveries":
        connection.execute(
            f"DELETE FROM {table} WHERE event_id NOT IN (SELECT event_id FROM open_alerts) AND end_s < "
            f"(SELECT ? - start_time FROM event_videos WHERE video_id = {table}.video_id AND expires)",
            (before,),
        )
    connection.execute("DELETE FROM events WHERE id NOT IN (SELECT event_id FROM event_spans)")
    connection.execute("DELETE FROM pending_alerts WHERE event_id NOT IN (SELECT id FROM events)")
    connection.execute(
        "DELETE FROM event_videos WHERE video_id NOT IN "
        "(SELECT video_id FROM event_spans UNION SELECT video_id FROM deliveries)"
    )
    filter_json_lines(run_directory / ALERTS_FILE, lambda alert: is_iso_time_after(alert.get("end_time"), before))
