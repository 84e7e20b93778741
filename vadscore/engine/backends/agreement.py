"""Comparing a backend with its reference on a few dissimilar units, at every index of a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.runtime import Runtime

Float32Array = NDArray[np.float32]

_ROUNDING_ERROR = 1e-3
"""The lower bound of a denominator, so that rounding between two near-identical units is not reported."""


@dataclass(frozen=True)
class Discrepancy:
    """One measure of how a backend differs from its reference."""

    error: float
    tolerance: float
    message: str

    @property
    def tolerance_ratio(self) -> float:
        """`error / tolerance`. Above 1, the backend is refused."""
        return float(np.nan_to_num(self.error / self.tolerance, nan=np.inf))


def generate_trial_batches(runtime: Runtime, unit_count: int, batch_size: int) -> Iterator[NDArray[np.intp]]:
    """Yield the unit indices of each trial batch. They are shuffled, so that a stale or misplaced output is wrong.

    A GPU gets full batches until it replays them, and then a batch of `batch_size - 1`, which is padded if it is large.
    """
    stages = [[unit_count]]
    if runtime.warm_up_passes:
        steady_sizes = [batch_size] * -(-unit_count // batch_size) + [max(batch_size - 1, 1)]
        stages = [[batch_size] * runtime.warm_up_passes, steady_sizes]
    generator = np.random.default_rng(0)
    for sizes in stages:
        order = np.concatenate([generator.permutation(unit_count) for _ in range(-(-sum(sizes) // unit_count))])
        yield from np.split(order, np.cumsum(sizes))[:-1]


def compare_features(
    actual: Float32Array, unit_indices: NDArray[np.intp], expected: Float32Array, tolerance: float, subject: str
) -> Discrepancy:
    """Compare `actual` [outputs, tokens, width] with `expected[unit_indices]` by relative distance.

    The median token is used, because rounding alone can move a tower's few high-norm tokens far.
    """
    reference = expected[unit_indices]
    errors = np.linalg.norm(actual - reference, axis=-1) / np.linalg.norm(reference, axis=-1)
    error = float(np.median(errors, axis=1).max())
    return Discrepancy(error, tolerance, f"A synthetic unit's {subject} off by {error:.2g} of the reference's norm")


def compare_differences(
    actual: Float32Array, unit_indices: NDArray[np.intp], expected: Float32Array, tolerance: float
) -> Discrepancy:
    """Compare the differences between units, on which a ranking depends. A constant offset does not count."""
    errors = actual - expected[unit_indices]
    error = _compute_rms(errors - errors.mean(0)) / max(_compute_rms(expected - expected.mean(0)), _ROUNDING_ERROR)
    return Discrepancy(
        error, tolerance, f"The differences between synthetic units are off by {error:.2g} of their size"
    )


def compare_identities(actual: Float32Array, unit_indices: NDArray[np.intp], expected: Float32Array) -> Discrepancy:
    """Check that each output is nearest to its own unit's reference. This holds in every precision."""
    distances = np.sqrt(np.square(actual[:, None] - expected).mean(-1))  # [outputs, units]
    matching_distances = distances[np.arange(len(unit_indices)), unit_indices]
    ratio = float((matching_distances / np.maximum(distances.min(1), _ROUNDING_ERROR)).max())
    message = f"A synthetic unit's output is {ratio:.1f} times as near to another unit's reference as to its own"
    return Discrepancy(ratio, 2, message)


def run_trial(
    runtime: Runtime, unit_count: int, batch_size: int, run_batch: Callable[[list[int]], Sequence[Float32Array]]
) -> tuple[NDArray[np.intp], list[Float32Array]]:
    """Return each output's unit index, and the arrays of `run_batch` concatenated over all trial batches."""
    batches = list(generate_trial_batches(runtime, unit_count, batch_size))
    results = [run_batch(batch.tolist()) for batch in batches]
    return np.concatenate(batches), [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _compute_rms(values: Float32Array) -> float:
    return float(np.sqrt(np.square(values).mean()))
