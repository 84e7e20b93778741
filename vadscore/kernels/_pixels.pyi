from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

HAS_AVX2: bool

def sum_cells(plane: NDArray[np.uint8], rows: NDArray[np.int64], columns: NDArray[np.int64]) -> NDArray[np.float64]: ...
def max_window_difference(first: NDArray[np.float64], second: NDArray[np.float64], window: int) -> float: ...
def resize_yuv420(
    planes: Sequence[NDArray[np.uint8]],
    coefficients: NDArray[np.int32],
    horizontal: tuple[NDArray[np.int64], NDArray[np.int32]],
    vertical: tuple[NDArray[np.int64], NDArray[np.int32]],
    avx2: bool = ...,
) -> NDArray[np.uint8]: ...
