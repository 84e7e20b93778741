"""The fraction of a frame that is moving."""

from collections.abc import Sequence

import numpy as np

from vadscore.engine.video.change_detection import mask_grid
from vadscore.engine.video.source import Frame
from vadscore.store.site import IgnoreMask

_MIN_LUMA_STEP = 28  # Far above noise and flicker.
_MAX_MOVING_FRACTION = 1 / 3  # More is a cut, a light, or the switch to infrared.


def measure_motion(earlier: Frame, later: Frame, ignore: Sequence[IgnoreMask] = ()) -> float:
    """The fraction of luma cells that changed sharply, or 0 if much of the scene did."""
    steps = np.abs(later.compute_luma() - earlier.compute_luma())
    moving_count = np.count_nonzero((mask_grid(steps, ignore) if ignore else steps) > _MIN_LUMA_STEP)
    fraction = float(np.float32(moving_count / steps.size))
    return fraction if fraction < _MAX_MOVING_FRACTION else 0.0
