"""Selects the tracks whose crops are embedded. A crop costs as much as a whole frame."""

import math
from collections.abc import Sequence

from vadscore.engine.regions.tracker import Track

CROPS_PER_UNIT = 0.3
MAX_SAVED_CROPS = 4
"""With `CROPS_PER_UNIT`, a token bucket: n units embed at most MAX_SAVED_CROPS + n * CROPS_PER_UNIT crops."""

_RESERVED_CROPS = 2
"""Only a track without a crop may use these."""
_MIN_INTERVAL_S = 1.0
_MIN_AREA_RATIO = 1.8


class CropBudget:
    def __init__(self) -> None:
        self._balance = float(MAX_SAVED_CROPS)

    def select_tracks(self, tracks: Sequence[Track], time_s: float) -> list[int]:
        """Call this once per unit. Returns indices into `tracks`: new ones, largest first, then changed ones."""
        self._balance = min(self._balance + CROPS_PER_UNIT, MAX_SAVED_CROPS)
        priorities = {index: _get_priority(track, time_s) for index, track in enumerate(tracks)}
        selected = []
        for index in sorted(filter(priorities.__getitem__, priorities), key=priorities.__getitem__, reverse=True):
            track = tracks[index]
            if self._balance < 1 + _RESERVED_CROPS * bool(track.crops):
                break
            self._balance -= 1
            track.crops = [*track.crops[:1], (time_s, track.rectangle, track.state)]
            selected.append(index)
        return selected


def _get_priority(track: Track, time_s: float) -> float:
    """Return 0 if the track needs no crop, from 0 to 1 if it has changed, and more if it is new."""
    area = track.rectangle.area
    if not track.crops:
        return 1.0 + area
    crop_time_s, rectangle, state = track.crops[-1]
    area_change = abs(math.log(area / rectangle.area))
    # A track's first crop often shows only the part that has entered the view.
    has_changed = len(track.crops) == 1 and track.state == "moving"
    has_changed |= area_change > math.log(_MIN_AREA_RATIO) or state != track.state
    return 1 - 1 / (2 + area_change) if has_changed and time_s - crop_time_s >= _MIN_INTERVAL_S else 0.0
