"""A frame's brightness and colour on coarse grids, from an array or a tensor by the same integer sums."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.video.source import Chroma, Luma, Pixels
from vadscore.kernels import _pixels

if TYPE_CHECKING:
    import torch

Plane: TypeAlias = "NDArray[Any] | torch.Tensor"

GRID = 96
"""Luma cells along each side, for any aspect ratio."""
CHROMA_GRID = 32

_MAX_ROWS_PER_CELL = 6  # Skipping rows saves memory traffic. Skipping columns hardly does.
_MAX_COLUMNS_PER_CELL = 24
_RGB_TO_Y = np.array([0.299, 0.587, 0.114])
_RGB_TO_CB = np.array([-0.168736, -0.331264, 0.5]) * 224 / 255
_RGB_TO_CR = np.array([0.5, -0.418688, -0.081312]) * 224 / 255


def compute_plane_luma(plane: Plane, full_range: bool, bits: int = 8) -> Luma:
    """From a Y plane [height, width]."""
    means = _compute_cell_means(plane, GRID, bits)
    return _to_limited_range(means) if full_range else means


def compute_plane_chroma(cb_plane: Plane, cr_plane: Plane, bits: int = 8) -> Chroma:
    return _compute_cell_means(cb_plane, CHROMA_GRID, bits), _compute_cell_means(cr_plane, CHROMA_GRID, bits)


def compute_rgb_luma(pixels: Pixels) -> Luma:
    return _to_limited_range(_compute_cell_means(pixels, GRID) @ _RGB_TO_Y)


def compute_rgb_chroma(pixels: Pixels) -> Chroma:
    means = _compute_cell_means(pixels, CHROMA_GRID)
    return 128 + means @ _RGB_TO_CB, 128 + means @ _RGB_TO_CR


def _to_limited_range(means: NDArray[np.float64]) -> Luma:
    return 16 + means * (219 / 255)


def _compute_cell_means(values: Plane, cell_count: int, bits: int = 8) -> NDArray[np.float64]:
    rows = _sample_indices(values.shape[0], cell_count, _MAX_ROWS_PER_CELL)
    columns = _sample_indices(values.shape[1], cell_count, _MAX_COLUMNS_PER_CELL)
    if not isinstance(values, np.ndarray):
        sums = values[rows].sum(1)[:, columns].sum(2).cpu().numpy()  # Only the grid leaves the device.
    elif values.ndim == 2 and values.strides[1] == values.itemsize == 1:
        sums = _pixels.sum_cells(values, rows, columns)
    else:
        sums = values[rows].sum(1, dtype=np.uint16 if values.itemsize == 1 else np.uint32).take(columns, 1).sum(2)
    return sums / (rows.shape[1] * columns.shape[1] << bits - 8)


@lru_cache(maxsize=64)
def _sample_indices(length: int, cell_count: int, max_per_cell: int) -> NDArray[np.int64]:
    """Evenly spaced pixel indices [cell_count, samples per cell]."""
    sample_count = cell_count * min(max_per_cell, -(-length // cell_count))
    return ((2 * np.arange(sample_count) + 1) * length // (2 * sample_count)).reshape(cell_count, -1)
