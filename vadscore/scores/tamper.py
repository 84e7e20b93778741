"""Deciding from image statistics whether a camera's view is covered, dark, blurred or moved.

The view is compared with the views of the last minutes, so daylight and weather may change it gradually. The decision
is causal, so `watch` and a later reader agree.
"""

import math
from collections import deque
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.views import Statistics, View

COVERED = "covered"
DARK = "dark"
BLURRED = "blurred"
MOVED = "moved"
KINDS = (None, COVERED, DARK, BLURRED, MOVED)

MAX_OUTAGE_S = 300.0
"""After a longer interval without units the lighting may differ, so the earlier views are discarded."""
_CONFIRMATION_S = 5.0  # A view becomes a reference after this long without tampering, so that a transition never does.
_REFERENCE_AGE_S = 120.0
_MAX_REFERENCES = 8
_MIN_MATCH = 0.3
_MIN_SHARPNESS_CHANGE = -1.0  # octaves
_MAX_DARK_LUMA = 32.0
_ACCEPTANCE_S = {MOVED: 600.0, BLURRED: 3600.0}
"""After this long the changed view is the camera's new normal. A featureless view never is."""


class TamperMonitor:
    """The tamper state of one timeline, whose units arrive in order."""

    def __init__(self) -> None:
        self.kind: str | None = None
        """`covered`, `dark`, `blurred` or `moved`; None if the last unit showed the usual view."""
        self._view: View | None = None
        self._kind_start_time = -math.inf
        self._last_time = -math.inf
        self._candidates: deque[tuple[float, View]] = deque()
        self._references: deque[tuple[float, View]] = deque(maxlen=_MAX_REFERENCES)

    @property
    def is_excluded(self) -> bool:
        """Whether the last unit must stay out of levels, thresholds and baselines."""
        return self.kind is not None or (self._view is not None and self._view.is_blank)

    @property
    def _acceptance_time(self) -> float:
        """The time at which `kind` will become None although the view does not change."""
        return self._kind_start_time + _ACCEPTANCE_S.get(self.kind or "", math.inf)

    def add_unit(self, time: float, statistics: Statistics | None) -> str | None:
        """Add a unit that begins at `time` seconds, and return `kind`. Without `statistics` the view is unchanged."""
        if time - self._last_time > MAX_OUTAGE_S or time >= self._acceptance_time:
            self._reset_state(time)
        self._last_time = time
        if statistics is None:
            return self.kind
        self._confirm_candidates(time)
        self._view = view = View.from_statistics(statistics)
        kind = self._classify_view(view)
        if kind and not self._references:  # The camera was never steady, so nothing has been tampered with.
            self._candidates.clear()
            kind = None
        if kind != self.kind:
            self._kind_start_time = time
        self.kind = kind
        if kind:
            self._candidates.clear()
        else:
            self._candidates.append((time, view))
        return kind

    def add_units(
        self, times: NDArray[np.float64], statistics: Mapping[int, Statistics]
    ) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
        """Like `add_unit` for many units, but it visits only those at which the state can change.

        Args:
            times: The start of each unit, in ascending order.
            statistics: By index into `times`, for the units that have any.

        Returns:
            Each unit's `kind` as an index into `KINDS`, and its `is_excluded`.
        """
        kinds = np.zeros(len(times), np.int8)
        is_excluded = np.zeros(len(times), bool)
        outages = np.flatnonzero(np.diff(times) > MAX_OUTAGE_S) + 1
        for start, end in pairwise(sorted({0, *statistics, *outages.tolist(), len(times)})):
            while start < end:
                self.add_unit(float(times[start]), statistics.get(start))
                stop = (
                    start + 1 + int(np.searchsorted(times[start + 1 : end], self._acceptance_time))
                    if self.kind
                    else end
                )
                kinds[start:stop] = KINDS.index(self.kind)
                is_excluded[start:stop] = self.is_excluded
                self._last_time = float(times[stop - 1])
                start = stop
        return kinds, is_excluded

    def _reset_state(self, time: float) -> None:
        self.kind = None
        self._references.clear()
        self._candidates.clear()
        if self._view:
            self._candidates.append((time, self._view))

    def _confirm_candidates(self, time: float) -> None:
        while self._candidates and time - self._candidates[0][0] >= _CONFIRMATION_S:
            if self._references and self._references[-1][1].is_featureless:
                self._references.clear()  # A featureless reference accepts any view, so it must not outlast its time.
            self._references.append(self._candidates.popleft())
        # A reference was current until the next one began.
        while not self.kind and len(self._references) > 1 and time - self._references[1][0] > _REFERENCE_AGE_S:
            self._references.popleft()

    def _classify_view(self, view: View) -> str | None:
        references = self._references or list(self._candidates)[:1]
        kind = None
        for _, reference in reversed(references):
            if not (difference := _classify_difference(view, reference)):
                return None
            kind = kind or difference
        return kind


def _classify_difference(view: View, reference: View) -> str | None:
    if reference.is_featureless:
        return None
    match, sharpness_change = view.compare(reference)
    if match < _MIN_MATCH:
        return MOVED if not view.is_featureless else DARK if view.mean_luma < _MAX_DARK_LUMA else COVERED
    return BLURRED if sharpness_change < _MIN_SHARPNESS_CHANGE and not view.is_featureless else None
