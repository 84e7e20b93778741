"""The result of every label parser: frame numbers as written, and the convention by which the format counts them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.limits import MAX_FRAME

# The conventions of formats without written intervals, which `--intervals` cannot override.
MASK = "mask"
CLIP = "clip"

RegionReader = Callable[[], NDArray[np.float64]]
"""Returns one video's regions as [regions, 6]: frame, x_min, y_min, x_max, y_max, track ID."""


@dataclass(frozen=True)
class LabelEntry:
    """The label of one video in one line or one array."""

    location: str
    name: str
    bounds: Sequence[str | int]
    """start, end, start, end, ..."""
    class_name: str = ""
    frame_count: str | int = ""
    reviewed_bounds: Sequence[str] = ()
    is_mask: bool = False
    """`bounds` were derived from a mask, so they are half-open whatever the file's convention."""
    read_regions: RegionReader | None = None


@dataclass(frozen=True)
class ParsedLabels:
    """The entries of a label file. `Labels` documents the other fields."""

    format: str
    convention: str
    entries: list[LabelEntry]
    unlisted_normal: re.Pattern[str] | None = None
    matches_by_number: bool = False
    is_concatenated: bool = False


def create_clip_entry(
    location: str, name: str, is_anomalous: bool, class_name: str = "", frame_count: str | int = ""
) -> LabelEntry:
    """Return an entry that labels all frames of a video."""
    return LabelEntry(location, name, [0, frame_count or MAX_FRAME] if is_anomalous else [], class_name, frame_count)
