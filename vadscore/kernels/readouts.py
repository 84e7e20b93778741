"""Scores from answer log-likelihoods [..., answers], in float64: float32 saturates at 1, which makes ties."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import require_choice

READOUTS = ("prob", "gen")
_CHUNK_ROWS = 4096


def _reduce_answers(operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    """Equal to `operation.reduce` over the last axis, bit for bit, and several times as fast for many short rows."""
    # NumPy adds eight or more values in another order.
    if values.ndim != 2 or len(values) < 1024 or not 2 <= values.shape[1] <= (7 if operation is np.add else 16):
        return np.asarray(operation.reduce(values, axis=-1))
    result = np.empty(len(values), values.dtype)
    for start in range(0, len(values), _CHUNK_ROWS):
        chunk = values[start : start + _CHUNK_ROWS]
        partial = operation(chunk[:, 0], chunk[:, 1], out=result[start : start + _CHUNK_ROWS])
        for column in chunk.T[2:]:
            operation(partial, column, out=partial)
    return result


def softmax(loglik: ArrayLike) -> NDArray[np.float64]:
    """Return the likelihoods, normalised over the answers."""
    values = np.array(loglik, dtype=np.float64)
    values -= _reduce_answers(np.maximum, values)[..., None]
    np.exp(values, out=values)
    values /= _reduce_answers(np.add, values)[..., None]
    return values


def compute_mass(loglik: ArrayLike) -> NDArray[np.float64]:
    """Return the total probability of the admissible answers."""
    return np.asarray(np.exp(loglik, dtype=np.float64).sum(axis=-1))


def compute_readout(loglik: ArrayLike, values: Sequence[float], readout: str = "prob") -> NDArray[np.float64]:
    """Return the expectation of `values` for `prob`, or the likeliest answer's value (the first on a tie) for `gen`."""
    require_choice("readout", readout, READOUTS)
    if readout == "gen":
        return np.asarray(np.take(values, np.argmax(loglik, axis=-1)))
    # Not a matrix product: BLAS rounding depends on the row index, and would break ties between equal rows.
    weighted = softmax(loglik)
    weighted *= values
    return _reduce_answers(np.add, weighted)


def log_softmax(logits: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.asarray(logits - logsumexp(logits)[..., None], np.float32)


def logsumexp(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """Reduce the last axis, several times as fast as `np.logaddexp.reduce`."""
    maximum = _reduce_answers(np.maximum, logits)
    return np.asarray(maximum + np.log(_reduce_answers(np.add, np.exp(logits - maximum[..., None]))))


def interpolate_loglik(before: ArrayLike, after: ArrayLike, fraction: ArrayLike) -> NDArray[np.float32]:
    """Return the mixture of two distributions whose `prob` readout lies `fraction` of the way from `before`."""
    ends = np.array([before, after], np.float64)
    fraction = np.asarray(fraction)[..., None]
    weights = np.array([1 - fraction, fraction])
    masses = np.logaddexp.reduce(ends, axis=-1, keepdims=True)
    return np.asarray(np.logaddexp(*(ends - masses + np.log(weights))) + np.sum(weights * masses, axis=0), np.float32)
