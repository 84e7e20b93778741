"""Validation of the kernels' arguments. The compiled loops rely on it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import UsageError

MAX_ROWS = 50_000_000


def check_far(far: float) -> None:
    if not 0 <= far <= 1:
        raise UsageError(f"far, the false-alarm rate, must be from 0 to 1, got {far}")


def to_finite_array(name: str, values: ArrayLike, expected_length: int | None = None) -> NDArray[np.float64]:
    """Convert the argument `name` to a contiguous, finite, one-dimensional float64 array."""
    try:
        array = np.asarray(values)
        if array.size > MAX_ROWS:
            raise UsageError(f"{name} has {array.size:,} values; the limit is {MAX_ROWS:,}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be numbers: {error}") from None
    if array.ndim != 1 or not array.size or expected_length not in (None, len(array)):
        length = expected_length or "one or more"
        raise UsageError(f"{name} must be a flat array of {length} values, got shape {array.shape}")
    if not (is_finite := np.isfinite(array)).all():
        raise UsageError(f"{name} contains {array[is_finite.argmin()]} at index {is_finite.argmin()}")
    return np.ascontiguousarray(array)


def encode_groups(groups: ArrayLike | None, row_count: int) -> tuple[NDArray[np.int32], int]:
    """Return each row's group ID, in the sorted order of `groups`, and the group count. By default, one per row."""
    if groups is None:
        return np.arange(row_count, dtype=np.int32), row_count
    names = np.asarray(groups)
    if names.shape != (row_count,):
        raise UsageError(f"groups must be a flat array of {row_count} values, got shape {names.shape}")
    # A group's rows are usually consecutive, so only the first name of each run is sorted.
    run_starts = np.flatnonzero(np.concatenate([[True], names[1:] != names[:-1]]))
    try:
        unique_names, run_ids = np.unique(names[run_starts], return_inverse=True)
    except TypeError as error:
        raise UsageError(f"groups must be all numbers or all text: {error}") from None
    if (unique_names != unique_names).any():
        raise UsageError("groups must be set for every row, got NaN")
    return np.repeat(run_ids.astype(np.int32), np.diff(run_starts, append=row_count)), len(unique_names)
