"""The source `unusual`: motion, an object or a time of day departs from the camera's baseline."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import cast

import numpy as np

from vadscore.events.observation import Observation
from vadscore.events.query import EventQuery
from vadscore.events.rules import AlertRule
from vadscore.events.sources.observed import Observer, ObserverSource
from vadscore.events.sources.stored_units import StoredUnits
from vadscore.events.thresholds import BLOCK_S, HISTORY_BLOCKS, AdaptiveThreshold
from vadscore.scores.unusual.baseline import Baseline
from vadscore.scores.unusual.baseline_file import BASELINE_FILE, get_camera_key, read_baselines
from vadscore.scores.unusual.batches import SCENE_COLUMNS, UnitBatch
from vadscore.scores.unusual.counts import DAY_S
from vadscore.scores.unusual.monitor import HISTORY_DAYS, UnusualMonitor
from vadscore.scores.unusual.run_scores import UNUSUAL
from vadscore.store.files import read_file_signature
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.records import Scene, Span, Video

INITIAL_THRESHOLD = 0.5
CALIBRATION_S = DAY_S
"""By default the source alerts only once the threshold's history reaches back this far."""


class UnusualObserver:
    def __init__(self, run_directory: Path, rule: AlertRule) -> None:
        self._run_directory = run_directory
        self._fixed_threshold = rule.fixed_threshold
        is_requested = UNUSUAL in ((rule.camera_config and rule.camera_config.alerts) or ())
        self._needs_calibration = rule.alerting and not is_requested
        self._threshold = AdaptiveThreshold(INITIAL_THRESHOLD)
        self._monitor: UnusualMonitor | None = None
        self._blocks: deque[float] = deque()  # those of the threshold's history that have units

    def observe(self, video: Video, span: Span, scene: Scene | None, excluded: bool) -> Observation | None:
        batch = UnitBatch.from_scene(scene, (video.start_time or 0.0) + span.start_s, excluded)
        return self.observe_units(video, batch).get(0)

    def observe_units(self, video: Video, batch: UnitBatch) -> dict[int, Observation]:
        """Return the observations of consecutive units, by index. `video` is any of their timeline's."""
        self._monitor = self._monitor or UnusualMonitor(_get_baselines(self._run_directory).get(get_camera_key(video)))
        observations = {}
        start = 0
        for part in self._monitor.add_units(batch):  # A part lies within one block of the threshold.
            times = part.batch.times
            thresholds = self._threshold.update_thresholds(part.score * ~part.batch.excluded, times)
            if self._fixed_threshold is not None:
                thresholds[:] = self._fixed_threshold
            is_silent = not self._update_calibration(times[0] // BLOCK_S) and self._needs_calibration
            for unit in [] if is_silent else np.flatnonzero(part.score >= thresholds).tolist():
                if explanation := part.explain_unit(unit):
                    label, reason, box = explanation
                    score = float(part.score[unit])
                    observations[start + unit] = Observation(score, label, float(thresholds[unit]), box, reason=reason)
            start += len(times)
        return observations

    def _update_calibration(self, block: float) -> bool:
        """Record `block`, and return whether the threshold is calibrated in it."""
        if not self._blocks or block > self._blocks[-1]:
            self._blocks.append(block)
        while self._blocks[0] < block - HISTORY_BLOCKS:
            self._blocks.popleft()
        return bool((block - self._blocks[0]) * BLOCK_S >= CALIBRATION_S)


@dataclass(frozen=True)
class UnusualSource(ObserverSource):
    def list_rules(self, base_rule: AlertRule, metadata: DetectorMetadata, query: EventQuery | None) -> list[AlertRule]:
        """`--type unusual` does not wait for the calibration."""
        return [replace(base_rule, alerting=False) if query and query.source_types else base_rule]

    def find_observations(self, units: StoredUnits, rows: slice, rule: AlertRule) -> dict[int, Observation]:
        observations = UnusualObserver(units.run.path, rule).observe_units(*_select_units(units, rows))
        return {rows.start + unit: observation for unit, observation in observations.items()}

    def replay_rows(self, observers: Sequence[Observer], units: StoredUnits, rows: slice) -> None:
        if rows.start < rows.stop:
            for observer in observers:
                cast(UnusualObserver, observer).observe_units(*_select_units(units, rows))


def _select_units(units: StoredUnits, rows: slice) -> tuple[Video, UnitBatch]:
    answers = units.curves.rows
    video = units.run.videos[answers.videos[int(np.searchsorted(answers.offsets, rows.start, "right")) - 1]]
    return video, units.batch.select_units(rows.start, rows.stop)


def _get_baselines(run_directory: Path) -> dict[str, Baseline]:
    path = run_directory / BASELINE_FILE
    return _read_cached_baselines(run_directory, read_file_signature(path)) if path.exists() else {}


@lru_cache(1)  # Each undated video is a timeline, and all of a camera's share its baseline.
def _read_cached_baselines(run_directory: Path, file_signature: str) -> dict[str, Baseline]:
    return read_baselines(run_directory)


SOURCE = UnusualSource(
    UNUSUAL,
    UnusualObserver,
    history_s=(HISTORY_DAYS + 1) * DAY_S + (HISTORY_BLOCKS + 1) * BLOCK_S,
    scene_columns=SCENE_COLUMNS,
)
