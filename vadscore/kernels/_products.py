"""The Numba loop of `compute_dot_products`, in its own module so that only large batches import Numba."""

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit(cache=True, nogil=True)
def multiply_rows(vectors: NDArray[np.signedinteger], directions: NDArray[np.int16], out: NDArray[np.int32]) -> None:
    for row in range(len(vectors)):
        vector = vectors[row]
        for column in range(len(directions)):
            direction = directions[column]
            total = np.int32(0)
            for index in range(len(vector)):
                # The casts keep the sum in 32 bits, which lets the compiler use 16-bit multiply-add instructions.
                total = np.int32(total + np.int32(vector[index]) * np.int32(direction[index]))
            out[row, column] = total
