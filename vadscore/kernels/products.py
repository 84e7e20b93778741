"""Exact arithmetic on integer embeddings, whose results depend neither on the batch nor on the BLAS library."""

import numpy as np
from numpy.typing import NDArray

EMBEDDING_NORM = 32767
"""The Euclidean norm of a stored embedding, whose entries are 16-bit integers."""
MIN_COMPILED_ROWS = 5000
"""Importing Numba takes half a second, so one-off commands use smaller batches."""
_MAX_COMPILED_DIRECTIONS = 8
_BLEND_CHUNK_ROWS = 32
_CHUNK_ROWS = 128  # The float64 copy of this many embeddings stays in the CPU's cache.


def compute_dot_products(
    vectors: NDArray[np.signedinteger], directions: NDArray[np.float64] | NDArray[np.int16]
) -> NDArray[np.float64]:
    """Multiply `vectors` [rows, width] by `directions` [columns, width] of 16-bit values. Products must fit 32 bits."""
    if len(vectors) >= MIN_COMPILED_ROWS and len(directions) <= _MAX_COMPILED_DIRECTIONS:
        from vadscore.kernels._products import multiply_rows

        integers = np.empty((len(vectors), len(directions)), np.int32)
        multiply_rows(np.ascontiguousarray(vectors), np.ascontiguousarray(directions, np.int16), integers)
        return integers.astype(np.float64)
    products = np.empty((len(vectors), len(directions)))
    columns = directions.astype(np.float64, copy=False).T
    for start in range(0, len(vectors), _CHUNK_ROWS):
        products[start : start + _CHUNK_ROWS] = vectors[start : start + _CHUNK_ROWS] @ columns
    return products


def blend_embeddings(
    embeddings: NDArray[np.int16], pairs: NDArray[np.integer], weights: NDArray[np.integer]
) -> NDArray[np.int16]:
    """Return the sums of `pairs` [count, 2] of rows of `embeddings` with integer `weights`, scaled to `EMBEDDING_NORM`.

    Stored runs depend on the result. It is the same on every machine if each pair's weights add up to at most 2,048,
    since the squared norm is then an exact integer in float64.
    """
    blended = np.empty((len(pairs), embeddings.shape[1]), np.int16)
    weights = weights.astype(np.int32)
    for start in range(0, len(pairs), _BLEND_CHUNK_ROWS):
        chunk = slice(start, start + _BLEND_CHUNK_ROWS)
        sums = embeddings[pairs[chunk, 0]] * weights[chunk, :1]
        sums += embeddings[pairs[chunk, 1]] * weights[chunk, 1:]
        values = sums.astype(np.float64)
        values *= (EMBEDDING_NORM / np.sqrt(np.einsum("ij,ij->i", values, values).clip(1)))[:, None]
        blended[chunk] = np.rint(values, out=values)
    return blended
