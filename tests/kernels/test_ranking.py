import doctest
import math
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as sk

from tests.kernels.strategies import SCORES, expand_to_frames, generate_weighted_rows
from vadscore import VadscoreError, kernels
from vadscore.kernels import ranking, samples, smoothing


@given(generate_weighted_rows(), st.sampled_from([0, 0.01, 0.25, 0.5, 1]))
def test_metrics_random_rows_equals_scikit_learn(rows, far):
    positives, negatives, score, _ = rows
    y, frame_score = expand_to_frames(positives, negatives, score)
    precision, recall, _ = sk.precision_recall_curve(y, frame_score)
    fpr, tpr, _ = sk.roc_curve(y, frame_score, drop_intermediate=False)
    _, sizes = np.unique(score[positives + negatives > 0], return_counts=True)

    result = kernels.rank_counts(positives, negatives, score)
    actual = result.metrics(far)
    curve = result.curve()

    assert actual.auroc == approx(sk.roc_auc_score(y, frame_score), abs=1e-12)
    assert actual.ap == approx(sk.average_precision_score(y, frame_score), abs=1e-12)
    assert actual.ap_trapezoid == approx(sk.auc(recall, precision), abs=1e-12)
    assert actual.max_precision == precision[:-1].max()
    assert actual.tpr_at_far == tpr[fpr <= far].max()
    assert (actual.distinct, actual.modal_share) == (len(sizes), sizes.max() / sizes.sum())
    assert (curve.fpr.tolist(), curve.tpr.tolist()) == (fpr[1:].tolist(), tpr[1:].tolist())
    assert curve.precision.tolist() == precision[-2::-1].tolist()


def compute_ordered_ap(labels):
    labels = np.asarray(labels)
    return (labels * labels.cumsum() / np.arange(1, len(labels) + 1)).sum() / labels.sum()


@given(generate_weighted_rows(max_rows=4, max_frames=2, scores=st.integers(0, 2)))
def test_metrics_tie_bounds_equal_enumeration_of_orders(rows):
    y, score = expand_to_frames(*rows[:3])
    ties = [y[score == value] for value in np.unique(score)[::-1]]
    orders = [
        [np.isin(range(len(tie)), indices) for indices in combinations(range(len(tie)), tie.sum())] for tie in ties
    ]
    all_aps = [compute_ordered_ap(np.concatenate(order)) for order in product(*orders)]

    actual = kernels.rank_counts(*rows[:3]).metrics()

    assert (actual.ap_worst, actual.ap_expected, actual.ap_best) == approx(
        (min(all_aps), np.mean(all_aps), max(all_aps))
    )


@pytest.mark.parametrize("size", [30, 300, 300_000])
def test_metrics_large_ties_equal_term_by_term_sums(size):
    positives, negatives = np.random.default_rng(size).integers(1, size, (2, 4))
    expected = hits = above = 0
    for p, m in zip(positives, positives + negatives, strict=True):
        position = np.arange(1, m + 1)
        expected += (p / m * (hits + 1 + (position - 1) * (p - 1) / (m - 1)) / (above + position)).sum()
        hits = hits + p
        above = above + m
    best = np.repeat([1, 0] * 4, np.stack([positives, negatives], 1).ravel())
    worst = np.repeat([0, 1] * 4, np.stack([negatives, positives], 1).ravel())

    actual = kernels.rank_counts(positives, negatives, [4, 3, 2, 1]).metrics()

    assert (actual.ap_worst, actual.ap_best) == approx((compute_ordered_ap(worst), compute_ordered_ap(best)), abs=1e-13)
    assert actual.ap_expected == approx(expected / hits, abs=1e-13)


def test_metrics_fractional_weights_equal_scikit_learn_without_tie_bounds():
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], 500)
    score = rng.integers(0, 30, 500)
    weight = rng.random(500)
    actual = kernels.metrics(y, score, sample_weight=weight)
    assert kernels.auroc(y, score, sample_weight=weight) == approx(sk.roc_auc_score(y, score, sample_weight=weight))
    assert kernels.average_precision(y, score, sample_weight=weight) == approx(
        sk.average_precision_score(y, score, sample_weight=weight)
    )
    assert all(map(math.isnan, (actual.ap_worst, actual.ap_best, actual.ap_expected)))


@given(st.lists(SCORES, min_size=1, max_size=200))
def test_argsort_descending_equals_numpy_stable_sort(score):
    assert ranking.argsort_descending(np.array(score)).tolist() == np.argsort(-np.array(score), kind="stable").tolist()


def test_rank_tiebreak_orders_only_within_ties():
    y = np.arange(300) % 3 == 0
    (first, second) = np.random.default_rng(0).integers(0, 5, (2, 300))
    assert kernels.rank(y, first, tiebreak=second).metrics() == kernels.metrics(y, 10 * first + second)


def test_within_group_mask_equals_ranking_those_groups():
    y = np.arange(300) % 3 == 0
    (score, group) = np.random.default_rng(0).integers(0, 6, (2, 300))
    within = kernels.rank(y, score, groups=group).within(np.arange(6) < 2)
    assert within.metrics() == kernels.metrics(y[group < 2], score[group < 2])


def test_auroc_read_only_strided_arrays_are_accepted():
    table = np.array([[0, 0.1], [1, 0.5], [0, 0.5], [1, 0.9]])
    table.flags.writeable = False
    assert kernels.auroc(table[:, 0], table[:, 1]) == 0.875


@pytest.mark.parametrize(
    ("y", "score", "keywords", "message"),
    [
        ([0, 1], [0.5, np.nan], {}, "y_score contains nan at index 1"),
        ([0, 1], [np.inf, 0], {}, "y_score contains inf at index 0"),
        ([1, 1], [0, 1], {}, "no sample is negative"),
        ([0, 1], [0, 1], {"sample_weight": [1, 0]}, "no sample is positive"),
        ([0, 1], [0, 1], {"sample_weight": [0, 0]}, "no sample is positive"),
        ([0, 1], [0, 1], {"sample_weight": [1, -1]}, "weights must not be negative"),
        ([0, 1, 1], [0, 1], {}, "y_true must be a flat array of 2"),
        ([], [], {}, "one or more"),
        ([0, 1], [[0, 1], [1, 0]], {}, r"shape \(2, 2\)"),
        ([0.2, 0.9], [0, 1], {}, "y_true must contain 0 and 1"),
        (["no", "yes"], [0, 1], {}, "y_true must be numbers"),
        ([0, 1], [0, 1], {"groups": [1]}, "groups must be a flat array of 2"),
        ([0, 1], [0, 1], {"groups": ["a", None]}, "groups must be"),
        ([0, 1], [0, 1], {"groups": [1, np.nan]}, "groups must be"),
    ],
)
def test_rank_invalid_argument_names_cause(y, score, keywords, message):
    with pytest.raises(VadscoreError, match=message):
        kernels.rank(y, score, **keywords)


def test_auroc_too_many_rows_raises_before_copying():
    with pytest.raises(VadscoreError, match="limit is 50,000,000"):
        kernels.auroc(*[np.broadcast_to(np.float32(1), 10**11)] * 2)


@pytest.mark.parametrize("module", [ranking, samples, smoothing])
def test_docstring_examples_pass(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
