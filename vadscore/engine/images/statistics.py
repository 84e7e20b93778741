"""The statistical components of the `parts` method: a Gaussian, spherical k-means and a coreset."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.images.neighbours import FloatArray
from vadscore.engine.images.tokens import normalise_vectors

RIDGE = 0.1
"""The fraction of the total variance that is added to the diagonal of the scatter matrix, which has low rank."""
_K_MEANS_ITERATIONS = 8


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Mahalanobis distances, scaled so that a direction without training variance has a weight of 1."""

    mean: FloatArray  # [width]
    axes: FloatArray  # [rank, width]: the principal axes, each scaled by its discount

    @classmethod
    def fit(cls, points: FloatArray) -> tuple[Self, FloatArray]:
        """Return the Gaussian of `points` [count, width], and each point's leave-one-out distance."""
        point_count = len(points)
        mean = points.mean(0, dtype=np.float64)
        centred = points - mean
        if point_count < centred.shape[1]:  # The smaller of the two products has the same eigenvalues.
            scatter, vectors = np.linalg.eigh(centred @ centred.T)
            scaled_axes = vectors.T @ centred
        else:
            scatter, vectors = np.linalg.eigh(centred.T @ centred)
            scaled_axes = vectors.T * np.sqrt(np.abs(scatter))[:, None]
        ridge = RIDGE * scatter.sum() / point_count + 1e-12
        axes = scaled_axes / np.sqrt(np.abs(scatter) + ridge)[:, None]
        squares = np.maximum(np.square(centred).sum(1) - np.square(centred @ axes.T).sum(1), 0)
        inflation = point_count / (point_count - 1)
        leave_one_out_distances = inflation * np.sqrt(
            squares / np.maximum(1 - inflation * squares / ridge, 1e-9)
        )  # Sherman-Morrison
        return cls(mean.astype(np.float32), axes.astype(np.float32, order="C")), leave_one_out_distances

    def compute_distance(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the distance of `point`, and the direction [width] in which that distance grows."""
        centred = point - self.mean
        direction = centred - (self.axes @ centred) @ self.axes
        return max(float(centred @ direction), 0.0) ** 0.5, direction


def fit_k_means(points: FloatArray, cluster_count: int) -> FloatArray:
    """Return centres [cluster_count, width] of unit-length `points` by cosine, from a seeded k-means++ start."""
    rng = np.random.default_rng(0)
    selected_indices = []
    distances = np.full(len(points), 2.0)
    for _ in range(cluster_count):
        weights = np.square(distances) + 1e-12
        selected_indices.append(rng.choice(len(points), p=weights / weights.sum()))
        distances = np.minimum(distances, 1 - points @ points[selected_indices[-1]])
    centres = points[selected_indices]
    for _ in range(_K_MEANS_ITERATIONS):
        memberships = np.eye(cluster_count, dtype=np.float32)[(points @ centres.T).argmax(1)]  # [points, count]
        centres = normalise_vectors(memberships.T @ points + 1e-3 * centres)  # A centre without members does not move.
    return centres


def select_coreset(points: FloatArray, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` sorted indices by farthest-point sampling, which keeps rare clusters."""
    if len(points) <= max_count:
        return np.arange(len(points))
    selected_indices = [0]
    distances = np.full(len(points), np.inf)
    while len(selected_indices) < max_count:
        distances = np.minimum(distances, np.square(points - points[selected_indices[-1]]).sum(1))
        distances[selected_indices[-1]] = -1
        selected_indices.append(int(distances.argmax()))
    return np.sort(selected_indices)
