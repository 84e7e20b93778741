"""The data of a review page: its rows, their files and timelines, and the cameras' time zones."""

import base64
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vadscore.events.filters import to_local_time
from vadscore.events.grouping import IndexArray
from vadscore.events.ranking import RankedEvents
from vadscore.kernels.readouts import READOUTS
from vadscore.scores.answers import Answers
from vadscore.scores.csv_output import escape_formula
from vadscore.store.files import compute_key
from vadscore.store.garbage_collection import pause_garbage_collection
from vadscore.store.records import CONTAINER_TIME, Video

_DAY_S = 86400
_TICKS_PER_S = 10_000


@dataclass(frozen=True, eq=False)
class PageContents:
    """The rows that pass the filters, and the remaining rows of events that extend beyond them."""

    ranking: RankedEvents
    ranking_rows: IndexArray  # [rows], indices into the ranking's curves
    rows: Answers
    videos: list[Video]
    video_indices: IndexArray  # [videos], in the ranking's curves
    timeline_indices: IndexArray  # [videos], numbered from 0

    @classmethod
    def from_ranking(cls, ranking: RankedEvents) -> Self:
        curves = ranking.curves
        first, last, _ = ranking.row_ranges.T
        size = len(curves.score) + 1
        is_in_event = np.cumsum(np.bincount(first, minlength=size) - np.bincount(last + 1, minlength=size))[:-1] > 0
        ranking_rows = np.flatnonzero(curves.selected | is_in_event)
        rows = curves.rows.take(ranking_rows)
        video_indices, timeline_indices = (
            np.searchsorted(offsets, ranking_rows[rows.offsets[:-1]], "right") - 1
            for offsets in (curves.rows.offsets, curves.offsets)
        )
        videos = [curves.videos[name] for name in rows.videos]
        return cls(
            ranking, ranking_rows, rows, videos, video_indices, np.unique(timeline_indices, return_inverse=True)[1]
        )

    def get_page_rows(self, rows: IndexArray) -> Any:
        """Convert `rows` from indices into the ranking to indices into the page."""
        return np.searchsorted(self.ranking_rows, rows).tolist()

    @pause_garbage_collection()
    def build_data(self, readout: str) -> dict[str, Any]:
        """Return the JSON object that `ScoreTable` in scores.js loads."""
        threshold = self.ranking.threshold
        score = self.ranking.curves.score[self.ranking_rows]
        kinds, kind_indices = self._compute_kinds()
        return {
            "files": list(self._iter_files()),
            "timelines": list(self._iter_timelines()),
            "timezones": self._build_timezones(),
            "columns": self._build_columns() | {"kind": _pack_column(kind_indices)},
            "kinds": kinds,
            "readout": readout,
            "minScore": score.min(),
            "maxScore": score.max(),
            "threshold": "per-row" if isinstance(threshold, np.ndarray) else threshold,
            "topEvents": self.get_page_rows(self.ranking.row_ranges[:, :2]) if threshold is None else [],
        }

    def _iter_files(self) -> Iterator[dict[str, Any]]:
        """Empty fields are omitted, since a night has thousands of files."""
        curves = self.ranking.curves
        incomplete = self.ranking.incomplete
        run_directory = str(self.ranking.run.path.resolve())
        row_counts = np.diff(self.rows.offsets)
        partial_flags = (row_counts < np.diff(curves.rows.offsets)[self.video_indices]).tolist()
        shifts = curves.shift_s[self.video_indices].tolist()
        for video, row_count, shift, is_partial in zip(
            self.videos, row_counts.tolist(), shifts, partial_flags, strict=True
        ):
            # Browsers store marks under this key, which is stable across reports unless the video changes.
            key = compute_key(run_directory, video.name, video.digest, video.start_time if video.live else None)
            file = {"name": video.name, "key": key, "rowCount": row_count, "shift": shift}
            if video.time_source:  # Stored marks may be under a key with the start time, which a site file can change.
                file["formerKey"] = compute_key(run_directory, video.name, video.digest, video.start_time)
                file["timeSource"] = video.time_source
            if (csv_name := escape_formula(video.name)) != video.name:
                file["csvName"] = csv_name
            if video.name in incomplete:
                file["note"] = f"Incomplete: {incomplete[video.name]}"
            if is_partial:
                file["partial"] = True
            yield file

    def _iter_timelines(self) -> Iterator[dict[str, Any]]:
        shifts = self.ranking.curves.shift_s[self.video_indices].tolist()
        for low, high in pairwise(np.append(0, np.cumsum(np.bincount(self.timeline_indices))).tolist()):
            video = self.videos[low]
            # A single video with only a container creation time is not a camera's day.
            is_single_video = high - low == 1 and video.time_source in (None, CONTAINER_TIME)
            yield {
                "name": video.name if is_single_video else video.camera or video.name,
                "camera": video.camera_name,
                "fileCount": high - low,
                "startTime": None if video.start_time is None else video.start_time - shifts[low],
                "timezone": video.timezone or "",
            }

    def _build_timezones(self) -> dict[str, list[tuple[int, float, str]]]:
        times_by_zone = defaultdict[str, list[float]](list)
        lengths = self.rows.end_s[self.rows.offsets[1:] - 1].tolist()
        for video, length in zip(self.videos, lengths, strict=True):
            if video.start_time is not None:
                times_by_zone[video.timezone or ""] += video.start_time, video.start_time + length
        return {
            zone: list_offset_transitions(zone, int(min(zone_times)) - _DAY_S, int(max(zone_times)) + _DAY_S)
            for zone, zone_times in times_by_zone.items()
        }

    def _compute_kinds(self) -> tuple[list[str | None], IndexArray]:
        """Return the kinds that occur, and each row's index into them."""
        loglik = self.rows.loglik
        _, example_rows, kind_indices = np.unique(loglik[:, 1:].argmax(1), return_index=True, return_inverse=True)
        return [self.rows.question.get_label(loglik[row]) for row in example_rows], kind_indices

    def _build_columns(self) -> dict[str, dict[str, Any]]:
        """Scores are stored losslessly, so that a threshold selects the same rows as in `vadscore events`."""
        curves = self.ranking.curves
        rows = self.rows
        ranking_rows = self.ranking_rows
        arrays: dict[str, NDArray[Any]] = {readout: rows.compute_scores(readout).score for readout in READOUTS}
        arrays |= {"scored": rows.scored, "selected": curves.selected[ranking_rows]}
        # A row continues an event that ends at most this many rows earlier. After a gap it is 0.
        arrays["join_distance"] = np.arange(len(ranking_rows)) - np.searchsorted(
            ranking_rows, curves.join_start[ranking_rows]
        )
        if isinstance(self.ranking.threshold, np.ndarray):
            arrays["threshold"] = self.ranking.threshold[ranking_rows]
        columns = {name: _pack_column(values) for name, values in arrays.items()}
        for name, divisor in ("start", 1), ("end", 1), ("start_s", _TICKS_PER_S), ("end_s", _TICKS_PER_S):
            # The deltas repeat, so they compress well.
            deltas = np.diff(np.ceil(getattr(rows, name) * divisor - 1e-3), prepend=0)
            columns[name] = _pack_column(deltas) | {"divisor": divisor}
        return columns


def _get_utc_offset(zone: str, unix_time: int) -> tuple[float, str]:
    time = to_local_time(unix_time, zone)
    return offset.total_seconds() if (offset := time.utcoffset()) else 0.0, time.tzname() or ""


def list_offset_transitions(zone: str, first: int, last: int) -> list[tuple[int, float, str]]:
    """Return (Unix time, UTC offset, abbreviation) for `first`, and for each change of `zone` up to `last`."""
    get_offset = partial(_get_utc_offset, zone)
    transitions = [(first, *get_offset(first))]
    for day in range(first, last, _DAY_S):
        if (next_offset := get_offset(day + _DAY_S)) != transitions[-1][1:]:
            second = bisect_left(
                range(day, day + _DAY_S), True, key=lambda unix_time: get_offset(unix_time) != transitions[-1][1:]
            )
            transitions.append((day + second, *next_offset))
    return transitions


def _pack_column(values: NDArray[Any]) -> dict[str, Any]:
    """Compress `values`, in the smallest dtype that represents them exactly."""
    with np.errstate(invalid="ignore"):
        dtype = next((candidate for candidate in ("u1", "i4") if (values.astype(candidate) == values).all()), "f8")
    return {"type": dtype, "bytes": base64.b64encode(zlib.compress(values.astype(f"<{dtype}").tobytes(), 1)).decode()}
