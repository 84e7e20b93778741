"""Distances to the nearest normal images, and the threshold from held-out scores."""

import math

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError

NEIGHBOUR_COUNT = 5
_BLOCK_SIZE = 256

FloatArray = NDArray[np.floating]


def find_nearest(
    points: FloatArray, references: FloatArray, excluded_rows: NDArray[np.intp] | None = None
) -> tuple[FloatArray, NDArray[np.intp]]:
    """Return the Euclidean distances and indices of each point's nearest `references`: [points, k], nearest first.

    `excluded_rows` [points] gives one reference per point that is skipped.
    """
    references = references.astype(np.float64)
    neighbour_count = min(NEIGHBOUR_COUNT, len(references) - (excluded_rows is not None))
    squared_norms = np.square(references).sum(1)
    distances = np.empty((len(points), neighbour_count))
    rows = np.empty((len(points), neighbour_count), np.intp)
    for start in range(0, len(points), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        partial_distances = squared_norms - 2 * points[block] @ references.T  # [block, normal]
        if excluded_rows is not None:
            partial_distances[np.arange(len(partial_distances)), excluded_rows[block]] = np.inf
        rows[block] = np.argpartition(partial_distances, neighbour_count - 1)[:, :neighbour_count]
        # Recomputed by subtraction, so that equal points have a distance of exactly 0.
        for rank in range(neighbour_count):
            distances[block, rank] = np.linalg.norm(points[block] - references[rows[block, rank]], axis=1)
    order = np.argsort(distances, kind="stable")
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def compute_min_held_out_count(false_alarms: float) -> int:
    """Return the number of held-out scores that a threshold for the rate `false_alarms` needs."""
    if not 1e-6 <= false_alarms <= 0.5:
        raise UsageError(f"false_alarms must be between 0.000001 and 0.5, got {false_alarms}")
    return math.ceil(1 / false_alarms - 1e-9) - 1


def compute_threshold(held_out_scores: FloatArray, false_alarms: float) -> tuple[float, float]:
    """Return the lowest threshold with a false-alarm rate of at most `false_alarms`, and its actual rate.

    A new normal image's rank among n held-out scores is uniform, so it exceeds the k-th highest with probability
    k / (n + 1). With too few scores the threshold is their maximum, and the rate is higher than requested.
    """
    rank = max(1, math.floor(false_alarms * (len(held_out_scores) + 1) + 1e-9))
    return float(np.sort(held_out_scores)[-rank]), rank / (len(held_out_scores) + 1)
