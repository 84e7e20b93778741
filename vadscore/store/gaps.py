"""The intervals for which a live camera has no rows. They are stored in `state.sqlite` and copied to `gaps.jsonl`."""

import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vadscore.store.json_lines import append_json_lines, filter_json_lines
from vadscore.store.locks import translate_write_errors
from vadscore.store.state import read_state, write_state
from vadscore.store.state_schema import GAPS_FILE, INSERT_GAP
from vadscore.store.times import format_iso_time, is_iso_time_after


@dataclass(frozen=True)
class Gap:
    """An interval without rows.

    Attributes:
        video: The camera's name.
        start: Unix time.
        end: Unix time.
        cause: `overload` (units were skipped), `down` (the camera sent no frames) or `stopped` (`watch` did not run).
        detail: The reason why the camera was down.
        units: The number of units that arrived and were skipped.
    """

    video: str
    start: float
    end: float
    cause: str
    detail: str = ""
    units: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the gap as a line of `gaps.jsonl`."""
        return {
            "video": self.video,
            "start": format_iso_time(self.start),
            "end": format_iso_time(self.end),
            "cause": self.cause,
            "detail": self.detail,
            "units": self.units,
        }


def add_gaps(run_directory: Path, gaps: Sequence[Gap]) -> None:
    """Store `gaps` in one transaction, with their times rounded to milliseconds."""
    rows = [(gap.video, round(gap.start, 3), round(gap.end, 3), gap.cause, gap.detail, gap.units) for gap in gaps]
    with translate_write_errors(run_directory), write_state(run_directory) as connection:
        connection.executemany(INSERT_GAP, rows)
        append_json_lines(run_directory / GAPS_FILE, (gap.to_dict() for gap in gaps))


def read_gaps(run: str | Path, *, camera: str | None = None, since: float = -math.inf) -> list[Gap]:
    """Read the gaps of a run.

    Args:
        run: The run directory.
        camera: Only this camera's gaps. By default, those of all cameras.
        since: Only gaps that end after this Unix time.

    Returns:
        The gaps in the order in which they were stored, which is chronological for each camera.
    """
    query = "SELECT video, start_time, end_time, cause, detail, units FROM gaps WHERE end_time > :since"
    if camera is not None:
        query += " AND video = :camera"
    with read_state(Path(run)) as connection:
        return [Gap(*row) for row in connection.execute(f"{query} ORDER BY rowid", {"since": since, "camera": camera})]


def read_last_gap_end(run_directory: Path, camera: str) -> float | None:
    """Return the Unix time at which the last gap of `camera` ends, or None if it has no gap."""
    with read_state(run_directory) as connection:
        end_time: float | None
        (end_time,) = connection.execute("SELECT max(end_time) FROM gaps WHERE video = ?", (camera,)).fetchone()
    return end_time


def trim_gaps(connection: sqlite3.Connection, run_directory: Path, before: float) -> None:
    """Remove the gaps that ended at or before the Unix time `before`, within a write transaction."""
    connection.execute("DELETE FROM gaps WHERE end_time <= ?", (before,))
    filter_json_lines(run_directory / GAPS_FILE, lambda row: is_iso_time_after(row.get("end"), before))
