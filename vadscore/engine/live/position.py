"""Numbering a camera's units and frames across reconnections and restarts."""

import math
from dataclasses import dataclass
from typing import Self

from vadscore.engine.scoring.policies import GRID_STRIDE
from vadscore.events.grouping import RESTART_FRAME_GAP
from vadscore.scores.series import FRAMES_PER_UNIT
from vadscore.store.gaps import read_last_gap_end
from vadscore.store.writer import RunWriter


@dataclass(frozen=True)
class StreamPosition:
    """The index of a camera's next unit and frame, and the Unix time up to which it has rows or gaps."""

    unit: int
    frame: int
    time: float

    def advance_to(self, unix_time: float, missed_frame_count: float) -> Self:
        """Return the position after an outage. At least one unit is left out, so that readers see the break."""
        if not self.frame:
            return type(self)(self.unit, 0, unix_time)
        next_index = math.ceil(self.frame / FRAMES_PER_UNIT) + max(round(missed_frame_count / FRAMES_PER_UNIT), 1)
        aligned_index = _align_to_grid(next_index)
        return type(self)(max(_align_to_grid(self.unit), aligned_index), FRAMES_PER_UNIT * aligned_index, unix_time)


def read_last_position(writer: RunWriter, camera_name: str) -> StreamPosition | None:
    """Return where a stored camera resumes, at a frame index that no earlier event reaches. None for a new camera."""
    gap_end = read_last_gap_end(writer.path, camera_name)
    video = writer.videos.get(camera_name)
    if video and (span := writer.read_last_span(camera_name)):
        end_time = max((video.start_time or 0.0) + span.end_s, gap_end or 0.0)
        return StreamPosition(span.unit + 1, span.end + RESTART_FRAME_GAP, end_time)
    return None if gap_end is None else StreamPosition(0, 0, gap_end)


def _align_to_grid(unit_index: int) -> int:
    return GRID_STRIDE * math.ceil(unit_index / GRID_STRIDE)
