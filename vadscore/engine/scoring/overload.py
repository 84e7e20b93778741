"""Admission control for live cameras when the model cannot keep up."""

import logging
import math
import threading
from collections.abc import Callable, Hashable

from vadscore.engine.scoring.policies import GRID_STRIDE, get_phase_rank

log = logging.getLogger(__name__)

_TARGET_UTILIZATION = 0.95
_WARNING_INTERVAL_S = 600.0


class OverloadController:
    """Admits `phase_count` of every five units, the same ones for all cameras.

    Units five apart share six of a generative model's eight frames, so admitted units still find most of their frames
    encoded. A late item reduces `phase_count` to 1. It then grows as far as the model's idle time allows.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self.phase_count = GRID_STRIDE
        self._clock = clock
        self._lock = threading.Lock()
        self._last_warning_time = -math.inf
        self._last_batch_end_time = -math.inf
        self._start_period()

    def admit_unit(self, stream: Hashable, unit_index: int) -> bool:
        with self._lock:
            self._unit_count += 1
            self._streams.add(stream)
            if self._unit_count > 2 * GRID_STRIDE * len(self._streams):
                self._adjust_phase_count()
            return get_phase_rank(unit_index) < self.phase_count

    def record_batch(self, start_time: float, has_headroom: bool) -> None:
        with self._lock:
            now = self._clock()
            self._busy_s += now - max(start_time, self._last_batch_end_time)
            self._last_batch_end_time = now
            self._headrooms.add(has_headroom)

    def record_late_item(self) -> None:
        with self._lock:
            if self._clock() - self._last_warning_time > _WARNING_INTERVAL_S:
                self._last_warning_time = self._clock()
                log.warning("The model cannot keep up, so units are skipped. The run's gaps.jsonl lists them.")
            self.phase_count = 1
            self._start_period()

    def _adjust_phase_count(self) -> None:
        if self._headrooms:  # Without a finished batch, the model may be stalled and not idle.
            growth = _TARGET_UTILIZATION * (self._clock() - self._period_start_time) / max(self._busy_s, 1e-9)
            # A GPU runs a partial batch at once and is never idle. Its spare capacity shows as batches that never fill.
            increment = self._headrooms == {True}
            self.phase_count = min(max(self.phase_count + increment, int(self.phase_count * growth)), GRID_STRIDE)
        self._start_period()

    def _start_period(self) -> None:
        self._period_start_time = self._clock()
        self._busy_s = 0.0
        self._unit_count = 0
        self._streams: set[Hashable] = set()
        self._headrooms: set[bool] = set()
