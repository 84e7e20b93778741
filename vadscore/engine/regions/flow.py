"""Measures the speed and direction of motion in each cell of a grid, for the source `unusual`."""

import math
from typing import cast

import cv2
import numpy as np

from vadscore.engine.regions.images import Image
from vadscore.scores.unusual.flow_format import GRID_HEIGHT, GRID_WIDTH, Flow, encode_flow

_MAX_IMAGE_PIXELS = 360 * 240
_MIN_IMAGE_SIDE = 32
_MIN_LUMA_CHANGE = 12
_MIN_CHANGED_FRACTION = 0.1
_MAX_INTERVAL_S = 1.0  # Over a longer one, as between keyframes, objects move too far to be matched.


class FlowExtractor:
    """Dense inverse search between a unit's two images. An instance must stay on one thread at a time."""

    def __init__(self) -> None:
        self._estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._estimator.setFinestScale(1)
        self._estimator.setPatchStride(3)
        self._estimator.setVariationalRefinementIterations(3)

    def extract(self, image: Image, earlier_image: Image, interval_s: float) -> Flow | None:
        """Return the flow at the objects' positions in `image`, or None if no cell moves."""
        if (scale := math.sqrt(_MAX_IMAGE_PIXELS / image.size)) < 1:
            size = round(image.shape[1] * scale), round(image.shape[0] * scale)
            image, earlier_image = (
                cast(Image, cv2.resize(source, size, interpolation=cv2.INTER_AREA)) for source in (image, earlier_image)
            )
        if not 0 < interval_s <= _MAX_INTERVAL_S or min(image.shape) < _MIN_IMAGE_SIDE:
            return None
        is_changed = (cv2.absdiff(image, earlier_image) > _MIN_LUMA_CHANGE).astype(np.float32)
        changed_fraction = _pool_cells(is_changed)
        is_moving = changed_fraction > _MIN_CHANGED_FRACTION
        if not is_moving.any():
            return None
        backward = self._estimator.calc(np.ascontiguousarray(image), np.ascontiguousarray(earlier_image), None)  # type: ignore[call-overload]
        # The estimate spreads into the static background, so only changed pixels are averaged.
        shift = -_pool_cells(backward * is_changed[..., None]) / np.maximum(changed_fraction, 1e-6)[..., None]
        flow = encode_flow(shift / (image.shape[0] * interval_s), is_moving)
        return flow if flow.any() else None


def _pool_cells(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values, (GRID_WIDTH, GRID_HEIGHT), interpolation=cv2.INTER_AREA)
