"""The tables of `state.sqlite`, and their initial contents from the JSON Lines files of formats 1 and 2."""

import sqlite3
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from vadscore.store import event_tables
from vadscore.store.json_lines import read_json_lines
from vadscore.store.legacy_events import import_legacy_events
from vadscore.store.reader import read_videos

SCHEMA_VERSION = 1
GAPS_FILE = "gaps.jsonl"
INSERT_GAP = "INSERT INTO gaps (video, start_time, end_time, cause, detail, units) VALUES (?, ?, ?, ?, ?, ?)"

_SCHEMA = (
    """CREATE TABLE gaps (
        video TEXT NOT NULL,
        start_time REAL NOT NULL,
        end_time REAL NOT NULL,
        cause TEXT NOT NULL,
        detail TEXT NOT NULL,
        units INTEGER NOT NULL
    )""",
    "CREATE INDEX gaps_by_end_time ON gaps (video, end_time)",
    """CREATE TABLE cameras (
        name TEXT PRIMARY KEY,
        status TEXT NOT NULL,
        updated_at REAL NOT NULL,
        details TEXT NOT NULL
    )""",
)


def create_tables(connection: sqlite3.Connection, run_directory: Path) -> None:
    """Create and fill all tables, within the caller's transaction."""
    for statement in (*_SCHEMA, *event_tables.SCHEMA):
        connection.execute(statement)
    for row in read_json_lines(run_directory / GAPS_FILE):
        with suppress(KeyError, TypeError, ValueError):  # An edited line must not block the migration.
            start, end = (datetime.fromisoformat(row[key]).timestamp() for key in ("start", "end"))
            values = (str(row["video"]), start, end, str(row["cause"]), str(row["detail"]), int(row["units"]))
            connection.execute(INSERT_GAP, values)
    import_legacy_events(connection, run_directory, lambda: read_videos(run_directory, include_forgotten=True))
    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
