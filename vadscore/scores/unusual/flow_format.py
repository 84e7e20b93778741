"""The stored form of a unit's optical flow: one byte per cell of a fixed grid, whatever the frame's shape.

The high five bits are the speed level, which is 0 in a cell without motion. The low three bits are the direction.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Flow: TypeAlias = NDArray[np.uint8]
"""[..., GRID_HEIGHT, GRID_WIDTH]"""

GRID_HEIGHT = 24
GRID_WIDTH = 32
SPEED_LEVELS = 32
LEVELS_PER_OCTAVE = 4
DIRECTIONS = ("right", "down and right", "down", "down and left", "left", "up and left", "up", "up and right")
_BASE_SPEED = 0.01  # frame heights a second, at level 0


def encode_flow(velocity: NDArray[np.floating], is_moving: NDArray[np.bool_]) -> Flow:
    """Quantize `velocity`, [..., 2] as x and y in frame heights a second."""
    speed = np.maximum(np.hypot(velocity[..., 0], velocity[..., 1]), _BASE_SPEED)
    levels = np.rint(LEVELS_PER_OCTAVE * np.log2(speed / _BASE_SPEED)).clip(max=SPEED_LEVELS - 1).astype(np.uint8)
    angles = np.arctan2(velocity[..., 1], velocity[..., 0])
    directions = np.rint(angles * len(DIRECTIONS) / (2 * np.pi)).astype(np.int64) % len(DIRECTIONS)
    return np.where(is_moving & (levels > 0), levels << 3 | directions, 0).astype(np.uint8)


def decode_flow(flow: Flow) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Return each cell's speed level and its index into `DIRECTIONS`."""
    return flow >> 3, flow & 7
