"""Maps an interval of a camera's timeline to the files that contain it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vadscore.engine.clips.annotations import NO_ANNOTATION, Annotation, AnnotationBuilder
from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.errors import InputError
from vadscore.events.grouping import Event, ScoreCurves
from vadscore.scores.run import Run
from vadscore.store.records import Video


@dataclass(frozen=True)
class ExcerptPart:
    video: Video
    path: Path
    shift_s: float
    """The file's start, relative to the start of the excerpt's first file."""
    length_s: float | None
    """The scored duration, or None if the file is damaged."""


@dataclass(frozen=True)
class Excerpt:
    """An interval, relative to the start of the first of `parts`. If `start_s == end_s`, it is a single frame."""

    parts: tuple[ExcerptPart, ...]
    start_s: float
    end_s: float
    shift_s: float
    """The start of the first file on its timeline."""
    longest_side: int | None
    annotation: Annotation = NO_ANNOTATION


class ExcerptLocator:
    """Builds excerpts of events. Raises `InputError` if a file that contains the event is missing or has changed.

    With the `run` of `curves`, an excerpt shows its event's zone, and a box that follows the object.
    """

    def __init__(self, curves: ScoreCurves, source_files: SourceFileLocator, run: Run | None = None) -> None:
        rows = curves.rows
        self._curves = curves
        self._source_files = source_files
        self._annotations = AnnotationBuilder(curves, run)
        self._video_indices = {name: index for index, name in enumerate(rows.videos)}
        self._timeline_offsets = np.searchsorted(rows.offsets, curves.offsets)  # [timelines + 1], in videos
        self._lengths_s = rows.end_s[rows.offsets[1:] - 1]
        self._ends_s = curves.shift_s + self._lengths_s

    def locate_peak(self, event: Event, longest_side: int | None = None) -> Excerpt:
        shift_s = self._curves.shift_s
        video_index = self._video_indices[event.peak_video or event.video]
        peak_s = event.peak_s - float(shift_s[video_index] - shift_s[self._video_indices[event.video]])
        return self._build_excerpt(event, {video_index: self._find_source(video_index)}, peak_s, peak_s, longest_side)

    def locate_interval(self, event: Event, start_s: float, end_s: float, longest_side: int | None = None) -> Excerpt:
        """Return the available part of an interval that is relative to the start of the event's first file."""
        shift_s = self._curves.shift_s
        video_index = self._video_indices[event.video]
        timeline_index = np.searchsorted(self._timeline_offsets, video_index, "right") - 1
        timeline_start, timeline_end = self._timeline_offsets[timeline_index : timeline_index + 2].tolist()
        start_index = timeline_start + int(
            np.searchsorted(self._ends_s[timeline_start:timeline_end], shift_s[video_index] + start_s, "right")
        )
        end_index = timeline_start + int(
            np.searchsorted(shift_s[timeline_start:timeline_end], shift_s[video_index] + end_s)
        )
        paths = {}
        for index in range(start_index, end_index):
            try:
                paths[index] = self._find_source(index)
            except InputError:
                if video_index <= index <= video_index + len(event.later_videos):
                    raise
        offset_s = float(shift_s[video_index] - shift_s[min(paths)])
        last_index = max(paths)
        end_s = min(end_s, float(shift_s[last_index] - shift_s[video_index] + self._lengths_s[last_index]))
        return self._build_excerpt(event, paths, max(0.0, start_s + offset_s), end_s + offset_s, longest_side)

    def _get_video(self, index: int) -> Video:
        return self._curves.videos[self._curves.rows.videos[index]]

    def _find_source(self, index: int) -> Path:
        return self._source_files.find_verified(self._get_video(index))

    def _build_excerpt(
        self, event: Event, paths: dict[int, Path], start_s: float, end_s: float, longest_side: int | None
    ) -> Excerpt:
        shift_s = float(self._curves.shift_s[min(paths)])
        parts = []
        for index, path in paths.items():
            length_s = None if (video := self._get_video(index)).damage else float(self._lengths_s[index])
            parts.append(ExcerptPart(video, path, float(self._curves.shift_s[index]) - shift_s, length_s))
        offsets = self._curves.rows.offsets
        rows = slice(int(offsets[min(paths)]), int(offsets[max(paths) + 1]))
        event_shift_s = float(self._curves.shift_s[self._video_indices[event.video]])
        annotation = self._annotations.build_annotation(event, event_shift_s, rows, shift_s)
        return Excerpt(tuple(parts), start_s, end_s, shift_s, longest_side, annotation)
