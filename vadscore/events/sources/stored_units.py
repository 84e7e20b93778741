"""Stored rows with their scenes, as an `Observer` receives them."""

from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vadscore.events.grouping import ScoreCurves
from vadscore.scores.correction import find_true_event_rows
from vadscore.scores.run import Run
from vadscore.scores.scenes import read_scenes
from vadscore.scores.unusual.batches import UnitBatch
from vadscore.store.records import Scene, Span, Video
from vadscore.store.scene_columns import Scenes


class StoredUnits:
    """The rows of `curves`. Their scenes are read on first use, and only the `scene_columns` of them."""

    def __init__(self, run: Run, curves: ScoreCurves, scene_columns: Collection[str]) -> None:
        self.run = run
        self.curves = curves
        self._scene_columns = scene_columns

    @cached_property
    def scenes(self) -> Scenes:
        return read_scenes(self.run, self.curves.rows, self._scene_columns)

    @cached_property
    def excluded(self) -> NDArray[np.bool_]:
        """The rows that must not enter a baseline."""
        return find_true_event_rows(self.curves.rows, self.run.videos, self.run.excluded_spans)

    @cached_property
    def batch(self) -> UnitBatch:
        """All rows as arrays, for a baseline."""
        return UnitBatch.from_scenes(self.scenes, self.curves.compute_times(), self.excluded)

    def iterate_rows(self, rows: slice) -> Iterator[tuple[Video, Span, Scene | None, bool]]:
        """The arguments of `Observer.observe` for each of `rows`."""
        answers = self.curves.rows
        row_indices = np.arange(rows.start, rows.stop)
        video_indices = np.searchsorted(answers.offsets, row_indices, "right") - 1
        columns = (answers.unit, answers.start, answers.end, answers.start_s, answers.end_s)
        spans = map(Span, *(column[rows].tolist() for column in columns))
        has_scene = self.scenes.has_scene[rows].tolist()
        excluded = self.excluded[rows].tolist()
        for offset, (video_index, span) in enumerate(zip(video_indices.tolist(), spans, strict=True)):
            scene = self.scenes.get_scene(rows.start + offset) if has_scene[offset] else None
            yield self.run.videos[answers.videos[video_index]], span, scene, excluded[offset]
