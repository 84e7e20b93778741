"""The metrics on plain labels and scores, in scikit-learn's argument order."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import UsageError
from vadscore.kernels.ranking import Metrics, Ranking, compute_sample_curve, rank_counts
from vadscore.kernels.resampling import Draws, Resamples
from vadscore.kernels.validation import to_finite_array


def rank(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    tiebreak: ArrayLike | None = None,
) -> Ranking:
    """Sort samples once. All arguments are [samples].

    Args:
        y_true: 1 or True for a positive; 0, -1 or False for a negative.
        y_score: Higher means more likely positive.
        sample_weight: Non-negative weights. By default, 1.
        groups: Each sample's group for the bootstrap. By default, one per sample.
        tiebreak: A second score, which orders the samples that `y_score` ties.

    Returns:
        The sorted samples, for any number of metrics, curves and resamples.

    Raises:
        UsageError: An argument has the wrong shape or an invalid value, or one class is absent.
    """
    is_positive = _to_positive_mask(y_true, len(to_finite_array("y_score", y_score)))
    weight = 1.0 if sample_weight is None else to_finite_array("sample_weight", sample_weight, len(is_positive))
    return rank_counts(is_positive * weight, ~is_positive * weight, y_score, groups=groups, tiebreak=tiebreak)


def metrics(
    y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None, far: float = 0.01
) -> Metrics:
    """Compute every metric from one sort.

    Args:
        y_true: As in `rank`.
        y_score: As in `rank`.
        sample_weight: As in `rank`.
        far: The highest false-positive rate that `tpr_at_far` allows.

    Returns:
        AUROC, AP, the bounds of AP over tie orders, and the operating points.

    Raises:
        UsageError: As in `rank`.

    >>> metrics([0, 1, 0, 1], [0.1, 0.5, 0.5, 0.9]).ap_best
    1.0
    """
    if sample_weight is not None:
        return rank(y_true, y_score, sample_weight=sample_weight).metrics(far)
    score = to_finite_array("y_score", y_score)
    return compute_sample_curve(_to_positive_mask(y_true, len(score)), score).metrics(far)


def auroc(y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Compute the area under the ROC curve.

    Args:
        y_true: As in `rank`.
        y_score: As in `rank`.
        sample_weight: As in `rank`.

    Returns:
        The same as scikit-learn's `roc_auc_score`.

    Raises:
        UsageError: As in `rank`.

    >>> auroc([0, 1, 0, 1], [0.1, 0.5, 0.5, 0.9])
    0.875
    """
    return metrics(y_true, y_score, sample_weight=sample_weight).auroc


def average_precision(y_true: ArrayLike, y_score: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """Compute AP with one threshold per tie.

    Args:
        y_true: As in `rank`.
        y_score: As in `rank`.
        sample_weight: As in `rank`.

    Returns:
        The same as scikit-learn's `average_precision_score`.

    Raises:
        UsageError: As in `rank`.

    >>> average_precision([0, 1, 0, 1], [0.5, 0.5, 0.5, 0.9])
    0.75
    """
    return metrics(y_true, y_score, sample_weight=sample_weight).ap


def bootstrap(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    resamples: int = 1000,
    seed: int = 0,
    threads: int | None = None,
) -> Resamples:
    """Compute AUROC and AP in resamples of whole groups.

    Args:
        y_true: As in `rank`.
        y_score: As in `rank`.
        sample_weight: As in `rank`.
        groups: Each sample's group. By default, single samples are drawn.
        resamples: The number of resamples.
        seed: Calls with the same `groups`, `resamples` and `seed` share their draws, so their difference is paired.
        threads: By default, one per core.

    Returns:
        Both metrics in each resample.

    Raises:
        UsageError: As in `rank`, or `resamples` or `seed` is out of range.

    >>> bootstrap([0, 1, 0, 1], [0.1, 0.8, 0.5, 0.9], groups=["a", "a", "b", "b"]).intervals()["auroc"]
    (1.0, 1.0)
    """
    ranking = rank(y_true, y_score, sample_weight=sample_weight, groups=groups)
    return ranking.resample(Draws(ranking.group_count, resamples, seed), threads=threads)


def _to_positive_mask(y_true: ArrayLike, sample_count: int) -> NDArray[np.bool_]:
    labels = to_finite_array("y_true", y_true, sample_count)
    is_positive: NDArray[np.bool_] = labels == 1
    if not ((is_positive | (labels == 0)).all() or (is_positive | (labels == -1)).all()):
        raise UsageError(f"y_true must contain 0 and 1, or -1 and 1, got {np.unique(labels)[:5].tolist()}")
    return is_positive
