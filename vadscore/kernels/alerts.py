"""Incidents found, false alarms per hour and alert delay, at any threshold and in resamples of whole videos.

The grouping rule is not applied here. The caller passes the range of thresholds at which each row opens an event.
"""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from numpy.typing import NDArray

from vadscore.kernels.ranking import argsort_descending, find_tie_ends
from vadscore.kernels.resampling import Draws

FALSE_ALARM = -1
"""The incident ID of a row that belongs to no incident."""


@dataclass(frozen=True, eq=False)
class AlertSweep:
    """The rows that can raise an alert, in time order. A row does so at every threshold in `(floor, score]`."""

    score: NDArray[np.float64]  # [rows]
    floor: NDArray[np.float64]  # [rows]
    video_ids: NDArray[np.int64]  # [rows]
    incident_ids: NDArray[np.int64]  # [rows] or FALSE_ALARM
    delay_s: NDArray[np.float64]  # [rows] from the start of the row's incident to its alert
    incident_video_ids: NDArray[np.int64]  # [incidents] the video in which each starts
    normal_hours: NDArray[np.float64]  # [videos]

    @cached_property
    def incident_counts(self) -> NDArray[np.float64]:  # [videos]
        return self._count_by_video(self.incident_video_ids)

    def count_alerts(self, threshold: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the incidents found and the false alarms at `threshold`: [videos] each."""
        detected_rows = self._find_first_alerts(threshold)
        is_false_alarm = self._flag_alerts(threshold) & (self.incident_ids == FALSE_ALARM)
        return (
            self._count_by_video(self.incident_video_ids[self.incident_ids[detected_rows]]),
            self._count_by_video(self.video_ids[is_false_alarm]),
        )

    def estimate_median_delay(self, threshold: float, draws: Draws | None) -> NDArray[np.float64]:
        """Return the median delay of the incidents found: [1 + resamples]. NaN where none is found."""
        rows = self._find_first_alerts(threshold)
        rows = rows[np.argsort(self.delay_s[rows])]
        delays = np.append(self.delay_s[rows], np.nan)
        video_ids = self.incident_video_ids[self.incident_ids[rows]]

        def compute_median(draw_counts: NDArray[np.float64]) -> NDArray[np.float64]:
            ranks = np.cumsum(draw_counts[video_ids], axis=0)
            middle = draw_counts[video_ids].sum(axis=0) / 2
            return np.asarray(delays[(ranks < middle).sum(axis=0)] + delays[(ranks <= middle).sum(axis=0)]) / 2

        observed = compute_median(np.ones((len(self.normal_hours), 1)))
        return np.append(observed, draws.map_blocks(compute_median) if draws else [])

    def sweep_budgets(
        self, budgets: NDArray[np.float64], draws: Draws | None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Lower the threshold until the false alarms per hour first exceed each of the ascending `budgets`.

        Stopping there matters: at still lower thresholds events merge, and the number of false alarms falls again.

        Returns:
            The highest share of incidents found on the way, [budgets, 1 + resamples], and the threshold that attains it
            on the observed videos, [budgets], which is infinite if no incident is found.
        """
        levels, deltas, video_ids, tie_ends = self._changes

        def sweep(draw_counts: NDArray[np.float64]) -> NDArray[np.float64]:
            incident_totals, hours = np.einsum("tv,vr->tr", [self.incident_counts, self.normal_hours], draw_counts)
            result = _sweep_budgets(deltas, video_ids, tie_ends, draw_counts, np.outer(budgets, hours))
            result[0] /= np.where(incident_totals > 0, incident_totals, np.nan)
            return result

        recall, best_ties = sweep(np.ones((len(self.normal_hours), 1)))
        if draws:
            recall = np.hstack([recall, draws.map_blocks(sweep)[0]])
        return recall, np.append(levels[tie_ends - 1], np.inf)[best_ties[:, 0].astype(np.int64)]

    @cached_property
    def _changes(self) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """Each change of the two counts as the threshold falls: its level, [changes, 2] deltas, video and tie ends."""
        levels = np.concatenate([self.score, self.floor])
        order = argsort_descending(levels)
        levels = levels[order]
        signs = np.repeat([1, -1], len(self.score))[order]
        incident_ids = np.tile(self.incident_ids, 2)[order]
        is_false_alarm = incident_ids == FALSE_ALARM
        # An incident is found while any of its rows alerts. Its signs sum to 0, so one running sum serves all of them.
        by_incident = np.argsort(incident_ids, kind="stable")
        detected_deltas = np.empty_like(signs)
        detected_deltas[by_incident] = np.diff(np.cumsum(signs[by_incident]) > 0, prepend=0)
        deltas = np.column_stack([detected_deltas * ~is_false_alarm, signs * is_false_alarm])
        video_ids = np.where(is_false_alarm, np.tile(self.video_ids, 2)[order], self.incident_video_ids[incident_ids])
        is_kept = deltas.any(axis=1) & np.isfinite(levels)
        return levels[is_kept], deltas[is_kept], video_ids[is_kept], find_tie_ends(levels[is_kept])

    def _flag_alerts(self, threshold: float) -> NDArray[np.bool_]:
        return (self.floor < threshold) & (threshold <= self.score)

    def _find_first_alerts(self, threshold: float) -> NDArray[np.int64]:
        """Return the row of the first alert of each incident that is found."""
        rows = np.flatnonzero(self._flag_alerts(threshold) & (self.incident_ids != FALSE_ALARM))
        return rows[np.unique(self.incident_ids[rows], return_index=True)[1]]

    def _count_by_video(self, video_ids: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.bincount(video_ids, minlength=len(self.normal_hours)).astype(np.float64)


@numba.njit(cache=True, nogil=True)
def _sweep_budgets(
    deltas: NDArray[np.int64],
    video_ids: NDArray[np.int64],
    tie_ends: NDArray[np.int64],
    draw_counts: NDArray[np.float64],
    allowed_counts: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the most incidents found within `allowed_counts` false alarms, and that tie or -1: [2, budgets, lanes]."""
    budget_count, lane_count = allowed_counts.shape
    result = np.empty((2, budget_count, lane_count))
    for lane in range(lane_count):
        detected_count = false_alarm_count = best_count = 0.0
        row = budget_index = 0
        best_tie = -1
        for tie in range(len(tie_ends) + 1):
            if tie == len(tie_ends):
                false_alarm_count = np.inf  # The remaining budgets are never exceeded: close them with the best so far.
            while tie < len(tie_ends) and row < tie_ends[tie]:
                detected_count += deltas[row, 0] * draw_counts[video_ids[row], lane]
                false_alarm_count += deltas[row, 1] * draw_counts[video_ids[row], lane]
                row += 1
            while budget_index < budget_count and false_alarm_count > allowed_counts[budget_index, lane]:
                result[0, budget_index, lane] = best_count
                result[1, budget_index, lane] = best_tie
                budget_index += 1
            if budget_index == budget_count:
                break
            if detected_count > best_count:
                best_count = detected_count
                best_tie = tie
    return result
