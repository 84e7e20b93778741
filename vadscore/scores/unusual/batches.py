"""Consecutive units of one timeline as arrays, from stored rows or from a live camera's scene."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vadscore.scores.unusual.flow_format import GRID_HEIGHT, GRID_WIDTH, Flow
from vadscore.store.records import Scene
from vadscore.store.scene_columns import Scenes

SCENE_COLUMNS = ("regions", "region_embeddings", "flow")


@dataclass(frozen=True, eq=False)
class UnitBatch:
    times: NDArray[np.float64]  # [units] Unix time, or seconds in an undated video
    excluded: NDArray[np.bool_]  # [units] must not enter a baseline
    flow_units: NDArray[np.int64]  # [flows]
    flow: Flow  # [flows, GRID_HEIGHT, GRID_WIDTH]
    region_units: NDArray[np.int64]  # [regions]
    tracks: NDArray[np.int64]  # [regions]
    boxes: NDArray[np.float64]  # [regions, 4]
    is_active: NDArray[np.bool_]  # [regions] moving, and of a known object class
    crop_regions: NDArray[np.int64]  # [crops]
    embeddings: NDArray[np.int16]  # [crops, width]

    @classmethod
    def from_scenes(cls, scenes: Scenes, times: NDArray[np.float64], excluded: NDArray[np.bool_]) -> Self:
        flow_units, flow = scenes.stack_arrays("flow")
        return cls(
            times,
            excluded,
            flow_units,
            flow.astype(np.uint8, copy=False).reshape(-1, GRID_HEIGHT, GRID_WIDTH),
            scenes.get_region_rows(),
            scenes.track,
            scenes.box,
            (scenes.state == "moving") & scenes.object_class.astype(bool),
            scenes.crop_regions,
            scenes.get_embeddings(),
        )

    @classmethod
    def from_scene(cls, scene: Scene | None, time: float, excluded: bool) -> Self:
        regions = scene.regions if scene else ()
        flows = [scene.flow] if scene and scene.flow is not None else []
        crop_regions = [index for index, region in enumerate(regions) if region.embedding is not None]
        return cls(
            np.array([time]),
            np.array([excluded]),
            np.zeros(len(flows), np.int64),
            np.array(flows, np.uint8).reshape(-1, GRID_HEIGHT, GRID_WIDTH),
            np.zeros(len(regions), np.int64),
            np.array([region.track for region in regions], np.int64),
            np.array([region.box for region in regions]).reshape(-1, 4),
            np.array([region.state == "moving" and bool(region.object_class) for region in regions], bool),
            np.array(crop_regions, np.int64),
            np.array([regions[index].embedding for index in crop_regions], np.int16),
        )

    def select_units(self, start: int, stop: int) -> "UnitBatch":
        """Return the units `start:stop`, indexed from 0."""
        flows = slice(*np.searchsorted(self.flow_units, (start, stop)).tolist())
        regions = slice(*np.searchsorted(self.region_units, (start, stop)).tolist())
        crops = slice(*np.searchsorted(self.crop_regions, (regions.start, regions.stop)).tolist())
        return UnitBatch(
            self.times[start:stop],
            self.excluded[start:stop],
            self.flow_units[flows] - start,
            self.flow[flows],
            self.region_units[regions] - start,
            self.tracks[regions],
            self.boxes[regions],
            self.is_active[regions],
            self.crop_regions[crops] - regions.start,
            self.embeddings[crops],
        )
