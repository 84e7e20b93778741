"""The rule that groups units into events.

A unit whose score is at least the threshold belongs to an event. Two such units belong to the same event if at most
`merge` seconds lie between them. An event may span several files of a camera. Time in which a live camera has no
scores, because units are skipped or it reconnects, counts as a short dip. A long outage ends the event, and so does a
restart of `watch`.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError
from vadscore.events.event import Event as Event
from vadscore.events.event import create_event
from vadscore.scores.answers import Answers
from vadscore.scores.timelines import MAX_GAP_S, Timelines
from vadscore.store.event_tables import INCIDENT, VideoSpan
from vadscore.store.records import Span, Video

DEFAULT_MERGE_S = 5.0
"""Half a window at 30 frames a second: across a shorter dip the model saw mostly the same frames."""
MAX_MERGE_S = 3600.0
MAX_OUTAGE_S = 60.0
"""Seconds without scores that end the event of a live camera."""
RESTART_FRAME_GAP = 1 << 14
"""`watch` skips this many frame numbers at a restart. No camera produces as many within `MAX_OUTAGE_S`."""

IndexArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]


def validate_rule(threshold: float | None, merge: float) -> None:
    # A calibrated threshold lies just above 1 if normal footage reaches 1.
    if threshold is not None and not 0 <= threshold <= math.nextafter(1, 2):
        raise UsageError(f"threshold must be from 0 to 1, got {threshold:g}")
    if not 0 <= merge <= MAX_MERGE_S:
        raise UsageError(f"merge must be from 0 to {MAX_MERGE_S:g} seconds, got {merge:g}")


def compute_join_start(
    spans: Span, merge: float, timeline_starts: IndexArray | None = None, file_starts: IndexArray | None = None
) -> IndexArray:
    """For each row, the earliest row whose event it joins; after a discontinuity, its own index.

    Args:
        spans: The rows, with an array in each field.
        merge: The longest dip that does not end an event, in seconds.
        timeline_starts: The rows at which another timeline begins.
        file_starts: The rows at which another file of a timeline begins.
    """
    start, end, start_s, end_s = map(np.asarray, (spans.start, spans.end, spans.start_s, spans.end_s))
    row_count = len(start)
    goes_backward = np.append(False, (end_s[1:] < end_s[:-1]) | (start_s[1:] < start_s[:-1]))[:row_count]
    skipped_frames = start - np.append(start[:1], end[:-1])
    gap_s = start_s - np.append(-np.inf, end_s[:-1])[:row_count]
    max_gap_s = np.where(skipped_frames == 0, MAX_GAP_S, MAX_OUTAGE_S if merge >= MAX_GAP_S else merge)
    if file_starts is not None:  # The start time of a file is accurate to about a second.
        max_gap_s[file_starts] = max(MAX_GAP_S, merge)
        goes_backward[file_starts] = False
        skipped_frames[file_starts] = 0
    discontinuous = goes_backward | (gap_s > max_gap_s) | (skipped_frames >= RESTART_FRAME_GAP)
    if timeline_starts is not None:
        discontinuous[timeline_starts] = True
    # In whole microseconds, so that earlier rows do not affect the rounding.
    outage_s = np.where((skipped_frames != 0) & ~discontinuous, np.maximum(gap_s - MAX_GAP_S, 0), 0)
    outage_us = np.cumsum(np.rint(1e6 * outage_s))
    start_us = np.rint(1e6 * start_s) - outage_us
    end_us = np.rint(1e6 * end_s) - outage_us
    # Complex numbers sort by their real part first, so one search serves every continuous section.
    section = np.cumsum(discontinuous)
    sorted_ends = np.maximum.accumulate(section + 1j * end_us)
    earliest = np.searchsorted(sorted_ends, section + 1j * (start_us - round(1e6 * merge)))
    return np.minimum(earliest, np.arange(row_count) - ~discontinuous)


def group_rows(rows: IndexArray, join_start: IndexArray) -> tuple[IndexArray, IndexArray]:
    """The first and the last row of each event that `rows`, which reach the threshold, form."""
    is_boundary = np.ones(len(rows) + 1, dtype=bool)
    is_boundary[1:-1] = join_start[rows[1:]] > rows[:-1]
    return rows[is_boundary[:-1]], rows[is_boundary[1:]]


def compute_joinable_maxima(score: FloatArray, join_start: IndexArray) -> FloatArray:
    """For each row, the maximum of `score[join_start[row]:row]`, from a sparse table of maxima over 1, 2, 4 ... rows.

    A row begins an event at every threshold above that maximum and up to its own score.
    """
    lengths = np.arange(len(score)) - join_start
    maxima = np.full(len(lengths), -np.inf)
    table = score
    width = 1
    while width <= lengths.max(initial=0):
        rows = np.flatnonzero((width <= lengths) & (lengths < 2 * width))
        maxima[rows] = np.maximum(table[join_start[rows]], table[rows - width])
        table = np.maximum(table[:-width], table[width:])
        width *= 2
    return maxima


@dataclass(frozen=True, eq=False)
class ScoreCurves:
    """The scores of a run, timeline by timeline. A range is a first row and a last row, both inclusive."""

    rows: Answers
    videos: Mapping[str, Video]
    offsets: IndexArray  # [timelines + 1], in rows
    shift_s: FloatArray  # [videos], the position of each video on its timeline
    score: FloatArray  # [rows]
    join_start: IndexArray  # [rows]
    selected: NDArray[np.bool_]  # [rows]; an event is listed if it has a selected row

    @classmethod
    def from_answers(
        cls,
        rows: Answers,
        readout: str = "prob",
        merge: float = DEFAULT_MERGE_S,
        videos: Mapping[str, Video] | None = None,
    ) -> Self:
        validate_rule(None, merge)
        videos = videos or {name: Video(name, name) for name in rows.videos}
        timelines = Timelines.from_answers(rows, videos)
        rows = rows.take(rows.get_row_indices(timelines.order))
        first_videos = timelines.offsets[:-1]
        shift_s = timelines.start_times - np.repeat(timelines.start_times[first_videos], np.diff(timelines.offsets))
        row_shift_s = np.repeat(shift_s, np.diff(rows.offsets))
        spans = Span(rows.unit, rows.start, rows.end, rows.start_s + row_shift_s, rows.end_s + row_shift_s)  # type: ignore[arg-type]
        join_start = compute_join_start(spans, merge, rows.offsets[first_videos], rows.offsets[:-1])
        score = rows.compute_scores(readout).score
        return cls(rows, videos, rows.offsets[timelines.offsets], shift_s, score, join_start, np.ones(len(score), bool))

    def iterate_timelines(self) -> Iterator[tuple[list[Video], slice]]:
        """The videos and the rows of each timeline."""
        offsets = self.rows.offsets
        for first, end in pairwise(np.searchsorted(offsets, self.offsets).tolist()):
            yield (
                [self.videos[name] for name in self.rows.videos[first:end]],
                slice(int(offsets[first]), int(offsets[end])),
            )

    def compute_times(self) -> FloatArray:
        """The Unix time at which each row begins; for an undated video, its position in seconds."""
        start_times = [self.videos[name].start_time or 0.0 for name in self.rows.videos]
        return np.asarray(np.repeat(start_times, np.diff(self.rows.offsets)) + self.rows.start_s)

    def find_ranges_above(
        self, threshold: float | FloatArray, low: int = 0, high: int | None = None
    ) -> tuple[IndexArray, IndexArray]:
        """The ranges among rows `low:high` at `threshold`, which is one value or a value for each of those rows."""
        return group_rows(low + np.flatnonzero(self.score[low:high] >= threshold), self.join_start)

    def filter_selected_ranges(self, first: IndexArray, last: IndexArray) -> tuple[IndexArray, IndexArray]:
        """The ranges that have a selected row."""
        selected_counts = np.append(0, np.cumsum(self.selected))
        has_selected = selected_counts[last + 1] > selected_counts[first]
        return first[has_selected], last[has_selected]

    def rank_ranges(self, first: IndexArray, last: IndexArray) -> IndexArray:
        """The ranges as [events, (first, last, peak)], sorted by descending peak score, then by descending length."""
        lengths = last - first + 1
        offsets = np.cumsum(lengths) - lengths
        rows = np.repeat(first - offsets, lengths) + np.arange(lengths.sum())
        peak_scores = np.maximum.reduceat(self.score[rows], offsets)
        peak_rows = rows[self.score[rows] == np.repeat(peak_scores, lengths)]
        peak = peak_rows[np.searchsorted(peak_rows, first)]
        return np.stack([first, last, peak], axis=1)[np.lexsort((-lengths, -peak_scores))]

    def build_events(
        self,
        row_ranges: IndexArray,
        threshold: float | FloatArray | None = None,
        source_type: str = INCIDENT,
        rule_name: str | None = None,
    ) -> list[Event]:
        """An event for each of `row_ranges` [events, (first, last, peak)], found at `threshold`.

        `rule_name` replaces the name of the rows' question, for a source that does not use its answers.
        """
        rows = self.rows
        first, last, peak = row_ranges.T
        first_video, last_video, peak_video = np.searchsorted(rows.offsets, row_ranges.T, "right") - 1
        frame_counts = rows.end[rows.offsets[1:] - 1]
        frame_offsets = np.cumsum(frame_counts) - frame_counts
        peak_s = (rows.start_s[peak] + rows.end_s[peak]) / 2
        columns = {
            "start": rows.start[first],
            "end": rows.end[last] + (frame_offsets[last_video] - frame_offsets[first_video]),
            "start_s": rows.start_s[first],
            "end_s": rows.end_s[last] + (self.shift_s[last_video] - self.shift_s[first_video]),
            "peak_s": peak_s + (self.shift_s[peak_video] - self.shift_s[first_video]),
            "peak_unit": rows.unit[peak],
            "score": self.score[peak],
            "threshold": threshold[first] if isinstance(threshold, np.ndarray) else np.full(len(first), threshold),
        }
        video_indices = zip(first_video.tolist(), last_video.tolist(), peak_video.tolist(), strict=True)
        values = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            create_event(
                self.videos[rows.videos[first_index]],
                rule_name or rows.question.name,
                source_type=source_type,
                **dict(zip(columns, event_values, strict=True)),
                label=rows.question.get_label(loglik),
                box=box,
                later_videos=rows.videos[first_index + 1 : last_index + 1],
                peak_video=rows.videos[peak_index] if peak_index != first_index else None,
                video_spans=video_spans,
            )
            for (first_index, last_index, peak_index), event_values, loglik, box, video_spans in zip(
                video_indices,
                values,
                rows.loglik[peak].tolist(),
                map(rows.get_box, peak.tolist()),
                self.split_by_video(first, last),
                strict=True,
            )
        ]

    def split_by_video(self, first: IndexArray, last: IndexArray) -> list[tuple[VideoSpan, ...]]:
        """For each range, its part in each of its videos."""
        counts, columns = self.compute_span_columns(first, last)
        spans = tuple(map(VideoSpan, *columns))
        return [spans[start:end] for start, end in pairwise([0, *np.cumsum(counts).tolist()])]

    def compute_span_columns(
        self, first: IndexArray, last: IndexArray
    ) -> tuple[IndexArray, tuple[list[str], list[float], list[float]]]:
        """Return the number of videos in each range, and the fields of the spans of `split_by_video` as columns."""
        rows = self.rows
        first_video, last_video = np.searchsorted(rows.offsets, (first, last), "right") - 1
        counts = last_video - first_video + 1
        ends = np.cumsum(counts)
        video_indices = np.repeat(first_video - (ends - counts), counts) + np.arange(counts.sum())  # [spans]
        start_s = rows.start_s[np.maximum(np.repeat(first, counts), rows.offsets[video_indices])]
        end_s = rows.end_s[np.minimum(np.repeat(last, counts), rows.offsets[video_indices + 1] - 1)]
        video_ids = [self.videos[rows.videos[index]].id for index in video_indices.tolist()]
        return counts, (video_ids, start_s.tolist(), end_s.tolist())
