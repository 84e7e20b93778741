"""Rows sorted once and grouped into ties. Every metric, curve and resample is computed from that."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import UsageError
from vadscore.kernels import _core
from vadscore.kernels.resampling import Draws, Resamples
from vadscore.kernels.threads import map_in_threads
from vadscore.kernels.validation import check_far, encode_groups, to_finite_array

_MIN_PARALLEL_ROWS = 100_000


@dataclass(frozen=True)
class Metrics:
    """The metrics of one ranking, as fractions."""

    auroc: float
    """Ties get half credit."""
    ap: float
    """One threshold per tie, not interpolated."""
    ap_trapezoid: float
    """The trapezoid rule over the precision-recall curve, which ties inflate."""
    max_precision: float
    """The highest precision of any threshold."""
    ap_worst: float
    """With each tie's positives last. This and the next two order whole samples, so fractional weights give NaN."""
    ap_best: float
    """With each tie's positives first."""
    ap_expected: float
    """With each tie in random order."""
    tpr_at_far: float
    """The highest true-positive rate among thresholds whose false-positive rate is at most `far`."""
    distinct: int
    """The number of distinct scores."""
    modal_share: float
    """The share of rows, ignoring their weights, that have the most frequent score."""
    eer: float
    """The equal error rate: the miss rate where it equals the false-alarm rate, interpolated across ties."""


@dataclass(frozen=True, eq=False)
class Curve:
    """The outcome of using each distinct score as the threshold, from the highest down."""

    thresholds: NDArray[np.float64]  # [ties]
    hits: NDArray[np.float64]  # [ties] weight of the positives at or above the threshold
    false_alarms: NDArray[np.float64]  # [ties] weight of the negatives at or above the threshold
    rows: NDArray[np.int64]  # [ties] row count of each tie

    @property
    def tpr(self) -> NDArray[np.float64]:
        """The true-positive rate, or recall."""
        return self.hits / self.hits[-1]

    @property
    def fpr(self) -> NDArray[np.float64]:
        """The false-positive rate."""
        return self.false_alarms / self.false_alarms[-1]

    @property
    def precision(self) -> NDArray[np.float64]:
        """The share of positives among the samples at or above the threshold."""
        return self.hits / (self.hits + self.false_alarms)

    def metrics(self, far: float = 0.01) -> Metrics:
        """Return every metric. `far` is the highest false-positive rate that `tpr_at_far` allows."""
        check_far(far)
        modal_share = int(self.rows.max()) / int(self.rows.sum())
        return Metrics(
            *_core.measure(self.hits, self.false_alarms, far), len(self.rows), modal_share, self._compute_eer()
        )

    def _compute_eer(self) -> float:
        def get_rates(tie: int) -> tuple[float, float]:
            if tie < 0:
                return 0, 0
            return self.hits[tie] / self.hits[-1], self.false_alarms[tie] / self.false_alarms[-1]

        crossing_tie = bisect_left(range(len(self.hits)), 1, key=lambda tie: np.add(*get_rates(tie)))
        tpr, fpr = get_rates(crossing_tie - 1)
        next_tpr, next_fpr = get_rates(crossing_tie)
        return float(fpr + (next_fpr - fpr) * (1 - tpr - fpr) / (next_tpr + next_fpr - (tpr + fpr)))


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows by descending score. Created by `rank` or `rank_counts`."""

    score: NDArray[np.float64]  # [rows]
    positives: NDArray[np.float64]  # [rows]
    negatives: NDArray[np.float64]  # [rows]
    group_ids: NDArray[np.int32]  # [rows]
    group_count: int
    tiebreak: NDArray[np.float64] | None = None  # [rows]

    def __post_init__(self) -> None:
        _require_both_classes(self.positives.any(), self.negatives.any())

    @cached_property
    def tie_ends(self) -> NDArray[np.int64]:
        """The index after each tie's last row: [ties]."""
        return find_tie_ends(self.score, self.tiebreak)

    def curve(self) -> Curve:
        """Return the points of the ROC and precision-recall curves, one per tie."""
        hits, false_alarms = _core.accumulate(self.positives, self.negatives, self.tie_ends)
        return Curve(self.score[self.tie_ends - 1], hits, false_alarms, np.diff(self.tie_ends, prepend=0))

    def metrics(self, far: float = 0.01) -> Metrics:
        """Return every metric. `far` is the highest false-positive rate that `tpr_at_far` allows."""
        return self.curve().metrics(far)

    def auroc_by_group(self) -> NDArray[np.float64]:
        """Return the AUROC within each group: [groups]. NaN where a group has one class only."""
        pair_counts = np.bincount(self.group_ids, self.positives, self.group_count)
        pair_counts *= np.bincount(self.group_ids, self.negatives, self.group_count)
        misordered_counts = _core.misordered_pairs(
            self.positives, self.negatives, self.group_ids, self.tie_ends, self.group_count
        )
        return 1 - misordered_counts / np.where(pair_counts > 0, pair_counts, np.nan)

    def resample(self, draws: Draws, *, threads: int | None = None) -> Resamples:
        """Return AUROC and AP in each resample of `draws`, computed on `threads` threads or on all cores."""
        auroc, ap = self._run_walk(_core.Walk.run, draws, threads)
        return Resamples(auroc, ap, draws)

    def resample_points(self, draws: Draws, far: float = 0.01, *, threads: int | None = None) -> NDArray[np.float64]:
        """Return `eer` and `tpr_at_far` in each resample: [2, resamples]. NaN where a resample has one class only."""
        check_far(far)
        return self._run_walk(lambda walk, draw_counts: walk.operating_points(draw_counts, far), draws, threads)

    def within(self, group_mask: ArrayLike) -> "Ranking":
        """Return the rows of the groups selected by `group_mask`, without sorting again. Group IDs are unchanged."""
        mask = np.asarray(group_mask, bool)
        if mask.ndim != 1 or len(mask) < self.group_count:
            raise UsageError(f"group_mask must have a boolean for each of {self.group_count} groups, got {mask.shape}")
        rows = np.flatnonzero(mask.take(self.group_ids))
        tiebreak = None if self.tiebreak is None else self.tiebreak[rows]
        return Ranking(
            self.score[rows],
            self.positives[rows],
            self.negatives[rows],
            self.group_ids[rows],
            self.group_count,
            tiebreak,
        )

    def _run_walk(
        self, run: Callable[[_core.Walk, NDArray[np.float64]], NDArray[np.float64]], draws: Draws, threads: int | None
    ) -> NDArray[np.float64]:
        draws.require_groups(self.group_count)
        walk = _core.Walk(self.positives, self.negatives, self.group_ids, self.tie_ends, self.group_count)
        return draws.map_blocks(partial(run, walk), threads)


def rank_counts(
    positives: ArrayLike,
    negatives: ArrayLike,
    y_score: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    tiebreak: ArrayLike | None = None,
) -> Ranking:
    """Rank rows that each represent several samples, such as a unit's frames. All arguments are [rows].

    Args:
        positives: Each row's weight of positive samples.
        negatives: Each row's weight of negative samples. A row with no weight is dropped.
        y_score: Higher means more likely positive.
        groups: Each row's group for the bootstrap; groups are numbered in sorted order. By default, one per row.
        tiebreak: A second score, which orders the rows that `y_score` ties.

    Returns:
        The sorted rows, for any number of metrics, curves and resamples.

    Raises:
        UsageError: An argument has the wrong shape or an invalid value, or one class is absent.

    >>> rank_counts([16, 4, 0], [0, 12, 16], [0.9, 0.5, 0.5]).metrics().auroc
    0.9
    """
    score = to_finite_array("y_score", y_score)
    positive_weights = to_finite_array("positives", positives, len(score))
    negative_weights = to_finite_array("negatives", negatives, len(score))
    if (min_weight := min(positive_weights.min(), negative_weights.min())) < 0:
        raise UsageError(f"weights must not be negative, got {min_weight:g}")
    group_ids, group_count = encode_groups(groups, len(score))
    second_score = None if tiebreak is None else to_finite_array("tiebreak", tiebreak, len(score))

    if second_score is None:
        order = argsort_descending(score)
    else:
        order = argsort_descending(second_score)
        order = order[argsort_descending(score[order])]
    has_weight = np.logical_or(positive_weights, negative_weights)
    if not has_weight.all():
        order = order[has_weight[order]]
    second_score = None if second_score is None else second_score[order]
    return Ranking(
        score[order], positive_weights[order], negative_weights[order], group_ids[order], group_count, second_score
    )


def compute_sample_curve(is_positive: NDArray[np.bool_], score: NDArray[np.float64]) -> Curve:
    """Return the curve of unweighted samples with finite scores.

    Each class's scores are sorted by value, which is several times faster than the argsort of a `Ranking`.
    """
    _require_both_classes(is_positive.any(), not is_positive.all())
    changes = (score[1:] != score[:-1]) | (is_positive[1:] != is_positive[:-1])
    if 4 * np.count_nonzero(changes) < len(score):  # A unit's score, repeated for each of its frames, is ranked once.
        run_starts = np.append(0, np.flatnonzero(changes) + 1)
        run_lengths = np.diff(run_starts, append=len(score))
        run_is_positive = is_positive[run_starts]
        curve = rank_counts(run_lengths * run_is_positive, run_lengths * ~run_is_positive, score[run_starts]).curve()
        return replace(curve, rows=np.diff(curve.hits + curve.false_alarms, prepend=0).astype(np.int64))
    class_scores = [score[is_positive], score[~is_positive]]
    map_in_threads(np.ndarray.sort, class_scores, None if len(score) > _MIN_PARALLEL_ROWS else 1)
    return Curve(*_core.merge_sorted(*class_scores))


def argsort_descending(score: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the stable order from the highest score to the lowest.

    NumPy sorts integers with SIMD several times faster than it computes a stable argsort. So each row's index replaces
    the low bits of its key, and a merge sort, which is fast on nearly sorted input, orders what those bits decided.
    """
    index_bits = len(score).bit_length()
    keys = _core.sort_keys(score, index_bits)
    keys.sort()
    keys &= np.uint64((1 << index_bits) - 1)
    order = keys.view(np.int64)
    sorted_score = score[order]
    if (sorted_score[:-1] < sorted_score[1:]).any():
        order = order[np.argsort(-sorted_score, kind="stable")]
    return order


def find_tie_ends(sorted_score: NDArray[np.float64], tiebreak: NDArray[np.float64] | None = None) -> NDArray[np.int64]:
    """Return the index after each run of equal `sorted_score` and `tiebreak`."""
    is_last = np.ones(len(sorted_score), bool)
    np.not_equal(sorted_score[:-1], sorted_score[1:], out=is_last[:-1])
    if tiebreak is not None:
        is_last[:-1] |= tiebreak[:-1] != tiebreak[1:]
    return np.flatnonzero(is_last) + 1


def _require_both_classes(has_positives: object, has_negatives: object) -> None:
    for class_name, is_present in ("positive", has_positives), ("negative", has_negatives):
        if not is_present:
            raise UsageError(f"no sample is {class_name}; ranking metrics need both classes")
