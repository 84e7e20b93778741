"""The image statistics from which tampering is detected. `vadscore.scores.views` defines their format."""

import math
from collections.abc import Sequence

import numpy as np

from vadscore.engine.video.change_detection import mask_grid
from vadscore.engine.video.luma import GRID
from vadscore.engine.video.source import Frame, Luma
from vadscore.scores.views import BLOCKS_PER_SIDE, DETAIL_STEPS_PER_OCTAVE, THUMBNAIL_SIDE, Statistics, View
from vadscore.store.site import IgnoreMask

_MAX_INTERVAL_S = 120.0
"""A reader that begins anywhere finds a reference view within this time."""
_MIN_UNCHANGED_MATCH = 0.55
_MAX_UNCHANGED_SHARPNESS = 0.25  # octaves
_MAX_UNCHANGED_LUMA = 12.0


class StatisticsExtractor:
    """Computes the statistics of one video's units, in order, from the luma grid that change detection also uses."""

    def __init__(self, ignore: Sequence[IgnoreMask] = ()) -> None:
        self._is_watched = mask_grid(np.ones((GRID, GRID)), ignore) > 0 if ignore else None
        self._last_view: View | None = None
        self._last_time_s = -math.inf

    def extract(self, frame: Frame, start_s: float, is_still: bool = False) -> Statistics | None:
        """Return the statistics of the unit at `start_s`, or None if the last returned ones still describe the view.

        Most units therefore store nothing, and a reader has few statistics to compare.
        """
        is_due = start_s - self._last_time_s >= _MAX_INTERVAL_S
        if is_still and not is_due:
            return None
        statistics = self._compute_statistics(frame.compute_luma())
        view = View.from_statistics(statistics)
        if self._last_view and not is_due and _is_unchanged(view, self._last_view):
            return None
        self._last_view = view
        self._last_time_s = start_s
        return statistics

    def _compute_statistics(self, luma: Luma) -> Statistics:
        if self._is_watched is not None:
            luma = np.where(self._is_watched, luma, np.nan)
        laplacian = np.zeros((GRID, GRID))
        laplacian[1:-1, 1:-1] = (
            4 * luma[1:-1, 1:-1] - luma[2:, 1:-1] - luma[:-2, 1:-1] - luma[1:-1, 2:] - luma[1:-1, :-2]
        )
        detail = _average_cells(np.fmax(np.abs(laplacian), 0), BLOCKS_PER_SIDE)  # `fmax` replaces NaN by 0.
        detail_steps = DETAIL_STEPS_PER_OCTAVE * np.log2(np.maximum(16 * detail, 1))
        thumbnail = np.fmax(_average_cells(luma, THUMBNAIL_SIDE), 0)
        return np.concatenate([thumbnail.ravel(), detail_steps.ravel()]).round().clip(0, 255).astype(np.uint8)


def _average_cells(grid: Luma, side: int) -> Luma:
    size = GRID // side
    return grid.reshape(side, size, GRID).sum(1).reshape(side, side, size).sum(2) / size**2


def _is_unchanged(view: View, previous: View) -> bool:
    if view.is_featureless != previous.is_featureless or abs(view.mean_luma - previous.mean_luma) > _MAX_UNCHANGED_LUMA:
        return False
    match, sharpness_change = view.compare(previous)
    return view.is_featureless or (match >= _MIN_UNCHANGED_MATCH and abs(sharpness_change) <= _MAX_UNCHANGED_SHARPNESS)
