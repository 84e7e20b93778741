"""The snapshots of alerts: `pictures/TIME-CAMERA.jpg` in the run, where TIME is the capture time."""

import re
from datetime import UTC, datetime
from pathlib import Path

from vadscore.store.files import compute_key

SNAPSHOT_DIRECTORY = "pictures"
_FILE_NAME_PATTERN = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)-.*\.jpg")


def slugify(name: str) -> str:
    """Return `name` in characters that are valid in file names and MQTT topics. Distinct names stay distinct."""
    slug = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:48]
    return slug if slug == name else f"{slug}-{compute_key(name)[:8]}"


def get_snapshot_path(camera: str, time: float) -> str:
    """Return the path, relative to the run directory, of the snapshot of `camera` at the Unix time `time`."""
    return f"{SNAPSHOT_DIRECTORY}/{_format_timestamp(time)}-{slugify(camera)}.jpg"


def remove_snapshots(run_directory: Path, before: float) -> int:
    """Remove the snapshots that were captured before the Unix time `before`, and return their number."""
    cutoff = _format_timestamp(max(before, 0))
    expired_paths = [
        path
        for path in (run_directory / SNAPSHOT_DIRECTORY).glob("*.jpg")
        if (match := _FILE_NAME_PATTERN.fullmatch(path.name)) and match[1] < cutoff
    ]
    for path in expired_paths:
        path.unlink(missing_ok=True)
    return len(expired_paths)


def _format_timestamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%M%S.%f}"[:-3] + "Z"
