"""Selection policies: which moving units the model scores, and which are interpolated.

A policy chooses *anchors* from the windows alone, so that the model never waits for its own results. Once two
consecutive anchors are scored, it may *refine* the interval between them. Its decisions depend only on the sequence of
windows and results, never on timing or batch size.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from vadscore.engine.video.windows import Window
from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.store.records import ScoredUnit

GRID_STRIDE = 5
"""At this stride, six of a generative model's eight frames were encoded for the previous anchor."""
GRID_PHASE = 1


def is_grid_unit(unit_index: int) -> bool:
    return get_phase_rank(unit_index) == 0


def get_phase_rank(unit_index: int) -> int:
    """0 for every fifth unit, 1 for another fifth, and so on. Consecutive ranks share half their frames."""
    return (0, 2, 4, 1, 3).index((unit_index - GRID_PHASE) % GRID_STRIDE)


class Policy:
    """Scores every moving unit."""

    interpolates = False
    scores_last_unit = True
    """If False, the units after the last anchor repeat it."""

    def is_anchor(self, window: Window[Any], pending_count: int) -> bool:
        """Called for every window in order. `pending_count` counts the moving units from the last anchor to it."""
        return True

    def select_refinements(
        self, before: ScoredUnit | None, after: ScoredUnit, windows: Sequence[Window[Any]]
    ) -> Sequence[Window[Any]]:
        """Called for every anchor `after` in order. Returns those of the preceding `windows` to score as well."""
        return ()


class AdaptivePolicy(Policy):
    """For a model with embeddings: every third unit of steady motion, and every unit where the meaning may change."""

    interpolates = True

    STRIDE = 3
    """An interval delays a live unit by two units at most, which is 1.1 s."""
    ONSET_UNIT_COUNT = 4
    """Units at the start of a movement that are all scored, so that an event of 2 s is seen in full."""
    ABRUPT_RATIO = 2.5
    ABRUPT_FLOOR = 0.03
    """A `Window.change` above the ratio times its running mean, plus the floor, is abrupt."""
    MAX_COSINE_DISTANCE = 0.08
    MIN_NOTABLE_SCORE = 0.075
    ALERT_SCORE = 0.2
    MAX_LOG_ODDS_STEP = 2.5

    def __init__(self) -> None:
        self._onset_count = self.ONSET_UNIT_COUNT
        self._mean_change = 0.0

    def is_anchor(self, window: Window[Any], pending_count: int) -> bool:
        is_abrupt = window.change > self.ABRUPT_RATIO * self._mean_change + self.ABRUPT_FLOOR
        self._mean_change += (window.change - self._mean_change) / 4
        is_onset = self._onset_count > 0
        self._onset_count = self.ONSET_UNIT_COUNT if window.still else self._onset_count - 1
        return is_abrupt or is_onset or pending_count >= self.STRIDE

    def select_refinements(
        self, before: ScoredUnit | None, after: ScoredUnit, windows: Sequence[Window[Any]]
    ) -> Sequence[Window[Any]]:
        if not windows or before is None:
            return windows
        cosine = np.dot(np.asarray(before.embedding, np.float64), np.asarray(after.embedding)) / EMBEDDING_NORM**2
        if 1 - cosine > self.MAX_COSINE_DISTANCE:
            return windows
        for question in after.loglik:
            # A phrase has no calibrated level. A change in its meaning shows in the cosine.
            if question.level is not None:
                low, high = sorted(-math.expm1(unit.loglik[question][0]) for unit in (before, after))
                # A peak between the anchors matters unless both are far below an alert, or steadily above it.
                is_steady = (
                    low >= self.ALERT_SCORE
                    and _compute_log_odds(high) - _compute_log_odds(low) <= self.MAX_LOG_ODDS_STEP
                )
                if high > self.MIN_NOTABLE_SCORE and not is_steady:
                    return windows
        return ()


class GridPolicy(Policy):
    """Every fifth unit, and one more beside a peak or a sharp change of the first question's score, within a budget."""

    interpolates = True
    scores_last_unit = False

    REFINEMENT_RATE = 1 / 40
    """Refinements earned per anchor. One costs four new frames, so a higher rate would lose a CPU's threefold gain."""
    MAX_BUDGET = 8
    MIN_SCORE_STEP = 0.1

    def __init__(self) -> None:
        self._budget = 0.5
        self._min_score = 1.0
        self._max_score = 0.0

    def is_anchor(self, window: Window[Any], pending_count: int) -> bool:
        return is_grid_unit(window.span.unit) or pending_count >= GRID_STRIDE

    def select_refinements(
        self, before: ScoredUnit | None, after: ScoredUnit, windows: Sequence[Window[Any]]
    ) -> Sequence[Window[Any]]:
        score = after.score()
        step = score - before.score() if before else 0.0
        self._budget = min(self._budget + self.REFINEMENT_RATE, self.MAX_BUDGET)
        is_peak = score > self._max_score and score - self._min_score >= self.MIN_SCORE_STEP
        self._min_score = min(self._min_score, score)
        self._max_score = max(self._max_score, score)
        is_sharp = abs(step) >= max(self.MIN_SCORE_STEP, (self._max_score - self._min_score) / 2)
        if self._budget < 1 or len(windows) < GRID_STRIDE - 1 or not (is_peak or is_sharp):
            return ()
        self._budget -= 1
        # On the higher side, and three units from the other anchor, with which it shares four frames.
        return [windows[2 if step > 0 else 1]]


def _compute_log_odds(probability: float) -> float:
    return math.log(probability) - math.log(max(1 - probability, 1e-12))
