"""Gaussian smoothing of many series at many σ, bit-identical to SciPy's `gaussian_filter1d`.

The last bit matters: it determines which smoothed scores tie, and therefore the metrics.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import UsageError
from vadscore.kernels.threads import map_in_threads, resolve_thread_count
from vadscore.kernels.validation import to_finite_array

MAX_SIGMA = 1000


def smooth(
    scores: ArrayLike, sigma: ArrayLike, *, offsets: ArrayLike | None = None, threads: int | None = None
) -> NDArray[np.float64]:
    """Smooth each series separately, reflected at its ends, with a kernel truncated at 4σ.

    Args:
        scores: [rows]
        sigma: One σ or a list of them, in rows. 0 changes nothing.
        offsets: Series `i` is `scores[offsets[i]:offsets[i + 1]]`. By default there is one series.
        threads: By default, one per core.

    Returns:
        [rows] for one σ, and [sigmas, rows] for a list.

    Raises:
        UsageError: A score is not finite, a σ is not from 0 to 1,000, or `offsets` does not partition `scores`.

    >>> smooth([0, 1, 0, 5], 0.5, offsets=[0, 3, 4]).round(2).tolist()
    [0.11, 0.79, 0.11, 5.0]
    """
    series = to_finite_array("scores", scores)
    sigmas = to_finite_array("sigma", np.atleast_1d(sigma)).tolist()
    check_sigmas(sigmas)
    bounds = np.asarray([0, len(series)] if offsets is None else offsets, np.int64)
    if bounds.ndim != 1 or len(bounds) < 2 or bounds[0] or bounds[-1] != len(series) or (np.diff(bounds) < 0).any():
        raise UsageError(f"offsets must ascend from 0 to the number of scores, {len(series)}, got {bounds}")

    from vadscore.kernels._correlate import correlate  # Numba takes longer to import than a whole evaluation.

    output = np.empty((len(sigmas), len(series)))
    splits = np.unique(np.searchsorted(bounds, np.linspace(0, len(series), resolve_thread_count(threads) + 1)))
    partitions = [bounds[first : last + 1].copy() for first, last in pairwise(splits)]
    jobs = [
        (partition, _build_kernel(value), output_row)
        for value, output_row in zip(sigmas, output, strict=True)
        for partition in partitions
    ]
    map_in_threads(lambda job: correlate(series, *job), jobs, threads)
    return output if np.ndim(sigma) else output[0]


def check_sigmas(sigmas: Iterable[float]) -> None:
    """Raise if a σ is negative, NaN or above `MAX_SIGMA`."""
    for sigma in sigmas:
        if not 0 <= sigma <= MAX_SIGMA:
            raise UsageError(f"σ must be from 0 to {MAX_SIGMA}, got {sigma:g}")


def _build_kernel(sigma: float) -> NDArray[np.float64]:
    """Return the normalised kernel from its centre outwards: [radius + 1]."""
    radius = int(4 * sigma + 0.5)
    if not radius:
        return np.ones(1)
    weights = np.exp(-0.5 / (sigma * sigma) * np.arange(-radius, radius + 1) ** 2)
    return (weights / weights.sum())[radius:]
