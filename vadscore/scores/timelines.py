"""Joining a camera's files into timelines. Any other video is a timeline by itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.answers import Answers
from vadscore.store.records import CONTAINER_TIME, Video

MAX_GAP_S = 2.0
"""A longer interval between two units means lost footage, not an uneven frame rate or a rounded start time."""
_MAX_OPEN_TIMELINES = 8
"""A file can continue only this many of its camera's latest timelines, which keeps the search linear."""


@dataclass(frozen=True, eq=False)
class Timelines:
    """Timeline `i` consists of the videos `order[offsets[i]:offsets[i + 1]]`."""

    order: NDArray[np.int64]  # [videos], indices into `Answers.videos`
    offsets: NDArray[np.int64]  # [timelines + 1]
    start_times: NDArray[np.float64]  # [videos], in `order`: Unix time, or 0 if it is unknown

    @classmethod
    def from_answers(cls, rows: Answers, videos: Mapping[str, Video]) -> Self:
        records = [videos[name] for name in rows.videos]
        start_times = [video.start_time or 0.0 for video in records]
        durations = rows.end_s[rows.offsets[1:] - 1].tolist()
        timelines: list[list[int]] = []
        timelines_by_camera: dict[str, list[list[int]]] = {}

        def is_continuation(index: int, previous_index: int) -> bool:
            video = records[index]
            previous = records[previous_index]
            gap_s = start_times[index] - start_times[previous_index] - durations[previous_index]
            if CONTAINER_TIME in (video.time_source, previous.time_source):
                # Unrelated clips in one directory have creation times too, so these must be adjacent to be joined.
                return abs(gap_s) <= MAX_GAP_S and (video.height, video.width) == (previous.height, previous.width)
            return gap_s >= -min(MAX_GAP_S, durations[previous_index] / 2)

        for index in sorted(range(len(records)), key=start_times.__getitem__):
            video = records[index]
            camera = video.camera_id or video.camera
            camera_timelines = timelines_by_camera.setdefault(camera, []) if camera and video.time_source else []
            # Overlapping files, such as a camera's two streams, go to separate timelines.
            for timeline in camera_timelines[-_MAX_OPEN_TIMELINES:]:
                if is_continuation(index, timeline[-1]):
                    timeline.append(index)
                    break
            else:
                timelines.append([index])
                camera_timelines.append(timelines[-1])
        timelines.sort()
        order = np.array([index for timeline in timelines for index in timeline], np.int64)
        return cls(order, np.cumsum([0, *map(len, timelines)]), np.array(start_times, np.float64)[order])
