"""The parts of a new segment that are derived from its rows and records."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from vadscore.store.arrow_conversion import build_column, from_numpy, to_arrow_indices, to_numpy
from vadscore.store.entries import SegmentEntry, merge_time_ranges
from vadscore.store.records import Video
from vadscore.store.rows import SCHEMA, encode_questions


def summarize_rows(
    entries: Sequence[SegmentEntry],
    rows: pa.Table,
    entry_indices: np.ndarray,
    list_earlier_entries: Callable[[str], list[SegmentEntry]],
) -> None:
    """Set the offset, row count, coverage and times of each of `entries`.

    Args:
        entries: The entries of the new segment.
        rows: Its rows.
        entry_indices: Each row's index in `entries`, in ascending order.
        list_earlier_entries: Returns the entries of a key in the segments before the new one.
    """
    question_names, question_indices = encode_questions(rows)
    shape = (len(entries), len(question_names))
    cells = entry_indices * len(question_names) + question_indices
    frame_counts = to_numpy(rows["end"]) - to_numpy(rows["start"])
    weights = (frame_counts, frame_counts * to_numpy(rows["scored"]))
    totals = np.stack([np.bincount(cells, weight, np.prod(shape)) for weight in weights], -1)
    coverage = totals.reshape(*shape, 2).astype(np.int64).tolist()  # [entries, questions, 2]
    offsets = np.searchsorted(entry_indices, np.arange(len(entries) + 1)).tolist()
    start_s = to_numpy(rows["start_s"])
    max_end_s = np.zeros(len(entries))
    np.maximum.at(max_end_s, entry_indices, to_numpy(rows["end_s"]))
    summaries = zip(entries, coverage, max_end_s.tolist(), itertools.pairwise(offsets), strict=True)
    for entry, entry_coverage, end_s, (start, stop) in summaries:
        entry.offset = start
        entry.row_count = stop - start
        entry.coverage = {name: pair for name, pair in zip(question_names, entry_coverage, strict=True) if pair[0]}
        entry.end_s = end_s
        video = entry.video
        if video and video.live and video.start_time is not None:
            first_s = float(start_s[start:stop].min(initial=entry.end_s))
            entry.time_range = [video.start_time + first_s, video.start_time + entry.end_s]
            continue
        # A reader of any part of a video file must find its newest record, also if that has another start time.
        earlier_entries = list_earlier_entries(entry.key)
        time_ranges = [earlier.time_range for earlier in earlier_entries]
        if video and video.start_time is not None:
            duration_s = max(part.end_s for part in (entry, *earlier_entries))
            time_ranges.append([video.start_time, video.start_time + duration_s])
        entry.time_range = merge_time_ranges(time_ranges)


def add_label_columns(rows: pa.Table, videos: Sequence[Video | None], video_indices: np.ndarray) -> pa.Table:
    """Return `rows` in the stored schema, with the columns `video` and `time` derived from `videos`."""
    names = build_column([video.name if video else "" for video in videos], pa.string())
    start_times = np.array([video and video.start_time for video in videos], float)[video_indices]
    times_ms = np.rint(1e3 * (np.nan_to_num(start_times) + to_numpy(rows["start_s"]))).astype(np.int64)
    rows = rows.append_column("video", names.take(to_arrow_indices(video_indices)))
    rows = rows.append_column("time", from_numpy(times_ms, SCHEMA.field("time").type, ~np.isnan(start_times)))
    return rows.select(SCHEMA.names).cast(SCHEMA)
