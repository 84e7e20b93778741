"""The Numba loop of `smooth`, in its own module so that only smoothing imports Numba."""

import numba
import numpy as np
from numpy.typing import NDArray

TILE_ROWS = 1024
"""Rows summed at a time: few enough to stay in the L1 cache across all of the kernel's taps."""


@numba.njit(cache=True, nogil=True)
def correlate(
    series: NDArray[np.float64], offsets: NDArray[np.int64], weights: NDArray[np.float64], out: NDArray[np.float64]
) -> None:
    """Correlate each series with a symmetric kernel, whose `weights` run from its centre outwards."""
    radius = len(weights) - 1
    padded = np.empty(TILE_ROWS + 2 * radius)
    for series_index in range(len(offsets) - 1):
        offset = offsets[series_index]
        length = offsets[series_index + 1] - offset
        for tile_start in range(0, length, TILE_ROWS):
            row_count = min(TILE_ROWS, length - tile_start)
            for index in range(row_count + 2 * radius):
                row = tile_start + index - radius
                if not 0 <= row < length:
                    row %= 2 * length
                    row = min(row, 2 * length - 1 - row)
                padded[index] = series[offset + row]
            sums = out[offset + tile_start :]
            center = padded[radius:]
            for row in range(row_count):
                sums[row] = center[row] * weights[0]
            # SciPy adds the pairs of taps from the outside in. Any other order rounds differently.
            for tap in range(radius, 0, -1):
                left = padded[radius - tap :]
                right = padded[radius + tap :]
                weight = weights[tap]
                for row in range(row_count):
                    sums[row] += (left[row] + right[row]) * weight
