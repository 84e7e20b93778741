"""Which files continue from their camera's previous file."""

from collections.abc import Sequence

from vadscore.engine.scoring.jobs import Job
from vadscore.store.records import Video

MAX_LINKED_FILE_S = 130.0
"""A file continues from its camera's previous one only if that began at most this long before it."""
MAX_FILE_GAP_S = 2.0
_MAX_TIMELINE_S = 3600.0
"""Timelines end on the hour, so that one camera's night can be decoded on several cores."""


def is_linked(previous: Video, video: Video) -> bool:
    """Whether `video` may continue from `previous`, judged without opening either."""
    if previous.start_time is None or video.start_time is None or not _get_camera(video):
        return False
    return (
        _get_camera(previous) == _get_camera(video)
        and 0 < video.start_time - previous.start_time <= MAX_LINKED_FILE_S
        and previous.start_time // _MAX_TIMELINE_S == video.start_time // _MAX_TIMELINE_S
    )


def group_into_timelines(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs in lists of linked files, in the order of each list's first job."""
    timelines: list[list[Job]] = []
    open_timelines: dict[str | None, list[Job]] = {}
    for job in jobs:
        camera = _get_camera(job.video)
        if camera not in open_timelines or not is_linked(open_timelines[camera][-1].video, job.video):
            timelines.append([])
            open_timelines[camera] = timelines[-1]
        open_timelines[camera].append(job)
    return timelines


def _get_camera(video: Video) -> str | None:
    return video.camera_id or video.camera
