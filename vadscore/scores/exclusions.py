"""The footage that a tampered view keeps out of levels, thresholds and baselines."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from vadscore.scores.answers import Answers
from vadscore.scores.tamper import TamperMonitor
from vadscore.scores.timelines import Timelines
from vadscore.store.event_tables import MarkedSpan
from vadscore.store.records import Video
from vadscore.store.scene_columns import Scenes


def find_tampered_spans(rows: Answers, videos: Mapping[str, Video], scenes: Scenes) -> list[MarkedSpan]:
    """The spans with a tampered or blank view, as if they were marked true. `scenes` are those of `rows`."""
    statistics_rows, statistics = scenes.stack_arrays("statistics")
    if not len(statistics_rows):
        return []
    statistics_indices = np.full(len(rows.unit), -1)
    statistics_indices[statistics_rows] = np.arange(len(statistics_rows))
    timelines = Timelines.from_answers(rows, videos)
    order = rows.get_row_indices(timelines.order)
    row_counts = np.diff(rows.offsets)[timelines.order]
    times = np.repeat(timelines.start_times, row_counts) + rows.start_s[order]
    is_excluded = np.zeros(len(order), bool)
    for start, stop in pairwise(np.append(0, np.cumsum(row_counts))[timelines.offsets].tolist()):
        indices = statistics_indices[order[start:stop]]
        by_offset = {offset: statistics[indices[offset]] for offset in np.flatnonzero(indices >= 0).tolist()}
        is_excluded[order[start:stop]] = TamperMonitor().add_units(times[start:stop], by_offset)[1]
    excluded_rows = np.flatnonzero(is_excluded)
    video_indices = rows.get_video_indices()[excluded_rows]
    span_starts = np.flatnonzero((np.diff(excluded_rows, prepend=-2) > 1) | (np.diff(video_indices, prepend=-1) != 0))
    return [
        MarkedSpan(
            videos[rows.videos[video_indices[start]]].id,
            float(rows.start_s[excluded_rows[start]]),
            float(rows.end_s[excluded_rows[stop - 1]]),
            "true",
            "",
        )
        for start, stop in pairwise([*span_starts.tolist(), len(excluded_rows)])
    ]
