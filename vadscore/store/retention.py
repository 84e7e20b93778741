"""Removing the scores of missing or old footage from a run."""

import math
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from pathlib import Path

from vadscore.errors import InputError, NotFoundError, UsageError
from vadscore.store.event_tables import trim_events
from vadscore.store.gaps import trim_gaps
from vadscore.store.live_clips import remove_live_clips
from vadscore.store.locks import translate_write_errors
from vadscore.store.records import Video
from vadscore.store.snapshots import remove_snapshots
from vadscore.store.state import write_state
from vadscore.store.times import format_iso_time, parse_time
from vadscore.store.writer import RunWriter

_DATE_DIRECTORY_PATTERN = re.compile(r"(19|20)\d\d[\d\W_]*|\d\d[-_.]\d\d[-_.]\d\d(\d\d)?|\d{4}Y\d\dM\d\dD\w*")


@dataclass(frozen=True)
class RetentionResult:
    """What `forget` removed.

    Attributes:
        videos: The names of the video files whose rows were removed.
        cameras: The names of the live cameras whose early units were removed.
        snapshot_count: The number of alert snapshots that were removed.
    """

    videos: tuple[str, ...]
    cameras: tuple[str, ...] = ()
    snapshot_count: int = 0


def forget(run: str | Path, missing: bool = False, before: str | datetime | None = None) -> RetentionResult:
    """Remove the scores of missing or old footage. A file that another process is scoring is left for the next call.

    Args:
        run: The run directory.
        missing: Remove the videos whose files no longer exist.
        before: Remove the videos, live units, gaps, alerts, snapshots and clips that ended before this ISO 8601 time.
            Those videos are not scored again. Videos without a start time stay.

    Returns:
        What was removed.

    Raises:
        UsageError: Not exactly one of `missing` and `before` is given, or `before` is invalid or in the future.
        NotFoundError: `run` does not exist, or files are missing because their disk appears not to be mounted.
    """
    if missing == (before is not None):
        raise UsageError("forget takes exactly one of --missing and --before TIME")
    cutoff = -math.inf if before is None else parse_time("--before", before)
    if cutoff > (now := time.time()):
        raise UsageError(
            f"--before {before} is in the future (it is {format_iso_time(now)}), and would remove all dated footage"
        )
    run_directory = Path(run)
    with RunWriter(run_directory, flush_interval_s=math.inf) as writer:
        with writer.plan_changes():
            removed = _remove_missing_videos(writer) if missing else _remove_expired_videos(writer, cutoff)
        cameras = writer.remove_live_units(cutoff)
    with translate_write_errors(run_directory):
        with write_state(run_directory) as connection:
            trim_events(connection, run_directory, cutoff, [video.id for video in removed])
            trim_gaps(connection, run_directory, cutoff)
        snapshot_count = remove_snapshots(run_directory, cutoff)
        remove_live_clips(run_directory, cutoff)
    return RetentionResult(
        tuple(video.name for video in removed if not video.forgotten), tuple(cameras), snapshot_count
    )


def _remove_missing_videos(writer: RunWriter) -> list[Video]:
    videos = [video for video in writer.videos.values() if not video.live and _is_missing(video.source)]
    for directory in _find_unavailable_directories(videos):
        if directory:
            raise NotFoundError(
                f"{directory} is absent or empty, as if its disk were not mounted, so nothing was forgotten. "
                "If its footage was deleted, use --before, or put any file into that directory"
            )
    for video in videos:
        writer.remove_video(video.name)
    return videos


def _remove_expired_videos(writer: RunWriter, cutoff: float) -> list[Video]:
    candidates = [
        video
        for video in writer.videos.values()
        if not video.live and video.start_time is not None and video.start_time < cutoff
    ]
    expired = [
        video
        for video in candidates
        if not video.forgotten and writer.get_end_time(video.name) <= cutoff
        # The rows of an unfinished video do not show where its file ends, so it stays until `score` has finished it.
        if video.frame_count is not None or not os.path.lexists(video.source)
    ]
    # A forgotten record keeps its file from being scored again, and is needed for as long as the file may exist.
    absent = [
        video
        for video in (*expired, *(video for video in candidates if video.forgotten))
        if not os.path.lexists(video.source)
    ]
    directories = _find_unavailable_directories(absent)
    deleted_names = {video.name for video, directory in zip(absent, directories, strict=True) if not directory}
    for name in sorted(deleted_names):
        writer.remove_video(name)
    for video in expired:
        if video.name not in deleted_names:
            writer.remove_video(video.name, replace(video, forgotten=True))
    return expired


def _is_missing(path: str) -> bool:
    """Unlike `os.path.lexists`, do not take a file for deleted because of an I/O or permission error."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError as error:
        raise InputError(f"cannot tell whether {path} exists ({error.strerror}), so nothing was forgotten") from error
    return False


def _find_unavailable_directories(missing_videos: Iterable[Video]) -> Iterable[Path | None]:
    """Yield for each video the directory whose disk appears not to be mounted, or None if its file was deleted."""
    has_files = cache(_has_files)

    @cache
    def find_directory(parent: str, depth: int) -> Path | None:
        # The video's name is its path below the directory that was given to `score`, so it has `depth` directories.
        ancestors = [Path(parent), *Path(parent).parents][: depth + 1]
        existing = next((directory for directory in ancestors if os.path.lexists(directory)), None)
        if existing is None:
            return ancestors[-1]
        if not os.path.exists(existing):  # noqa: PTH110  # A dead link, or a mount that does not answer.
            return existing
        # Recorders leave date directories empty when they prune, so the directory above the dates decides.
        camera_directory = existing
        for directory in ancestors[ancestors.index(existing) :]:
            if _DATE_DIRECTORY_PATTERN.fullmatch(directory.name) and directory != ancestors[-1]:
                camera_directory = directory.parent
        return None if has_files(existing) or has_files(camera_directory) else camera_directory

    return (find_directory(os.path.dirname(video.source), video.name.count("/")) for video in missing_videos)  # noqa: PTH120


def _has_files(directory: Path) -> bool:
    """Return whether any visible file lies below `directory`. Dead links do not count."""
    return any(
        not name.startswith(".") and Path(parent, name).exists()
        for parent, _, names in os.walk(directory)
        for name in names
    )
