"""Overlapping tiles of a frame that is too wide or too tall to be resized to a square."""

import math
from functools import lru_cache

_MAX_UNTILED_ASPECT = 2.5
_TILE_ASPECT = 4 / 3
_MIN_OVERLAP = 0.25
_MAX_TILE_COUNT = 8


@lru_cache(maxsize=64)
def list_tiles(height: int, width: int) -> tuple[tuple[slice, slice], ...]:
    """Each tile's rows and columns. Empty if the frame needs no tiles."""
    short_side, long_side = sorted((height, width))
    if long_side <= _MAX_UNTILED_ASPECT * short_side:
        return ()
    min_length = long_side / (1 + (_MAX_TILE_COUNT - 1) * (1 - _MIN_OVERLAP))
    length = math.ceil(max(_TILE_ASPECT * short_side, min_length))
    step_count = math.ceil((long_side - length) / (length * (1 - _MIN_OVERLAP)))
    starts = [(long_side - length) * step // step_count for step in range(step_count + 1)]
    spans = [slice(start, start + length) for start in starts]
    return tuple((slice(None), span) if width > height else (span, slice(None)) for span in spans)
