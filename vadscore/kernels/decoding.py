"""Simulating a sampling decoder on stored answer distributions."""

from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError


def compute_decoder_weights(
    loglik: NDArray[np.float32], temperature: float = 1.0, top_k: int | None = None, top_p: float | None = None
) -> NDArray[np.float32]:
    """Return each answer's unnormalised sampling probability: [rows, answers].

    `temperature`, `top_k` and `top_p` apply in that order. An answer that ties with the last one kept is kept too.
    """
    weights = loglik - loglik.max(axis=1, keepdims=True)
    weights /= np.float32(temperature)
    np.exp(weights, out=weights)
    if top_k is not None or top_p is not None:
        _truncate_weights(weights, np.sort(weights, axis=1), top_k or weights.shape[1], 1.0 if top_p is None else top_p)
    return weights


def sample_mean_answers(weights: NDArray[np.float32], budgets: Sequence[int], seed: int) -> NDArray[np.float64]:
    """Return the mean answer index, scaled to 0 to 1, of each row's first `budgets` samples: [budgets, rows].

    Indices are summed as integers, so that two rows with the same mean tie exactly.
    """
    sample_counts = np.asarray(budgets, np.int64)
    if not sample_counts.size or (np.diff(sample_counts, prepend=0) <= 0).any():
        raise UsageError(f"budgets must ascend from 1 or more, got {list(budgets)}")
    index_sums = _draw_answers(np.ascontiguousarray(weights, np.float32), sample_counts, np.uint64(seed))
    return index_sums / (sample_counts[:, None] * (weights.shape[1] - 1))


@numba.njit(cache=True, nogil=True)
def _truncate_weights(
    weights: NDArray[np.float32], sorted_weights: NDArray[np.float32], top_k: int, top_p: float
) -> None:
    row_count, answer_count = weights.shape
    top_k_index = max(answer_count - top_k, 0)
    for row in range(row_count):
        total = 0.0
        for index in range(answer_count):
            if sorted_weights[row, index] >= sorted_weights[row, top_k_index]:
                total += sorted_weights[row, index]
        index = answer_count - 1
        kept_weight = np.float64(sorted_weights[row, index])
        while index > top_k_index and kept_weight < top_p * total:
            index -= 1
            kept_weight += sorted_weights[row, index]
        for answer in range(answer_count):
            if weights[row, answer] < sorted_weights[row, index]:
                weights[row, answer] = 0


@numba.njit(cache=True, nogil=True)
def _draw_answers(weights: NDArray[np.float32], budgets: NDArray[np.int64], state: np.uint64) -> NDArray[np.int64]:
    row_count, answer_count = weights.shape
    sample_count = budgets[-1]
    index_sums = np.empty((len(budgets), row_count), np.int64)
    uniform = np.empty(sample_count, np.int32)
    answer_indices = np.empty(sample_count, np.int32)
    for row in range(row_count):
        for sample in range(sample_count):
            state += np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            uniform[sample] = bits >> np.uint64(33)
            answer_indices[sample] = 0
        total = cumulative = 0.0
        for answer in range(answer_count):
            total += weights[row, answer]
        # A sample's index is the number of cumulative bounds that it reaches. Counting vectorises; a search would not.
        scale = 2.0**31 / total
        for answer in range(answer_count - 1):
            cumulative += weights[row, answer]
            if cumulative == total:
                break
            bound = np.int32(min(cumulative * scale, 2.0**31 - 1))
            for sample in range(sample_count):
                answer_indices[sample] += uniform[sample] >= bound
        first_sample = index_sum = 0
        for budget_index in range(len(budgets)):
            for sample in range(first_sample, budgets[budget_index]):
                index_sum += answer_indices[sample]
            first_sample = budgets[budget_index]
            index_sums[budget_index, row] = index_sum
    return index_sums
