"""Detects change in single luma cells, such as a distant person, which `ChangeDetector` averages out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.video.change_detection import mask_grid
from vadscore.engine.video.luma import GRID
from vadscore.engine.video.source import Luma
from vadscore.store.site import IgnoreMask

_MIN_LUMA_STEP = 6.0
_ACTIVITY_RATE = 0.15
_ACTIVITY_RADIUS = 3
_MAX_ACTIVITY = 0.3
"""A cell that changes in a larger fraction of comparisons shows a clock, leaves or noise."""


class LocalChangeDetector:
    """Compares luma grids cell by cell, and learns which cells change too often to be informative."""

    def __init__(self, ignore: Sequence[IgnoreMask] = ()) -> None:
        self._is_watched = mask_grid(np.ones((GRID, GRID)), ignore) > 0
        self._activity = np.zeros((GRID, GRID), np.float32)
        self._is_informative = self._is_watched

    def has_changed(self, earlier: Luma, later: Luma) -> bool:
        if earlier is later:  # A frame that was not decoded shares the grid of its keyframe.
            return False
        is_changed = np.abs(later - earlier) > _MIN_LUMA_STEP
        result = bool(_keep_adjacent_cells(is_changed & self._is_informative).any())
        self._activity *= 1 - _ACTIVITY_RATE
        if is_changed.any():
            # A clock changes a different subset of its cells each time, so a change also counts for its surroundings.
            self._activity[is_changed | _dilate_cells(_keep_adjacent_cells(is_changed))] += _ACTIVITY_RATE
        self._is_informative = self._is_watched & (self._activity < _MAX_ACTIVITY)
        return result


def _keep_adjacent_cells(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Keep the first cell of each adjacent pair. Noise changes isolated cells, and a figure at least two."""
    pairs = np.zeros_like(cells)
    pairs[:-1] = cells[:-1] & cells[1:]
    pairs[:, :-1] |= cells[:, :-1] & cells[:, 1:]
    return pairs


def _dilate_cells(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    for _ in range(2):  # rows, then columns
        dilated = cells.copy()
        for shift in range(1, _ACTIVITY_RADIUS + 1):
            dilated[shift:] |= cells[:-shift]
            dilated[:-shift] |= cells[shift:]
        cells = dilated.T
    return cells
