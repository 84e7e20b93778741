"""The last known state of each live camera, in `state.sqlite`."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vadscore.store.state import read_state, write_state


@dataclass(frozen=True)
class CameraState:
    name: str
    status: str
    updated_at: float
    """Unix time."""
    details: Mapping[str, Any]


def set_camera_status(run_directory: Path, name: str, status: str, details: Mapping[str, Any] | None = None) -> None:
    """Store the status of camera `name`, and merge the JSON values of `details` into its stored details."""
    with write_state(run_directory) as connection:
        row = connection.execute("SELECT details FROM cameras WHERE name = ?", (name,)).fetchone()
        merged_details = {**(json.loads(row[0]) if row else {}), **(details or {})}
        connection.execute(
            "INSERT OR REPLACE INTO cameras (name, status, updated_at, details) VALUES (?, ?, ?, ?)",
            (name, status, time.time(), json.dumps(merged_details)),
        )


def read_camera_states(run_directory: Path) -> dict[str, CameraState]:
    """Return the state of every camera, by name."""
    with read_state(run_directory) as connection:
        rows = connection.execute("SELECT name, status, updated_at, details FROM cameras ORDER BY name").fetchall()
    return {name: CameraState(name, status, updated_at, json.loads(text)) for name, status, updated_at, text in rows}
