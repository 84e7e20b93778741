"""Detecting a new incident inside an event that does not end, such as that of a scene with a fireplace.

A unit is an escalation if the log-odds of its most likely kind lie well above that kind's maximum over the event's
recent minutes. It then ends the event and begins another. Only earlier units are used, so `watch` and `events --new`
agree.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vadscore.events.grouping import FloatArray, IndexArray, ScoreCurves
from vadscore.store.questions import Question

_BLOCK_S = 60.0
_REFERENCE_BLOCKS = 5
_LAG_BLOCKS = 2  # The reference ends this many blocks earlier, so that a rise over a minute does not enter it.
MIN_EVENT_DURATION_S = _LAG_BLOCKS * _BLOCK_S
"""No shorter event has an escalation, since the reference needs two blocks."""
_MIN_MARGIN = 0.75  # log-odds, for a steady scene
_MAX_MARGIN = 1.5  # log-odds, for a noisy scene; between the two, the margin is half the range of the reference
_SCORE_EPSILON = 1e-6


def compute_kind_log_odds(question: Question, loglik: NDArray[np.float32], score: FloatArray) -> FloatArray:
    """The log-odds of each kind of incident, [units, kinds]. A question without kinds has those of its score."""
    if question.sentences:
        return loglik[:, 1:].astype(np.float64) - loglik[:, :1]
    clipped = np.clip(score, _SCORE_EPSILON, 1 - _SCORE_EPSILON)
    return np.log(clipped / (1 - clipped))[:, None]


class EscalationDetector:
    """Follows one event. The units that reach its threshold arrive in order, any number at a time."""

    def __init__(self) -> None:
        self._block_extrema: dict[float, tuple[FloatArray, FloatArray]] = {}  # minima and maxima by kind

    def find_escalations(self, log_odds: FloatArray, times: FloatArray) -> list[int]:
        """The indices of the escalations among units with `log_odds` [units, kinds] that begin at `times`."""
        blocks = times // _BLOCK_S
        escalations = []
        for low, high in pairwise([0, *(np.flatnonzero(np.diff(blocks)) + 1).tolist(), len(blocks)]):
            block = float(blocks[low])
            block_log_odds = log_odds[low:high]
            if (limits := self._compute_limits(block)) is not None:
                exceeds = block_log_odds.max(axis=1) >= limits[block_log_odds.argmax(axis=1)]
                if exceeds.any():
                    offset = int(exceeds.argmax())
                    escalations.append(low + offset)
                    block_log_odds = block_log_odds[offset:]
                    self._block_extrema.clear()
            block_log_odds = np.vstack([block_log_odds, *self._block_extrema.get(block, ())])
            self._block_extrema[block] = block_log_odds.min(axis=0), block_log_odds.max(axis=0)
        return escalations

    def _compute_limits(self, block: float) -> FloatArray | None:
        """The log-odds of each kind from which a unit in `block` is an escalation; None while the event is new."""
        newest = block - _LAG_BLOCKS
        oldest = newest - _REFERENCE_BLOCKS + 1
        self._block_extrema = {index: extrema for index, extrema in self._block_extrema.items() if index >= oldest}
        reference = np.array([extrema for index, extrema in self._block_extrema.items() if index <= newest])
        if len(reference) < 2:
            return None
        minima = reference[:, 0].min(axis=0)
        maxima = reference[:, 1].max(axis=0)
        return np.asarray(maxima + np.clip((maxima - minima) / 2, _MIN_MARGIN, _MAX_MARGIN))


def split_at_escalations(
    curves: ScoreCurves, threshold: float | FloatArray, first: IndexArray, last: IndexArray
) -> tuple[IndexArray, IndexArray]:
    """The ranges `first` to `last`, which were found at `threshold`, with a new range from each escalation."""
    times = curves.compute_times()
    thresholds = np.broadcast_to(threshold, times.shape)
    first_parts = [first]
    last_parts = [last]
    is_long = times[last] - times[first] >= MIN_EVENT_DURATION_S
    for low, high in zip(first[is_long].tolist(), (last[is_long] + 1).tolist(), strict=True):
        rows = low + np.flatnonzero(curves.score[low:high] >= thresholds[low:high])
        log_odds = compute_kind_log_odds(curves.rows.question, curves.rows.loglik[rows], curves.score[rows])
        escalations = np.array(EscalationDetector().find_escalations(log_odds, times[rows]), np.int64)
        first_parts.append(rows[escalations])
        last_parts.append(rows[escalations - 1])
    return np.sort(np.concatenate(first_parts)), np.sort(np.concatenate(last_parts))
