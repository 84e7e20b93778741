"""Sweeps over every threshold of a ranking, in many resamples at once."""

import numba
import numpy as np
from numpy.typing import NDArray

from vadscore.errors import UsageError
from vadscore.kernels.ranking import Ranking

LANES = 128
"""Resamples processed together: few enough for a benchmark's draw counts to stay in cache."""


def sweep_binary_thresholds(ranking: Ranking, counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the best AUROC and the best AP of the scores binarised at any threshold: [2, resamples].

    `counts` is [groups, resamples]: how often each group is drawn; a column of ones gives the observed value. Each
    metric and resample has its own best threshold. NaN where a resample has one class only.
    """
    if counts.ndim != 2 or len(counts) < ranking.group_count:
        raise UsageError(f"counts must have a row for each of {ranking.group_count} groups, got shape {counts.shape}")
    class_weights = ranking.positives, ranking.negatives
    totals = np.stack(
        [
            np.einsum("g,gr->r", np.bincount(ranking.group_ids, weights, len(counts)), counts)
            for weights in class_weights
        ]
    )
    blocks = [
        _walk_thresholds(
            *class_weights,
            ranking.group_ids,
            ranking.tie_ends,
            np.ascontiguousarray(counts[:, start : start + LANES], np.float64),
            totals[:, start : start + LANES].copy(),
        )
        for start in range(0, counts.shape[1], LANES)
    ]
    return np.where(totals.all(axis=0), np.concatenate(blocks, axis=1), np.nan)


def sum_by_quantile(ranking: Ranking, quantile_count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each group's positive weight and total weight per score quantile, ascending: [quantiles, groups] each.

    Quantiles have equal weight. A tie that spans several is split in proportion, so no order is invented within it.
    """
    weights = ranking.positives + ranking.negatives
    cumulative_weights = np.cumsum(weights)[ranking.tie_ends - 1]
    quantile_positions = cumulative_weights * quantile_count / cumulative_weights[-1]
    sums = np.zeros((2, quantile_count, ranking.group_count))
    _distribute_ties(ranking.positives, weights, ranking.group_ids, ranking.tie_ends, quantile_positions, sums)
    return sums[0, ::-1], sums[1, ::-1]


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _walk_thresholds(
    positives: NDArray[np.float64],
    negatives: NDArray[np.float64],
    group_ids: NDArray[np.int32],
    tie_ends: NDArray[np.int64],
    counts: NDArray[np.float64],
    totals: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the best binary AUROC and AP: [2, lanes]."""
    lane_count = counts.shape[1]
    hits = np.zeros(lane_count)
    false_alarms = np.zeros(lane_count)
    prevalence = np.empty(lane_count)
    result = np.zeros((2, lane_count))
    auroc = result[0]
    ap = result[1]
    positive_totals = totals[0]
    negative_totals = totals[1]
    for lane in range(lane_count):
        prevalence[lane] = positive_totals[lane] / (positive_totals[lane] + negative_totals[lane])
        auroc[lane] = 0.5
        ap[lane] = prevalence[lane]
    row = 0
    for tie_end in tie_ends:
        has_positives = False
        while row < tie_end:
            draw_counts = counts[group_ids[row]]
            positive = positives[row]
            negative = negatives[row]
            if positive > 0:
                has_positives = True
                for lane in range(lane_count):
                    hits[lane] += positive * draw_counts[lane]
            if negative > 0:
                for lane in range(lane_count):
                    false_alarms[lane] += negative * draw_counts[lane]
            row += 1
        # A threshold that adds only negatives is no better than the previous one.
        if has_positives:
            for lane in range(lane_count):
                recall = hits[lane] / positive_totals[lane]
                fpr = false_alarms[lane] / negative_totals[lane]
                precision = hits[lane] / (hits[lane] + false_alarms[lane] + 1e-300)
                auroc[lane] = max(auroc[lane], (1 + recall - fpr) / 2)
                ap[lane] = max(ap[lane], recall * precision + (1 - recall) * prevalence[lane])
    return result


@numba.njit(cache=True, nogil=True)
def _distribute_ties(
    positives: NDArray[np.float64],
    weights: NDArray[np.float64],
    group_ids: NDArray[np.int32],
    tie_ends: NDArray[np.int64],
    quantile_positions: NDArray[np.float64],
    sums: NDArray[np.float64],
) -> None:
    """Add each tie's weights to `sums`. `quantile_positions` is each tie's end, in quantiles from the highest score."""
    first_row = 0
    start = 0.0
    for tie in range(len(tie_ends)):
        end = quantile_positions[tie]
        for quantile in range(int(start), min(int(end) + 1, sums.shape[1])):
            overlap = min(end, quantile + 1.0) - max(start, float(quantile))
            if overlap > 0:
                for row in range(first_row, tie_ends[tie]):
                    sums[0, quantile, group_ids[row]] += positives[row] * overlap / (end - start)
                    sums[1, quantile, group_ids[row]] += weights[row] * overlap / (end - start)
        first_row = tie_ends[tie]
        start = end
