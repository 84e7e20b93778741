"""The source `tamper`: the camera's view is covered, dark, blurred or moved."""

from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vadscore.events.observation import Observation
from vadscore.events.rules import AlertRule
from vadscore.events.sources.observed import ObserverSource
from vadscore.events.sources.stored_units import StoredUnits
from vadscore.scores.tamper import BLURRED, COVERED, DARK, KINDS, MOVED, TamperMonitor
from vadscore.store.records import Scene, Span, Video

TAMPER = "tamper"
MIN_DURATION_S = 5.0
"""A passing lorry or a flash hides the view for less than this."""
_REASONS = {
    COVERED: "the view has lost its features, as if the camera were covered",
    DARK: "the view has gone dark",
    BLURRED: "the view has lost its fine detail, as if it were out of focus",
    MOVED: "most of the view differs from the last minutes, as if the camera had been turned",
}
_OBSERVATIONS: dict[str | None, Observation] = {
    kind: Observation(1.0, kind, reason=reason) for kind, reason in _REASONS.items()
}
_Statistics = tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.uint8]]
_STATISTICS = WeakKeyDictionary[StoredUnits, _Statistics]()


class TamperObserver:
    def __init__(self, run_directory: Path, rule: AlertRule) -> None:
        self._monitor = TamperMonitor()

    def observe(self, video: Video, span: Span, scene: Scene | None, excluded: bool) -> Observation | None:
        time = (video.start_time or 0.0) + span.start_s
        return _OBSERVATIONS.get(self._monitor.add_unit(time, scene.statistics if scene else None))


class TamperSource(ObserverSource):
    def find_observations(self, units: StoredUnits, rows: slice, rule: AlertRule) -> dict[int, Observation]:
        """The same as `TamperObserver`, but it visits only the rows that have statistics."""
        times, row_indices, statistics = _get_statistics(units)
        low, high = np.searchsorted(row_indices, (rows.start, rows.stop)).tolist()
        by_offset = dict(zip((row_indices[low:high] - rows.start).tolist(), statistics[low:high], strict=True))
        kinds, _ = TamperMonitor().add_units(times[rows], by_offset)
        return {rows.start + offset: _OBSERVATIONS[KINDS[kinds[offset]]] for offset in np.flatnonzero(kinds).tolist()}


def _get_statistics(units: StoredUnits) -> _Statistics:
    """Return every row's time, the rows that have statistics, and those statistics. All timelines share them."""
    if units not in _STATISTICS:
        _STATISTICS[units] = (units.curves.compute_times(), *units.scenes.stack_arrays("statistics"))
    return _STATISTICS[units]


SOURCE = TamperSource(
    TAMPER, TamperObserver, history_s=3600.0, min_duration_s=MIN_DURATION_S, merge_s=2.0, scene_columns=("statistics",)
)
