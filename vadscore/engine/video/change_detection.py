"""Whether a frame differs enough from the last moving one to need the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.video.luma import CHROMA_GRID, GRID
from vadscore.engine.video.source import Chroma, Frame, Luma, Pixels
from vadscore.kernels import _pixels
from vadscore.store.site import IgnoreMask

_WINDOWS_PER_SIDE = 16
_LUMA_THRESHOLD = 0.35
"""In the square root of luma: 8 levels at mid grey, and 3 near black."""
_CHROMA_THRESHOLD = 8.0
_COARSE_GRID = 8
_COARSE_POOLING = np.kron(np.eye(_COARSE_GRID), np.full(GRID // _COARSE_GRID, _COARSE_GRID / GRID))  # [8, GRID]
_GREY = 128


@dataclass(eq=False)
class Signature:
    """A frame's masked grids. `levels` is the square root of luma, in which a step counts for more in the dark."""

    levels: Luma
    chroma: Chroma
    has_motion: bool = False

    def matches(self, other: "Signature") -> bool:
        """Whether no window differs on average. Noise, rain and a clock's digits average out, and a body does not."""
        if _pixels.max_window_difference(self.levels, other.levels, GRID // _WINDOWS_PER_SIDE) >= _LUMA_THRESHOLD:
            return False
        return all(
            _pixels.max_window_difference(first, second, CHROMA_GRID // _WINDOWS_PER_SIDE) < _CHROMA_THRESHOLD
            for first, second in zip(self.chroma, other.chroma, strict=True)
        )

    def repeats(self, other: "Signature | None") -> bool:
        """Whether a unit with this signature may repeat the result of a unit with `other`."""
        return other is not None and not (self.has_motion or other.has_motion) and self.matches(other)


class ChangeDetector:
    """Compares each frame with the last one that was not still, so that slow change accumulates."""

    def __init__(self, ignore: Sequence[IgnoreMask] = ()) -> None:
        self.reference: Signature | None = None
        self.change = 0.0
        """The mean absolute difference of levels between the last two frames, on a coarse grid."""
        self._ignore = tuple(ignore)
        self._last_luma: Luma | None = None
        self._last_signature: Signature | None = None
        self._last_coarse: NDArray[np.float64] | None = None

    def is_still(self, frame: Frame) -> bool:
        """False for the first frame. A frame that is not still becomes the reference."""
        luma = frame.compute_luma()
        if luma is self._last_luma:  # A frame that was not decoded shares the grid of its keyframe.
            self.change = 0.0
            return True
        self._last_luma = luma
        cb, cr = frame.compute_chroma()
        signature = Signature(self._mask_cells(np.sqrt(luma)), (self._mask_cells(cb), self._mask_cells(cr)))
        coarse = _COARSE_POOLING @ signature.levels @ _COARSE_POOLING.T
        self.change = (
            0.0 if self._last_coarse is None else float(np.abs(coarse - self._last_coarse).sum()) / coarse.size
        )
        self._last_signature = signature
        self._last_coarse = coarse
        if self.reference and signature.matches(self.reference):
            return True
        self.reference = signature
        return False

    def update_reference(self) -> None:
        """Make the last frame the reference, even if it was still."""
        self.reference = self._last_signature

    def _mask_cells(self, cells: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.ascontiguousarray(cells * _get_watched_cells(len(cells), self._ignore) if self._ignore else cells)


def mask_pixels(pixels: Pixels, regions: Sequence[IgnoreMask]) -> Pixels:
    """A copy in which every pixel that a region touches is grey."""
    masked = pixels.copy() if isinstance(pixels, np.ndarray) else pixels.clone()
    for region in regions:
        masked[_to_slices(region, pixels.shape[0], pixels.shape[1])] = _GREY
    return masked


def mask_grid(cells: Luma, regions: Sequence[IgnoreMask]) -> Luma:
    """A copy that is 0 in the regions and one cell beyond, since an edge pixel may be sampled for the next cell."""
    masked = cells.copy()
    for region in regions:
        masked[_to_slices(region, len(cells), len(cells), margin=1)] = 0
    return masked


@lru_cache(maxsize=64)
def _get_watched_cells(cell_count: int, regions: tuple[IgnoreMask, ...]) -> NDArray[np.float64]:
    return mask_grid(np.ones((cell_count, cell_count)), regions)


def _to_slices(region: IgnoreMask, height: int, width: int, margin: int = 0) -> tuple[slice, slice]:
    def to_slice(start: float, end: float) -> slice:
        return slice(max(0, math.floor(start) - margin), max(0, math.ceil(end) + margin))

    left, top, right, bottom = region
    return to_slice(top * height, bottom * height), to_slice(left * width, right * width)
