"""Reading the records and rows of a run without a lock, while other processes write to it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.errors import NotFoundError
from vadscore.kernels.threads import map_in_threads, resolve_thread_count
from vadscore.store.arrow_conversion import from_numpy, to_arrow_indices
from vadscore.store.entries import SegmentEntry
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.records import Video
from vadscore.store.rows import encode_questions
from vadscore.store.segment_cache import SegmentCache, get_segment_cache
from vadscore.store.segments import ALL_TIME, Segment, SegmentFile, list_file_names, parse_segments

_MAX_OPEN_SEGMENTS = 64
"""This many of the newest segments are opened before any is read, because writers merge those every second."""

Result = TypeVar("Result")
TimeRange: TypeAlias = tuple[float, float]
QuestionRows: TypeAlias = dict[str, tuple[NDArray[np.int32], pa.Table]]
"""By question: the entry index of each row, and the rows."""


@pause_garbage_collection()
def read_videos(path: Path, include_forgotten: bool = False) -> dict[str, Video]:
    """Return the records of the run at `path` by name, in sorted order. No row is read."""
    videos = _resolve_videos(map_segments(path, SegmentFile.read_entries), include_forgotten)
    return {video.name: video for video in videos.values()}


@pause_garbage_collection()
def read_rows(
    path: Path,
    questions: Collection[str] | None,
    time_range: TimeRange,
    read_table: Callable[[SegmentFile], pa.Table],
) -> tuple[dict[str, Video], dict[str, list[pa.Table]]]:
    """Read the segments of the run at `path` that overlap `time_range`.

    Args:
        path: The run directory.
        questions: The names of the questions whose rows are kept, or None for all.
        time_range: Unix times.
        read_table: Returns all rows of a file, with the column `question` and any others.

    Returns:
        The videos by name, and the tables of each question, oldest first. Their column `video` indexes the videos.
    """

    def read_segment(file: SegmentFile) -> tuple[list[SegmentEntry], QuestionRows]:
        entries = file.read_entries()
        return entries, split_by_question(read_table(file), entries, questions)

    return join_segments(map_segments(path, read_segment, time_range))


def join_segments(
    segments: Sequence[tuple[list[SegmentEntry], QuestionRows]],
) -> tuple[dict[str, Video], dict[str, list[pa.Table]]]:
    """Return the result of `read_rows` from each segment's entries and the result of its `split_by_question`."""
    videos = _resolve_videos((entries for entries, _ in segments), include_forgotten=False)
    indices_by_key = {key: index for index, key in enumerate(videos)}
    tables = defaultdict(list)
    for entries, question_rows in segments:
        entry_video_indices = np.array([indices_by_key.get(entry.key, -1) for entry in entries], np.int32)
        for question, (entry_indices, rows) in question_rows.items():
            video_indices = entry_video_indices[entry_indices]
            rows = rows.append_column("video", from_numpy(video_indices, pa.int32()))
            if video_indices.min() < 0:
                rows = rows.take(to_arrow_indices(np.flatnonzero(video_indices >= 0)))
            tables[question].append(rows)
    pa.default_memory_pool().release_unused()  # Otherwise Arrow keeps its decoding buffers, which NumPy cannot use.
    return {video.name: video for video in videos.values()}, dict(tables)


def map_segments(
    path: Path, function: Callable[[SegmentFile], Result], time_range: TimeRange = ALL_TIME
) -> list[Result]:
    """Apply `function` to the segments of one snapshot that overlap `time_range`, oldest first.

    If a writer replaces a segment before it is opened, all segments are read again.
    """
    previous_error = None
    while True:
        try:
            return _map_snapshot(_list_snapshot(path), function, time_range, get_segment_cache(path))
        except FileNotFoundError as error:
            # A file name is never used twice, so the same error again is not caused by a writer.
            if str(error) == previous_error:
                raise NotFoundError(f"{path}: {error}") from error
            previous_error = str(error)


def _list_snapshot(path: Path) -> list[Segment]:
    # A directory listing is not atomic: during a merge it can miss both the new file and the files it replaces.
    file_names = list_file_names(path)
    while (latest_names := list_file_names(path)) != file_names:
        file_names = latest_names
    return parse_segments(path, file_names)[0]


def _map_snapshot(
    segments: list[Segment],
    function: Callable[[SegmentFile], Result],
    time_range: TimeRange,
    cache: SegmentCache | None,
) -> list[Result]:
    def map_segment(segment: Segment) -> list[Result]:
        with closing(open_files.get(segment) or SegmentFile(segment, cache)) as file:
            return [function(file)] if file.overlaps(time_range) else []

    if cache:
        cache.retain_segments({segment.path for segment in segments})
    with ExitStack() as stack:
        open_files = {
            segment: stack.enter_context(closing(SegmentFile(segment, cache)))
            for segment in reversed(segments[-_MAX_OPEN_SEGMENTS:])
        }
        # Files of format 1 are so small that reading them is mostly Python, and threads would contend for the GIL.
        thread_count = 1 if segments and segments[0].key else min(resolve_thread_count(), 4)
        return [result for results in map_in_threads(map_segment, segments, thread_count) for result in results]


def _resolve_videos(segment_entries: Iterable[list[SegmentEntry]], include_forgotten: bool) -> dict[str, Video]:
    """Return the newest record of each key that is not removed, sorted by video name."""
    records = {entry.key: entry.video for entries in segment_entries for entry in entries}
    videos = {key: video for key, video in records.items() if video and (include_forgotten or not video.forgotten)}
    return {key: videos[key] for key in sorted(videos, key=lambda key: videos[key].name)}


def split_by_question(rows: pa.Table, entries: list[SegmentEntry], questions: Collection[str] | None) -> QuestionRows:
    """Split all `rows` of the segment with `entries` by question, and keep `questions`, or all if that is None."""
    entry_indices = np.repeat(np.arange(len(entries), dtype=np.int32), [entry.row_count for entry in entries])
    names, question_indices = encode_questions(rows)
    selected = [index for index, name in enumerate(names) if questions is None or name in questions]
    counts = np.bincount(question_indices, minlength=len(names))[selected]
    rows = rows.drop_columns("question")
    if len(names) > 1:
        order = np.argsort(question_indices, kind="stable")
        order = order[np.isin(question_indices[order], selected)]
        rows = rows.take(to_arrow_indices(order))
        entry_indices = entry_indices[order]
    return {
        names[index]: (entry_indices[start : start + count], rows.slice(start, count))
        for index, start, count in zip(selected, np.cumsum(counts) - counts, counts, strict=True)
    }
