"""The mismatch between each patch of an image and the patches of normal images around the same position."""

import math

import numpy as np

from vadscore.engine.images.neighbours import FloatArray

_SHIFTS = ((slice(1, None), slice(-1)), (slice(None), slice(None)), (slice(-1), slice(1, None)))
"""Along one axis, the pairs of slices that align two grids at offsets of 1, 0 and -1 patches."""
_SIGMA = 0.8
"""In patches."""


def compute_mismatch(tokens: FloatArray, reference_tokens: FloatArray) -> FloatArray:
    """Return costs [side, side] from unit-length `tokens` [patches, width] and `reference_tokens` [images, ...].

    Each patch takes its best match within one patch. Matching runs in both directions: the background that replaces a
    missing object has a match nearby, but the normal image's object has none.
    """
    side = math.isqrt(len(tokens))
    grid = tokens.reshape(side, side, -1)
    reference_grids = reference_tokens.reshape(len(reference_tokens), side, side, -1)
    forward, backward = np.full((2, len(reference_tokens), side, side), -1, np.float32)
    for rows, reference_rows in _SHIFTS:
        for columns, reference_columns in _SHIFTS:
            cosines = np.vecdot(grid[rows, columns], reference_grids[:, reference_rows, reference_columns])
            for best in forward[:, rows, columns], backward[:, reference_rows, reference_columns]:
                np.maximum(best, cosines, out=best)
    costs: FloatArray = (2 - forward - backward).mean(0)
    return costs


def smooth_grids(grids: FloatArray) -> FloatArray:
    """Apply a Gaussian filter to `grids` [..., side, side], with the weights renormalised at the borders."""
    positions = np.arange(grids.shape[-1])
    weights = np.exp(-np.square((positions[:, None] - positions) / _SIGMA) / 2)
    weights /= weights.sum(1, keepdims=True)
    result: FloatArray = weights @ grids @ weights.T
    return result
