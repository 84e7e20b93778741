"""What a camera has seen, as histograms and a sample of crops. The size does not depend on the amount of footage."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.unusual.batches import UnitBatch
from vadscore.scores.unusual.flow_format import DIRECTIONS, GRID_HEIGHT, GRID_WIDTH, SPEED_LEVELS

DAY_S = 86_400.0
MOTION_SHAPE = (GRID_HEIGHT, GRID_WIDTH, SPEED_LEVELS, len(DIRECTIONS))


def get_hours(times: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the hour of the day in UTC. A baseline compares three hours, so daylight saving time does not matter."""
    return (times % DAY_S // 3600).astype(np.int64)


@dataclass(eq=False)
class BaselineCounts:
    """The result does not depend on how units are split into batches, so `watch` and a later reader agree."""

    max_crops: int
    motion: NDArray[np.int32] = field(default_factory=lambda: np.zeros(MOTION_SHAPE, np.int32))
    unit_count: int = 0
    observed_days: NDArray[np.int64] = field(default_factory=lambda: np.zeros(24, np.int64))  # [hours]
    active_units: NDArray[np.int64] = field(default_factory=lambda: np.zeros(24, np.int64))  # [hours]
    crops: dict[int, tuple[int, NDArray[np.int16]]] = field(default_factory=dict)
    """The track and embedding of each sampled crop, by checksum. The lowest checksums are a uniform sample."""

    def add_units(self, batch: UnitBatch) -> None:
        """Count the units that are not excluded. `observed_days` is right only while all units lie in one day."""
        is_counted = ~batch.excluded
        self.unit_count += int(is_counted.sum())
        hours = get_hours(batch.times)
        self.observed_days[hours[is_counted]] = 1
        active_units = np.unique(batch.region_units[batch.is_active])
        np.add.at(self.active_units, hours[active_units[is_counted[active_units]]], 1)
        flow = batch.flow[is_counted[batch.flow_units]].reshape(-1, GRID_HEIGHT * GRID_WIDTH)
        flow_indices, cells = flow.nonzero()
        np.add.at(self.motion.reshape(-1), cells * 256 + flow[flow_indices, cells], np.int32(1))
        for region, embedding in zip(batch.crop_regions.tolist(), batch.embeddings, strict=True):
            if is_counted[batch.region_units[region]]:
                self.crops.setdefault(zlib.crc32(embedding.tobytes()), (int(batch.tracks[region]), embedding.copy()))
        self._trim_crops()

    @classmethod
    def merge_days(cls, days: Iterable["BaselineCounts"], max_crops: int) -> Self:
        total = cls(max_crops)
        for day in days:
            total.motion += day.motion
            total.unit_count += day.unit_count
            total.observed_days += day.observed_days
            total.active_units += day.active_units
            total.crops = day.crops | total.crops
        total._trim_crops()
        return total

    def _trim_crops(self) -> None:
        if len(self.crops) > self.max_crops:
            self.crops = {checksum: self.crops[checksum] for checksum in sorted(self.crops)[: self.max_crops]}
