"""Converts a wall-clock start time to Unix time, including in the hour that daylight saving repeats."""

import os
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from vadscore.store.records import CONTAINER_TIME, Video

SYSTEM_TIMEZONE = ", in this machine's time zone"
MODIFICATION_TIME = "when the file was written"

_GUESS = "a guess"
_MAX_CLOSE_DELAY_S = 120.0
"""A modification time this close to a recording's end is conclusive."""
_MAX_CREATION_ERROR_S = 1500.0


def convert_to_unix_time(time: datetime, time_source: str, video: Video, duration_s: float) -> tuple[float, str]:
    """Return the Unix time of `time`, and `time_source` extended by how it was converted.

    Args:
        time: The start time. If it is naive, it is in `video.timezone`, or else in the system's time zone.
        time_source: Where `time` was read from.
        video: The record, whose file signature, container time and previous start time resolve a repeated hour.
        duration_s: The recording's length, or 0 if it is unknown.
    """
    if time.tzinfo:
        return time.timestamp(), time_source + (", in UTC" if time.tzinfo == UTC else ", with its offset")
    zone = ZoneInfo(video.timezone) if video.timezone else None
    time_source += f", in {zone}" if zone else SYSTEM_TIMEZONE
    candidates = [time.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)]
    if candidates[1] <= candidates[0]:
        return candidates[0], time_source
    fold, evidence = _choose_fold(candidates, video, duration_s)
    if evidence == _GUESS and video.start_time in candidates and video.time_source:
        return video.start_time, video.time_source  # The evidence is gone, for example because the file was copied.
    ordinal = ("first", "second")[fold]
    return candidates[fold], f"{time_source}, the {ordinal} time that daylight saving gave that hour, by {evidence}"


def get_modification_time(video: Video) -> float | None:
    """Return the modification time in the file signature. None for a directory or a file that was not opened yet."""
    fields = video.file_signature.split("-")
    return int(fields[1]) / 1e9 if len(fields) == 3 else None


def _choose_fold(candidates: list[float], video: Video, duration_s: float) -> tuple[int, str]:
    """Return the index of the true start among the two `candidates`, and the evidence for it."""
    modification_time = get_modification_time(video)
    # A file is last written at its end. For an hour-long file, the first candidate's end is the second one's start.
    delays_s = [modification_time - start - duration_s for start in candidates] if modification_time else []
    for fold, delay_s in enumerate(delays_s):
        if abs(delay_s) < _MAX_CLOSE_DELAY_S:
            return fold, MODIFICATION_TIME
    if video.container_time and (created := datetime.fromisoformat(video.container_time)).tzinfo:
        for fold, start in enumerate(candidates):
            if abs(created.timestamp() - start) < _MAX_CREATION_ERROR_S:
                return fold, CONTAINER_TIME
    for fold, delay_s in enumerate(delays_s):
        if -_MAX_CLOSE_DELAY_S <= delay_s < candidates[1] - candidates[0] - _MAX_CLOSE_DELAY_S:
            return fold, MODIFICATION_TIME
    if (name := os.path.basename(video.source)).startswith("Rec"):  # noqa: PTH119
        return int("_DST" not in name), "Reolink's mark"
    return 0, _GUESS
