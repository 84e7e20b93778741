"""The zones and tracked boxes that overlay.js draws over a video."""

from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.report.review.contents import PageContents
from vadscore.scores.scenes import read_scenes
from vadscore.store.scene_columns import Scenes
from vadscore.store.site import find_camera_config

MAX_BOXES_PER_UNIT = 20
MAX_PAGE_OVERLAY_UNITS = 20_000


def add_overlays(data: dict[str, Any], contents: PageContents, event_count: int) -> None:
    """Add to each timeline of `data` its camera's zones, and the boxes in the first `event_count` events."""
    ranking = contents.ranking
    metadata = ranking.run.card
    if not metadata.regions and not any(config.zones for config in metadata.cameras):
        return
    rows = contents.rows
    ranges = contents.get_page_rows(ranking.row_ranges[:event_count, :2])
    event_rows = np.fromiter(chain.from_iterable(range(first, last + 1) for first, last in ranges), np.intp)
    event_rows = np.unique(event_rows[:MAX_PAGE_OVERLAY_UNITS])
    video_indices = rows.get_video_indices()[event_rows]
    shifts_s = ranking.curves.shift_s[contents.video_indices][video_indices]
    starts_s = rows.start_s[event_rows] + shifts_s
    ends_s = rows.end_s[event_rows] + shifts_s
    scenes = read_scenes(ranking.run, rows.take(event_rows), ["regions"]) if len(event_rows) else None
    first_videos = np.unique(contents.timeline_indices, return_index=True)[1].tolist()
    for index, (timeline, video_index) in enumerate(zip(data["timelines"], first_videos, strict=True)):
        config = find_camera_config(metadata.cameras, contents.videos[video_index])
        if config and config.zones:
            timeline["zones"] = dict(config.zones)
        row_indices = np.flatnonzero(contents.timeline_indices[video_indices] == index)
        if scenes is not None and len(row_indices):
            timeline["boxes"] = list_box_frames(scenes, row_indices, starts_s, ends_s)


def list_box_frames(
    scenes: Scenes, row_indices: NDArray[np.integer], starts_s: NDArray[np.floating], ends_s: NDArray[np.floating]
) -> list[tuple[float, float, list[list[Any]]]]:
    """List (start, end, boxes) for those of `row_indices` that have classified regions, in time order.

    A box is [left, top, right, bottom, class]. `starts_s` and `ends_s` have an entry for each row of `scenes`.
    """
    frames = []
    for row in row_indices[np.diff(scenes.region_offsets)[row_indices] > 0].tolist():
        regions = range(*scenes.region_offsets[row : row + 2])
        boxes = [
            [*scenes.box[index].round(3).tolist(), scenes.object_class[index]]
            for index in regions
            if scenes.object_class[index]
        ]
        if boxes:
            frames.append((round(float(starts_s[row]), 3), round(float(ends_s[row]), 3), boxes[:MAX_BOXES_PER_UNIT]))
    return sorted(frames, key=lambda frame: frame[0])
