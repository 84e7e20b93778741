"""An operator's metrics: incidents found, false alarms per hour, and the delay to the alert.

An alert is raised when an event opens, by the rule of `vadscore.events.grouping`. The same rule groups the anomalous
rows into incidents. An alert finds an incident if it is within `merge` seconds of it, and is a false alarm otherwise.
So an event that opened long before an incident does not find it, and a detector that always alerts gains nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, gammaincinv

from vadscore.bench.estimates import Estimate
from vadscore.bench.labelled_rows import LabelledRows
from vadscore.bench.video_metrics import estimate_ratio
from vadscore.events.grouping import ScoreCurves, compute_join_start, compute_joinable_maxima, group_rows
from vadscore.kernels import Draws
from vadscore.kernels.alerts import FALSE_ALARM, AlertSweep
from vadscore.scores.answers import Answers
from vadscore.scores.series import Scores
from vadscore.store.records import Span, Video

_CURVE_POINT_COUNT = 60


@dataclass(frozen=True, eq=False)
class RowTiming:
    """The rows of `Scores` in timeline order. All fields are [rows]."""

    order: NDArray[np.int64]
    """Indices into the rows of `Scores`."""
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    join_start: NDArray[np.int64]
    """The earliest row, in timeline order, whose event each row can join."""


@dataclass(frozen=True, eq=False)
class AlertCurve:
    """The operating point that finds the most incidents within each budget of false alarms per hour."""

    budgets: NDArray[np.float64]  # [budgets]
    thresholds: NDArray[np.float64]  # [budgets] infinite where no incident is found
    recall: Estimate  # [budgets, 1 + resamples]
    delay_s: Estimate  # [budgets, 1 + resamples] the median at `thresholds`


@dataclass(frozen=True, eq=False)
class AlertMetrics:
    """One detector's alerts at a fixed `threshold`, and within `alarm_budget` false alarms per hour."""

    sweep: AlertSweep
    threshold: float
    alarm_budget: float
    draws: Draws | None
    sign: int = 1
    """-1 if the scores were negated. `threshold` is then negated too, and reported thresholds are restored."""

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        detected_counts, false_alarm_counts = self.sweep.count_alerts(self.threshold)
        return {
            "incident_recall": estimate_ratio(detected_counts, self.sweep.incident_counts, self.draws),
            "false_alarms_per_hour": estimate_ratio(false_alarm_counts, self.sweep.normal_hours, self.draws),
            "alert_delay_s": self._estimate_delay(self.threshold),
            "recall_at_budget": self._sweep_budgets(np.array([self.alarm_budget]))[0][0],
        }

    @cached_property
    def counts(self) -> dict[str, Any]:
        detected_counts, false_alarm_counts = self.sweep.count_alerts(self.threshold)
        (threshold,) = self.sweep.sweep_budgets(np.array([self.alarm_budget]), None)[1].tolist()
        return {
            "incidents": len(self.sweep.incident_video_ids),
            "incidents_found": round(detected_counts.sum()),
            "false_alarms": round(false_alarm_counts.sum()),
            "normal_hours": float(self.sweep.normal_hours.sum()),
            "alarm_budget": self.alarm_budget,
            "threshold_at_budget": self.sign * threshold if np.isfinite(threshold) else None,
        }

    @cached_property
    def exact_intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% intervals of independent counts, after Clopper and Pearson, and Garwood.

        They are the minimum width of the reported intervals: every resample of zero false alarms also has zero.
        """
        detected_count = self.counts["incidents_found"]
        missed_count = self.counts["incidents"] - detected_count
        low = betaincinv(detected_count, missed_count + 1, 0.025) if detected_count else 0.0
        high = betaincinv(detected_count + 1, missed_count, 0.975) if missed_count else 1.0
        intervals = {"incident_recall": (float(low), float(high))}
        if hours := self.counts["normal_hours"]:
            false_alarms = self.counts["false_alarms"]
            low = gammaincinv(false_alarms, 0.025) if false_alarms else 0.0
            intervals["false_alarms_per_hour"] = float(low / hours), float(gammaincinv(false_alarms + 1, 0.975) / hours)
        return intervals

    def compute_curve(self) -> AlertCurve:
        """Sweep budgets from less than one false alarm in all the normal footage to hundreds per hour."""
        min_rate = 1 / (self.sweep.normal_hours.sum() or 1)
        budgets = np.geomspace(
            min(min_rate, self.alarm_budget) / 2, max(300, 4 * min_rate, 2 * self.alarm_budget), _CURVE_POINT_COUNT
        )
        recall, thresholds = self._sweep_budgets(budgets)
        delays = {threshold: self._estimate_delay(threshold) for threshold in set(thresholds.tolist())}
        delay_s = np.array([delays[threshold] for threshold in thresholds.tolist()])
        return AlertCurve(budgets, self.sign * thresholds, recall, delay_s)

    def _sweep_budgets(self, budgets: NDArray[np.float64]) -> tuple[Estimate, NDArray[np.float64]]:
        recall, thresholds = self.sweep.sweep_budgets(budgets, self.draws)
        if np.count_nonzero(self.sweep.incident_counts) == 1:  # Resamples of one video's incidents never vary.
            recall[:, 1:] = np.nan
        return recall, thresholds

    def _estimate_delay(self, threshold: float) -> Estimate:
        estimate = self.sweep.estimate_median_delay(threshold, self.draws)
        if np.count_nonzero(self.sweep.count_alerts(threshold)[0]) == 1:
            estimate[1:] = np.nan
        return estimate


def compute_run_timing(scores: Scores, answers: Answers, videos: Mapping[str, Video], merge: float) -> RowTiming:
    """Time the rows of `scores`, some videos of a run. A camera's consecutive files are one timeline."""
    answer_indices = {name: index for index, name in enumerate(answers.videos)}
    rows = answers.get_row_indices(np.array([answer_indices[name] for name in scores.videos]))
    curves = ScoreCurves.from_answers(answers.take(rows), merge=merge, videos=videos)
    rows_by_video = dict(scores.iterate_videos())
    order = np.concatenate([np.r_[rows_by_video[name]] for name in curves.rows.videos])
    shift_s = np.repeat(curves.shift_s, np.diff(curves.rows.offsets))
    return RowTiming(order, curves.rows.start_s + shift_s, curves.rows.end_s + shift_s, curves.join_start)


def compute_fixed_rate_timing(scores: Scores, fps: float, merge: float) -> RowTiming:
    """Time the rows of `scores` at `fps` frames per second. Each video is a timeline."""
    order = np.arange(len(scores.score))
    start_s = scores.start / fps
    end_s = scores.end / fps
    spans = Span(order, scores.start, scores.end, start_s, end_s)  # type: ignore[arg-type]
    return RowTiming(order, start_s, end_s, compute_join_start(spans, merge, scores.offsets[:-1]))


def build_alert_sweep(rows: LabelledRows, timing: RowTiming) -> AlertSweep:
    """Group the anomalous rows into incidents, and assign every row that can raise an alert to one or to none."""
    score = rows.scores.score[timing.order]
    video_ids = rows.group_ids[timing.order]
    row_indices = np.arange(len(score))
    first_rows, last_rows = group_rows(np.flatnonzero(rows.anomalous_counts[timing.order]), timing.join_start)

    # A row within `merge` of two incidents belongs to the later one. The sentinels match no row.
    next_ids = np.searchsorted(first_rows, row_indices, "right")
    is_before_next = row_indices >= np.append(timing.join_start[first_rows], len(score))[next_ids]
    is_near_previous = timing.join_start <= np.append(-1, last_rows)[next_ids]
    incident_ids = np.where(is_before_next, next_ids, np.where(is_near_previous, next_ids - 1, FALSE_ALARM))

    duration_s = timing.end_s - timing.start_s
    onsets_s = timing.start_s[first_rows] + duration_s[first_rows] * _locate_onsets(rows, timing.order[first_rows])
    normal_s = np.bincount(video_ids, duration_s * (incident_ids == FALSE_ALARM), len(rows.labels))
    floor = compute_joinable_maxima(score, timing.join_start)
    can_alert = score > floor
    return AlertSweep(
        score[can_alert],
        floor[can_alert],
        video_ids[can_alert],
        incident_ids[can_alert],
        np.maximum(timing.end_s[can_alert] - onsets_s[incident_ids[can_alert]], 0),
        video_ids[first_rows],
        normal_s / 3600,
    )


def _locate_onsets(rows: LabelledRows, row_indices: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the fraction of each of these anomalous rows that precedes its first anomalous frame."""
    scores = rows.scores
    starts = scores.start[row_indices] + rows.video_origins[np.searchsorted(scores.offsets, row_indices, "right") - 1]
    event_starts = rows.events[np.searchsorted(rows.events[:, 2], starts, "right"), 1]
    return np.asarray(np.maximum(event_starts - starts, 0) / (scores.end - scores.start)[row_indices])
