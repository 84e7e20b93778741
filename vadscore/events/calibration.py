"""Calibrating a threshold for a false-alarm rate on normal footage."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import ConflictError, InputError, VadscoreError
from vadscore.events.grouping import ScoreCurves, compute_joinable_maxima
from vadscore.scores.run import Run

log = logging.getLogger(__name__)

_NORMAL_QUANTILE = 1.66
"""With this quantile, `_compute_upper_bound` is at least the exact 95% bound for every count from 0."""
_BURST_BLOCK_S = 600.0
"""Seconds of one timeline within which alarms may come in a burst."""


@dataclass(frozen=True)
class Calibration:
    threshold: float
    hours: float
    """The duration of the normal footage."""
    alarm_count: int
    """The events of the normal footage at `threshold`."""


def calibrate_on_run(
    run: Run, curves: ScoreCurves, normal_run: Run, false_alarms_per_hour: float, merge: float, readout: str
) -> Calibration:
    """`calibrate_threshold` for the `curves` of `run`, after checking that `normal_run` is comparable."""
    question_name = curves.rows.question.name
    try:
        normal_rows = normal_run.answers(question_name)
        if differences := _list_detector_differences(run, normal_run, question_name):
            raise ConflictError(f"the normal run has a different detector than {run.path} ({'; '.join(differences)})")
        if not normal_rows.scored.all() and curves.rows.scored.all():
            raise ConflictError(
                f"the normal run was scored with --fast and {run.path} was not, so it lacks peaks that would raise "
                "alarms; score it again without --fast"
            )
        normal_curves = ScoreCurves.from_answers(normal_rows, readout, merge, normal_run.videos)
        calibration = calibrate_threshold(normal_curves, false_alarms_per_hour)
    except VadscoreError as error:
        raise type(error)(f"{normal_run.path}: {error}") from error
    if calibration.threshold > 1:
        log.warning(
            f"{normal_run.path} reaches a score of 1 too often for {false_alarms_per_hour:g} false alarms an hour, so "
            "nothing is an event"
        )
    return calibration


def calibrate_threshold(normal_curves: ScoreCurves, false_alarms_per_hour: float) -> Calibration:
    """The lowest threshold at and above which the event rate is at most `false_alarms_per_hour`, at 95% confidence."""
    durations_s = normal_curves.rows.end_s - normal_curves.rows.start_s
    hours = float(durations_s.sum()) / 3600
    allowed_count = false_alarms_per_hour * hours
    too_short = (
        f"{format_duration(hours * 3600)} of normal footage is too short for {false_alarms_per_hour:g} false alarms "
        "an hour"
    )

    def format_required_duration(dispersion: float) -> str:
        return format_duration(3600 * _compute_upper_bound(0, dispersion) / false_alarms_per_hour, round_up=True)

    if allowed_count < 1:
        alternative = f", or allow {math.ceil(_compute_upper_bound(0) / hours)} an hour" if hours else ""
        raise InputError(f"{too_short}; score {format_required_duration(1)} of it{alternative}")

    joinable_maxima = compute_joinable_maxima(normal_curves.score, normal_curves.join_start)
    can_open = normal_curves.score > joinable_maxima
    blocks = _assign_blocks(normal_curves)
    # Each of these rows begins an event at every threshold in (lower_bounds, upper_bounds].
    lower_bounds = joinable_maxima[can_open]
    upper_bounds = normal_curves.score[can_open]
    levels = np.unique(upper_bounds)[::-1]
    event_counts = np.searchsorted(np.sort(lower_bounds), levels) - np.searchsorted(np.sort(upper_bounds), levels)
    max_counts = np.maximum.accumulate(event_counts)
    # Below the level with the most events, the count falls only because events merge.
    lowest_index = min(int(np.argmax(event_counts)), int(np.sum(levels > np.median(normal_curves.score))))

    def count_alarms(threshold: float) -> NDArray[np.int64]:  # [blocks]
        opens = (lower_bounds < threshold) & (threshold <= upper_bounds)
        return np.bincount(blocks[can_open][opens], minlength=blocks[-1] + 1)

    # The few alarms at the final threshold say little about bursts, so dispersion is estimated at lower thresholds.
    probes = levels[np.minimum(np.searchsorted(max_counts, [allowed_count / 2, allowed_count]), lowest_index)]
    duration_fractions = np.bincount(blocks, durations_s) / durations_s.sum()
    dispersion = max(_estimate_dispersion(count_alarms(probe), duration_fractions) for probe in probes)
    if _compute_upper_bound(0, dispersion) / false_alarms_per_hour > hours:
        log.warning(
            f"{too_short}, which needs {format_required_duration(dispersion)}. The threshold is above all its scores, "
            "yet other footage may exceed that rate"
        )
    level_index = min(lowest_index, int(np.sum(_compute_upper_bound(max_counts, dispersion) <= allowed_count)))
    threshold = math.nextafter(levels[level_index], 2)
    return Calibration(threshold, hours, int(count_alarms(threshold).sum()))


def format_duration(seconds: float, round_up: bool = False) -> str:
    """The duration with its unit, rounded down to a tenth. `round_up` is for a duration that the user must reach."""
    unit_s, unit_name = (3600, "hours") if seconds >= 7200 else (60, "minutes") if seconds >= 120 else (1, "seconds")
    return f"{(math.ceil if round_up else math.floor)(round(seconds / unit_s * 10, 6)) / 10:,g} {unit_name}"


def _compute_upper_bound(count: Any, dispersion: float = 1.0) -> Any:
    """The 95% upper bound on the mean of an overdispersed Poisson `count` (Wilson and Hilferty's approximation)."""
    shape = count / dispersion + 1
    return dispersion * shape * (1 - 1 / (9 * shape) + _NORMAL_QUANTILE / (3 * shape**0.5)) ** 3


def _estimate_dispersion(alarm_counts: NDArray[np.int64], duration_fractions: NDArray[np.float64]) -> float:
    """The variance of the blocks' `alarm_counts` relative to that of independent alarms; at least 1."""
    total_count = alarm_counts.sum()
    variance_factor = 1 - (duration_fractions**2).sum()
    if not total_count or variance_factor <= 1e-9:
        return 1.0
    squared_error = ((alarm_counts - total_count * duration_fractions) ** 2).sum()
    return max(1.0, float(squared_error / (total_count * variance_factor)))


def _assign_blocks(curves: ScoreCurves) -> NDArray[np.int64]:
    """The index of each row's burst block."""
    positions_s = curves.rows.start_s + np.repeat(curves.shift_s, np.diff(curves.rows.offsets))
    starts_block = np.diff(positions_s // _BURST_BLOCK_S, prepend=0) != 0
    starts_block[curves.offsets[:-1]] = True
    return np.cumsum(starts_block) - 1


def _list_detector_differences(run: Run, normal_run: Run, select: str) -> list[str]:
    expected = run.card.describe(select)
    actual = normal_run.card.describe(select)
    if expected["revision"] == actual["revision"]:
        del expected["model"]  # The same checkpoint may lie in another directory.
    # A rendered prompt holds timestamps, which depend on the frame rate of the first video.
    expected["prompt"] = repr(run.card.get_question(select).text)
    actual["prompt"] = repr(normal_run.card.get_question(select).text)
    return [f"{name} {actual[name]}, not {value}" for name, value in expected.items() if actual[name] != value]
