"""Scoring one timeline's units against a named baseline, or against the timeline's own past.

The own past is the current day and the `HISTORY_DAYS` before it. The baseline is refitted at fixed clock times and is
constant in between, so stored rows are scored in batches with the same result as a live camera's single units.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.unusual.baseline import BLOCK_CELLS, Baseline
from vadscore.scores.unusual.batches import UnitBatch
from vadscore.scores.unusual.counts import DAY_S, BaselineCounts, get_hours
from vadscore.scores.unusual.flow_format import DIRECTIONS, GRID_HEIGHT, GRID_WIDTH

HISTORY_DAYS = 7
MAX_CROPS = 1024
_MAX_DAILY_CROPS = MAX_CROPS // (HISTORY_DAYS + 1)
_REFIT_S = 900.0
_EARLY_REFIT_S = 10.0  # until the baseline has `_EARLY_UNITS`
_EARLY_UNITS = 1700
_QUIET_HOUR_EVIDENCE = 2.0
_MAX_STEP_S = 2.0  # A unit's evidence is averaged with its predecessor's, unless that is older.

Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class UnusualScores:
    """The scores of a batch that one baseline judged, with what is needed to explain them."""

    batch: UnitBatch
    baseline: Baseline
    score: NDArray[np.float64]  # [units] from 0 to 1
    evidence: NDArray[np.float64]  # [3, units] of motion, appearance and time of day
    block_origins: NDArray[np.int64]  # [units, 2]
    region_evidence: NDArray[np.float64]  # [3, regions] the same; that of motion is 0

    def explain_unit(self, unit: int) -> tuple[str, str, Box] | None:
        """Return the label, the reason in words and the box of the unit's strongest evidence; None if it has none."""
        if not self.evidence[:, unit].any():
            return None
        evidence_index = self.evidence[:, unit].argmax()
        regions = slice(*np.searchsorted(self.batch.region_units, (unit, unit + 1)).tolist())
        boxes = self.batch.boxes[regions]
        if evidence_index:
            box = _to_box(boxes[self.region_evidence[evidence_index, regions].argmax()])
            if evidence_index == 1:
                return "unusual appearance", f"an object {_describe_position(box)} looks unlike any seen here", box
            return "unusual time", f"an object moves {_describe_position(box)} at an hour that is usually quiet", box
        row, column = self.block_origins[unit].tolist()
        corners = np.array([column, row, column + BLOCK_CELLS, row + BLOCK_CELLS]) / ([GRID_WIDTH, GRID_HEIGHT] * 2)
        center = (corners[:2] + corners[2:]) / 2
        containing = boxes[((boxes[:, :2] <= center) & (center <= boxes[:, 2:])).all(axis=1)]
        box = _to_box(containing[0] if len(containing) else corners)
        flow = self.batch.flow[np.searchsorted(self.batch.flow_units, unit)]
        speed_ratio, direction = self.baseline.describe_block(flow, row, column)
        if direction is None:
            return "unusual speed", f"motion {_describe_position(box)} is {speed_ratio:.1f} times the usual speed", box
        return "unusual direction", f"motion {_describe_position(box)} goes {DIRECTIONS[direction]}, which is rare", box


class UnusualMonitor:
    """Scores the units of one timeline, which arrive in order. A `named_baseline` replaces the own past."""

    def __init__(self, named_baseline: Baseline | None = None) -> None:
        self._is_named = named_baseline is not None
        self._baseline = named_baseline or Baseline(BaselineCounts(0))
        self._days: dict[float, BaselineCounts] = {}
        self._refit_time = -math.inf
        self._track_evidence: dict[int, float] = {}
        self._last_time = -math.inf
        self._last_evidence = 0.0

    def add_units(self, batch: UnitBatch) -> list[UnusualScores]:
        """Score `batch` and add it to the past. Returns the scores in consecutive parts."""
        parts = []
        start = 0
        latest_times = np.maximum.accumulate(batch.times)  # Start times of consecutive files can overlap slightly.
        while start < len(batch.times):
            if batch.times[start] >= self._refit_time:
                self._refit_baseline(float(batch.times[start]))
            stop = int(np.searchsorted(latest_times, self._refit_time))
            part = batch.select_units(start, stop)
            parts.append(self._score_units(part))
            if not self._is_named:
                self._days[max(self._days)].add_units(part)
            start = stop
        return parts

    def _refit_baseline(self, time: float) -> None:
        interval_s = _REFIT_S
        if not self._is_named:
            today = time // DAY_S
            self._days = {day: counts for day, counts in self._days.items() if day >= today - HISTORY_DAYS}
            self._days.setdefault(today, BaselineCounts(_MAX_DAILY_CROPS))
            self._baseline = Baseline(BaselineCounts.merge_days(self._days.values(), MAX_CROPS))
            interval_s = _EARLY_REFIT_S if self._baseline.counts.unit_count < _EARLY_UNITS else _REFIT_S
        self._refit_time = (time // interval_s + 1) * interval_s

    def _score_units(self, batch: UnitBatch) -> UnusualScores:
        baseline = self._baseline
        evidence = np.zeros((3, len(batch.times)))
        block_origins = np.zeros((len(batch.times), 2), np.int64)
        evidence[0, batch.flow_units], block_origins[batch.flow_units] = baseline.measure_motion(batch.flow)
        region_evidence = np.zeros((3, len(batch.tracks)))
        region_evidence[1] = self._measure_tracks(batch)
        is_quiet = baseline.quiet_hours[get_hours(batch.times)]
        region_evidence[2] = _QUIET_HOUR_EVIDENCE * (is_quiet[batch.region_units] & batch.is_active)
        for index in 1, 2:
            np.maximum.at(evidence[index], batch.region_units, region_evidence[index])
        total = np.sqrt((evidence**2).sum(axis=0))
        has_predecessor = np.diff(batch.times, prepend=self._last_time) <= _MAX_STEP_S
        smoothed = np.where(has_predecessor, (total + np.append(self._last_evidence, total[:-1])) / 2, total)
        self._last_time = float(batch.times[-1])
        self._last_evidence = float(total[-1])
        score = smoothed**2 / (1 + smoothed**2)
        return UnusualScores(batch, baseline, score, evidence, block_origins, region_evidence)

    def _measure_tracks(self, batch: UnitBatch) -> NDArray[np.float64]:
        """Give each moving object the evidence of its track's latest crop."""
        crop_evidence = self._baseline.measure_appearance(batch.embeddings)
        evidence = np.zeros(len(batch.tracks))
        tracks = batch.tracks.tolist()
        crop_regions = batch.crop_regions.tolist()
        for index, (start, stop) in enumerate(pairwise([0, *crop_regions, len(tracks)])):
            if index:
                self._track_evidence.pop(tracks[start], None)
                self._track_evidence[tracks[start]] = float(crop_evidence[index - 1])
                if len(self._track_evidence) > MAX_CROPS:
                    del self._track_evidence[next(iter(self._track_evidence))]
            evidence[start:stop] = [self._track_evidence.get(track, 0.0) for track in tracks[start:stop]]
        return evidence * batch.is_active


def _to_box(corners: NDArray[np.float64]) -> Box:
    left, top, right, bottom = corners.tolist()
    return left, top, right, bottom


def _describe_position(box: Box) -> str:
    horizontal = ("left", "", "right")[min(int(1.5 * (box[0] + box[2])), 2)]
    vertical = ("top", "", "bottom")[min(int(1.5 * (box[1] + box[3])), 2)]
    return f"at the {f'{vertical} {horizontal}'.strip() or 'centre'}"
