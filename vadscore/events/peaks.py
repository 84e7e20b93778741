"""Events without a threshold: the ranges around the highest peaks."""

import math

import numpy as np

from vadscore.events.grouping import IndexArray, ScoreCurves

_INITIAL_RADIUS_ROWS = 128


def find_peak_ranges(curves: ScoreCurves, count: int) -> tuple[IndexArray, IndexArray]:
    """The first and last rows of the ranges around the `count` highest peaks, and around those that tie with the last.

    A range extends down to halfway between its peak and the lower quartile of its timeline, so only the shape of a
    curve matters, not its scale. A lower peak whose own range would touch an earlier range is a flank of that one.
    """
    score = curves.score
    ranges: list[tuple[int, int]] = []
    row_levels = np.zeros(len(score))  # the level of the range that a row belongs to or flanks; 0 for none
    quartiles: dict[int, float] = {}
    min_score = score.min(initial=1.0, where=curves.selected)
    max_score = score.max(initial=0.0, where=curves.selected)
    candidates = np.flatnonzero(curves.selected & (score > (min_score if min_score < max_score else 0)))
    last_peak = math.inf
    for row in candidates[np.argsort(-score[candidates])]:
        peak = score[row]
        if len(ranges) >= count and peak < last_peak:
            break
        if row_levels[row]:
            continue
        timeline = int(np.searchsorted(curves.offsets, row, "right")) - 1
        low, high = curves.offsets[timeline : timeline + 2].tolist()
        if timeline not in quartiles:
            timeline_scores = score[low:high][curves.selected[low:high]]
            quartile_index = len(timeline_scores) // 4
            quartiles[timeline] = float(np.partition(timeline_scores, quartile_index)[quartile_index])
        level = min(peak, (peak + quartiles[timeline]) / 2)
        first, last = _find_range_around(curves, row, level, low, high)
        if neighbour_level := row_levels[first : last + 1].max():
            level = neighbour_level
            if peak >= level:
                first, last = _find_range_around(curves, row, level, low, high)
        row_levels[first : last + 1] = level
        if peak >= level:
            ranges.append((first, last))
            last_peak = peak
    first_rows, last_rows = np.array(sorted(ranges), dtype=np.int64).reshape(-1, 2).T
    return first_rows, last_rows


def _find_range_around(curves: ScoreCurves, row: int, level: float, low: int, high: int) -> tuple[int, int]:
    """The range at `level` that contains `row`. The search widens, so its cost is that of the range, not the video."""
    radius = _INITIAL_RADIUS_ROWS
    while True:
        left = max(low, row - radius)
        right = min(high, row + radius)
        first_rows, last_rows = curves.find_ranges_above(level, left, right)
        range_index = np.searchsorted(last_rows, row)
        first = int(first_rows[range_index])
        last = int(last_rows[range_index])
        if curves.join_start[first] >= left and (right == high or curves.join_start[right] > last):
            return first, last
        radius *= 4
