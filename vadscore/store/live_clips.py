"""The clips of live alerts: `clips/EVENT_ID.mp4` in the run."""

import re
from contextlib import suppress
from pathlib import Path

CLIP_DIRECTORY = "clips"
_EVENT_ID_PATTERN = re.compile(r"[0-9a-f]{20}")


def get_live_clip_path(run_directory: Path, event_id: str) -> Path:
    return run_directory / CLIP_DIRECTORY / f"{event_id}.mp4"


def find_live_clip(run_directory: Path, event_id: str) -> Path | None:
    """Return the clip of a live event, or None if it is not written yet or has been removed. Any string is safe."""
    path = get_live_clip_path(run_directory, event_id)
    return path if _EVENT_ID_PATTERN.fullmatch(event_id) and path.is_file() else None


def remove_live_clips(run_directory: Path, before: float) -> None:
    """Remove the clips that were written before the Unix time `before`."""
    for modification_time, _, path in _list_clips(run_directory):
        if modification_time < before:
            path.unlink(missing_ok=True)


def trim_live_clips(run_directory: Path, max_bytes: float) -> None:
    """Remove the oldest clips until the others have at most `max_bytes` in total."""
    total_bytes = 0
    for _, byte_count, path in sorted(_list_clips(run_directory), reverse=True):
        total_bytes += byte_count
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)


def _list_clips(run_directory: Path) -> list[tuple[float, int, Path]]:
    """Return each clip's modification time, size and path. The user's own files in the directory are not listed."""
    clips = []
    for path in (run_directory / CLIP_DIRECTORY).glob("*.mp4"):
        if _EVENT_ID_PATTERN.fullmatch(path.stem):
            with suppress(FileNotFoundError):  # Another process may be removing clips too.
                status = path.stat()
                clips.append((status.st_mtime, status.st_size, path))
    return clips
