"""Distinguishes a file that a recorder is still writing from a damaged one."""

import time
from pathlib import Path

from vadscore.engine.video.file_structure import read_mp4_box_types
from vadscore.store.files import read_file_signature

MAX_WRITE_PAUSE_S = 600.0
"""A truncated file that was modified within this many seconds may still be completed."""

_OBSERVATION_S = 1.0
_MP4_SUFFIXES = frozenset({".mp4", ".m4v", ".mov"})
_STREAM_SUFFIXES = frozenset(
    {".ts", ".m2ts", ".mts", ".mpg", ".mpeg", ".dav", ".flv", ".264", ".h264", ".265", ".h265", ".hevc", ".mkv"}
)
"""Formats that can appear complete at any length."""


def is_recently_modified(path: Path) -> bool:
    return time.time() - path.stat().st_mtime < MAX_WRITE_PAUSE_S


def is_growing(path: Path, truncated: bool) -> bool:
    """Return whether a file that has frames is still being written. This may block for up to a second."""
    if not is_recently_modified(path):
        return False
    suffix = path.suffix.lower()
    box_types = read_mp4_box_types(path) if suffix in _MP4_SUFFIXES and path.is_file() else set()
    is_open_fragmented_mp4 = b"moof" in box_types and b"mfra" not in box_types
    # A truncated MP4 with a complete index is an interrupted copy, since a recorder writes the index last.
    if truncated and (suffix not in _MP4_SUFFIXES or is_open_fragmented_mp4):
        return True
    if not (truncated or is_open_fragmented_mp4 or suffix in _STREAM_SUFFIXES):
        return False
    signature = read_file_signature(path)
    time.sleep(min(max(path.stat().st_mtime + _OBSERVATION_S - time.time(), 0), _OBSERVATION_S))
    return read_file_signature(path) != signature
