"""The adaptive threshold, at which a camera alerts unless the user has fixed one.

It lies just above the third highest quarter-hour maximum of the camera's last three days. If the coming days are like
those, about one quarter of an hour a day has a false alarm. A few maxima that lie far above all others are taken for
incidents, and do not count. Only earlier units are used, so `watch` and `events --new` have the same thresholds.
"""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.correction import get_correction_start
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question, build_questions

BLOCK_S = 900.0
"""The threshold is constant within a block of this many seconds of clock time."""
HISTORY_BLOCKS = 3 * 96
MAX_ALARM_BLOCKS = 3
"""How many of `HISTORY_BLOCKS` may have a false alarm."""
_ORDINARY_BLOCKS = 13  # A score is ordinary if this many blocks reach it: more than four a day.
_ORDINARY_FRACTION = 0.25  # In a short history, it is ordinary if this fraction of the blocks reach it.
_OUTLIER_MARGIN = 1.0  # log-odds above the highest ordinary score
_MAX_DECREASE = 1.0  # log-odds from the initial threshold, so that a quiet camera does not alert on a passer-by
_MAX_INCREASE = 4.0  # log-odds from the initial threshold, so that a busy camera can still alert
_MAX_DIP_S = 30.0  # An incident continues through a shorter dip.


def get_initial_threshold(metadata: DetectorMetadata, question: Question) -> float:
    """The threshold of a camera without history. About a tenth of the measured short normal videos reach it."""
    if question.level is not None:
        return 0.2
    if question.sentences:
        return 0.5 if question.sentences[0] else 0.8  # Only a phrase has no sentences for `normal`.
    return 0.3 if "SmolVLM2-256M" in metadata.model and question == build_questions()[0] else 0.5


def get_history_start(time: float) -> float:
    """The earliest Unix time whose rows affect the threshold at `time`."""
    return get_correction_start((time // BLOCK_S - HISTORY_BLOCKS - 1) * BLOCK_S)


class AdaptiveThreshold:
    """The threshold of one timeline. Its units arrive in order, any number at a time."""

    def __init__(self, initial_threshold: float) -> None:
        self._initial_threshold = initial_threshold
        self._threshold = initial_threshold
        self._block = -math.inf
        self._block_maxima: dict[float, float] = {}
        self._marked_blocks: dict[str, set[int]] = {"true": set(), "false": set()}
        self._excluded_blocks: set[float] = set()
        self._last_high_time = -math.inf  # of the last unit that reached the initial threshold
        self._has_onset = False  # whether an incident has begun in the current block

    def set_marks(self, marks: Iterable[tuple[float, float, str]]) -> None:
        """Take the start time, end time and mark of the timeline's marked events, for all later blocks.

        A block with a true event is left out of the history. A block with a false alarm is never an outlier.
        """
        self._marked_blocks = {"true": set(), "false": set()}
        for start_time, end_time, mark in marks:
            self._marked_blocks[mark].update(range(int(start_time // BLOCK_S), math.ceil(end_time / BLOCK_S)))

    def exclude_times(self, times: NDArray[np.float64]) -> None:
        """Leave the blocks of these `times` out of the history, as `set_marks` does for a true event."""
        self._excluded_blocks.update((times // BLOCK_S).tolist())

    def update_thresholds(self, score: NDArray[np.float64], times: NDArray[np.float64]) -> NDArray[np.float64]:
        """Add units that begin at `times` to the history, and return the threshold of each."""
        blocks = times // BLOCK_S
        thresholds = np.empty(len(score))
        for low, high in pairwise([0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(score)]):
            if blocks[low] > self._block:
                self._start_block(float(blocks[low]))
            thresholds[low:high] = self._threshold
            self._update_block_maximum(score[low:high], times[low:high])
        return thresholds

    def _start_block(self, block: float) -> None:
        oldest = block - HISTORY_BLOCKS
        self._block_maxima = {index: peak for index, peak in self._block_maxima.items() if index >= oldest}
        self._excluded_blocks = {index for index in self._excluded_blocks if index >= oldest}
        self._block = block
        self._has_onset = False
        self._threshold = self._compute_threshold()

    def _compute_threshold(self) -> float:
        excluded_blocks = self._excluded_blocks | self._marked_blocks["true"]
        history = {index: peak for index, peak in self._block_maxima.items() if index not in excluded_blocks}
        if len(history) < MAX_ALARM_BLOCKS:
            return self._initial_threshold
        peaks = sorted(history.values(), reverse=True)
        # By elapsed time and not by the number of blocks, since a recorder may write only when something moves.
        elapsed_blocks = self._block - next(iter(history))
        ordinary_rank = min(max(math.ceil(_ORDINARY_FRACTION * elapsed_blocks), MAX_ALARM_BLOCKS), _ORDINARY_BLOCKS)
        outlier_limit = _add_log_odds(_get_ranked(peaks, ordinary_rank), _OUTLIER_MARGIN)
        # One or two outliers cannot set the threshold, and use up the false alarms that it allows.
        if peaks[MAX_ALARM_BLOCKS - 1] > outlier_limit:
            false_blocks = self._marked_blocks["false"]
            inliers = (peak for index, peak in history.items() if peak <= outlier_limit or index in false_blocks)
            peaks = sorted(inliers, reverse=True)
        min_threshold = _add_log_odds(self._initial_threshold, -_MAX_DECREASE * (len(history) / HISTORY_BLOCKS))
        max_threshold = _add_log_odds(self._initial_threshold, _MAX_INCREASE)
        return min(max(math.nextafter(_get_ranked(peaks, MAX_ALARM_BLOCKS), 2), min_threshold), max_threshold)

    def _update_block_maximum(self, score: NDArray[np.float64], times: NDArray[np.float64]) -> None:
        """An incident counts only in the block in which it begins, so that a long one does not become ordinary."""
        counted_score = score.copy()
        high_rows = np.flatnonzero(score >= self._initial_threshold)
        if len(high_rows):
            is_onset = np.diff(times[high_rows], prepend=self._last_high_time) > _MAX_DIP_S
            after_onset = self._has_onset | np.logical_or.accumulate(is_onset)
            counted_score[high_rows[~after_onset]] = 0
            self._last_high_time = float(times[high_rows[-1]])
            self._has_onset = bool(after_onset[-1])
        self._block_maxima[self._block] = max(self._block_maxima.get(self._block, 0.0), float(counted_score.max()))


def _get_ranked(descending_scores: list[float], rank: int) -> float:
    """The score of this `rank`, counted from 1; 0 if there are fewer scores."""
    return descending_scores[rank - 1] if len(descending_scores) >= rank else 0.0


def _add_log_odds(score: float, log_odds: float) -> float:
    return score / (score + (1 - score) * math.exp(-log_odds))
