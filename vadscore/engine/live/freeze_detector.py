"""Detecting a camera that keeps sending the same image."""

import math
from collections.abc import Sequence

import numpy as np

from vadscore.engine.video.change_detection import mask_grid
from vadscore.engine.video.source import Frame, Luma
from vadscore.store.site import IgnoreMask

_NOISE_THRESHOLD = 2.0
"""In luma levels. Re-encoding one image changes a grid cell by less, and a real scene's sensor noise by more."""
_CHECK_INTERVAL_S = 0.2


class FreezeDetector:
    """One instance serves all connections to a camera, so that an image that stays frozen is detected at once."""

    def __init__(self, timeout: float, ignore_masks: Sequence[IgnoreMask] = ()) -> None:
        self.timeout = timeout
        self._ignore_masks = ignore_masks
        self._reference_luma: Luma | None = None
        self._last_change_time = -math.inf
        self._last_check_time = -math.inf

    def is_frozen(self, frame: Frame, unix_time: float) -> bool:
        """Return whether the image has been unchanged for `timeout` seconds at `unix_time`."""
        if abs(unix_time - self._last_check_time) >= _CHECK_INTERVAL_S:
            self._last_check_time = unix_time
            luma = mask_grid(frame.compute_luma(), self._ignore_masks)
            if self._reference_luma is None or np.abs(luma - self._reference_luma).max() > _NOISE_THRESHOLD:
                self._reference_luma = luma
                self._last_change_time = unix_time
        return self._last_check_time - self._last_change_time >= self.timeout
