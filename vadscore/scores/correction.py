"""Correcting a dual encoder's answers for each camera's level, and smoothing them.

A shop resembles theft a little all day, and a crossroads a crash. The level is the recent minimum of the camera's
log-odds, so a lasting incident cannot raise it. The correction is causal, so `watch` and a later reader agree.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vadscore.kernels.readouts import log_softmax, logsumexp
from vadscore.scores.answers import Answers
from vadscore.scores.timelines import Timelines
from vadscore.store.event_tables import MarkedSpan
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit, Video

LEVEL_PERIOD_S = 6 * 3600.0
"""The level comes from the current period of this length and the previous one."""
_LEVEL_WINDOW_UNITS = 4  # The level is the minimum of the moving mean over this many units.
_INCIDENT_MARGIN = 6.0  # A mean this far above the question's level, in log-odds, does not count towards the level.
_MAX_LEVEL_OFFSET = 4.0  # The limit on the distance between a camera's level and the question's.
_CORRECTION_WEIGHT = 0.5
_PRIOR_UNITS = 8
_SMOOTHING_WEIGHT = 0.25  # The weight of the previous unit.
_MAX_OUTAGE_S = 60.0  # After a longer interval without units, the moving mean and the smoothing restart.


def get_correction_start(time: float) -> float:
    """Return the Unix time of the earliest row that affects the scores at the Unix time `time`."""
    return (time // LEVEL_PERIOD_S - 1) * LEVEL_PERIOD_S


class Correction:
    """The correction of one timeline. It takes the units in order, in chunks of any size."""

    def __init__(self, level: float, min_level: float | None = None) -> None:
        self._reference_level = level
        self._level_floor = -np.inf if min_level is None else min_level
        self._last_time = -np.inf
        self._period = -np.inf
        self._recent_log_odds = np.empty(0)
        self._last_log_odds: float | None = None
        self._min_levels = [np.inf, np.inf]  # Of the previous period and the current one, as is the next list.
        self._unit_counts = [0, 0]

    def compute_shifts(
        self, loglik: NDArray[np.float32], times: NDArray[np.float64], excluded: NDArray[np.bool_] | None = None
    ) -> NDArray[np.float64]:
        """Return the amounts to add to the log-odds of the next units.

        Args:
            loglik: [units, answers].
            times: The start of each unit in seconds.
            excluded: The units that must not count towards the level.
        """
        logits = np.asarray(loglik, np.float64)
        log_odds = logsumexp(logits[:, 1:]) - logits[:, 0]
        periods = times // LEVEL_PERIOD_S
        restarts = np.diff(times, prepend=self._last_time) > _MAX_OUTAGE_S
        restarts |= np.diff(periods, prepend=self._period) != 0
        shifts = np.empty(len(log_odds))
        for start, stop in pairwise([0, *(np.flatnonzero(restarts[1:]) + 1).tolist(), len(log_odds)]):
            if restarts[start]:
                self._start_period(periods[start])
            chunk = log_odds[start:stop]
            shifts[start:stop] = (
                self._correct_log_odds(chunk, None if excluded is None else excluded[start:stop]) - chunk
            )
        self._last_time = times[-1]
        return shifts

    def _start_period(self, period: float) -> None:
        for _ in range(int(min(period - self._period, 2))):
            self._min_levels = [self._min_levels[1], np.inf]
            self._unit_counts = [self._unit_counts[1], 0]
        self._period = period
        self._recent_log_odds = np.empty(0)
        self._last_log_odds = None

    def _correct_log_odds(
        self, log_odds: NDArray[np.float64], excluded: NDArray[np.bool_] | None
    ) -> NDArray[np.float64]:
        # A window that holds a NaN has no mean, and does not count.
        padding = np.full(_LEVEL_WINDOW_UNITS - 1 - len(self._recent_log_odds), np.nan)
        included = log_odds if excluded is None else np.where(excluded, np.nan, log_odds)
        history = np.concatenate([padding, self._recent_log_odds, included])
        means = sum(history[lag : lag + len(log_odds)] for lag in range(_LEVEL_WINDOW_UNITS)) / _LEVEL_WINDOW_UNITS
        is_normal = means < self._reference_level + _INCIDENT_MARGIN
        min_levels = np.minimum.accumulate(np.append(self._min_levels[1], np.where(is_normal, means, np.inf)))
        unit_counts = np.cumsum(np.append(self._unit_counts[1], is_normal))
        self._min_levels[1] = min_levels[-1]
        self._unit_counts[1] = unit_counts[-1]
        self._recent_log_odds = history[1 - _LEVEL_WINDOW_UNITS :]

        levels = np.minimum(min_levels[:-1], self._min_levels[0]).clip(min=self._level_floor)
        counts = unit_counts[:-1] + self._unit_counts[0]
        offsets = np.clip(levels - self._reference_level, -_MAX_LEVEL_OFFSET, _MAX_LEVEL_OFFSET)
        corrected = log_odds - _CORRECTION_WEIGHT * offsets * counts / (counts + _PRIOR_UNITS)
        previous = np.append(corrected[0] if self._last_log_odds is None else self._last_log_odds, corrected[:-1])
        self._last_log_odds = corrected[-1]
        return np.asarray(corrected + _SMOOTHING_WEIGHT * (previous - corrected))


class UnitCorrection:
    """The corrections of all questions of one timeline."""

    def __init__(self) -> None:
        self._corrections: dict[Question, Correction] = {}

    def __call__(self, unit: ScoredUnit, start_time: float = 0.0) -> ScoredUnit:
        """Correct the next `unit` of a video that begins at the Unix time `start_time`."""
        times = np.array([start_time + unit.start_s])
        corrected = {
            question: self.correct_loglik(question, loglik[None], times)[0] for question, loglik in unit.loglik.items()
        }
        return replace(unit, loglik=corrected)

    def correct_loglik(
        self,
        question: Question,
        loglik: NDArray[np.float32],
        times: NDArray[np.float64],
        excluded: NDArray[np.bool_] | None = None,
    ) -> NDArray[np.float32]:
        """Correct the next units of `question`. The other arguments are those of `Correction.compute_shifts`."""
        if question.level is None:
            return loglik
        correction = self._corrections.setdefault(question, Correction(question.level, question.min_level))
        return shift_log_odds(loglik, correction.compute_shifts(loglik, times, excluded))


def correct_answers(rows: Answers, videos: Mapping[str, Video], marked_spans: Sequence[MarkedSpan] = ()) -> Answers:
    """Correct `rows` timeline by timeline. Events that were marked true do not count towards a level."""
    if (level := rows.question.level) is None or not rows.videos:
        return rows
    timelines = Timelines.from_answers(rows, videos)
    order = rows.get_row_indices(timelines.order)
    row_counts = np.diff(rows.offsets)[timelines.order]
    times = np.repeat(timelines.start_times, row_counts) + rows.start_s[order]
    excluded = find_true_event_rows(rows, videos, marked_spans) if marked_spans else None
    shifts = np.empty(len(order))
    for start, stop in pairwise(np.append(0, np.cumsum(row_counts))[timelines.offsets].tolist()):
        indices = order[start:stop]
        shifts[indices] = Correction(level, rows.question.min_level).compute_shifts(
            rows.loglik[indices], times[start:stop], None if excluded is None else excluded[indices]
        )
    return replace(rows, loglik=shift_log_odds(rows.loglik, shifts))


def find_true_event_rows(
    rows: Answers, videos: Mapping[str, Video], marked_spans: Sequence[MarkedSpan]
) -> NDArray[np.bool_]:
    """Return a mask of the `rows` that overlap an event that was marked true."""
    spans = defaultdict(list)
    for span in marked_spans:
        if span.mark == "true":
            spans[span.video_id].append((span.start_s, span.end_s))
    mask = np.zeros(len(rows.unit), bool)
    if not spans:
        return mask
    for name, (start, stop) in zip(rows.videos, pairwise(rows.offsets.tolist()), strict=True):
        for start_s, end_s in spans.get(videos[name].id, ()):
            first = start + np.searchsorted(rows.end_s[start:stop], start_s, "right")
            mask[first : start + np.searchsorted(rows.start_s[start:stop], end_s)] = True
    return mask


def shift_log_odds(loglik: NDArray[np.float32], shifts: NDArray[np.floating]) -> NDArray[np.float32]:
    """Add `shifts` [units] to the log-odds of an incident in `loglik` [units, answers], and normalise."""
    logits = np.array(loglik, np.float64)
    logits[:, 0] -= shifts
    return log_softmax(logits)
