import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from vadscore import kernels
from vadscore.errors import VadscoreError
from vadscore.kernels.decoding import compute_decoder_weights, sample_mean_answers
from vadscore.kernels.sweeps import LANES, sum_by_quantile, sweep_binary_thresholds


def generate_samples(rows, levels, resamples):
    rng = np.random.default_rng(rows)
    group = rng.integers(0, 5, rows)
    y = (rng.random(rows) < 0.4) & (group < 3)
    score = np.round((y + 2 * rng.random(rows)) * levels / 3)
    counts = np.hstack([np.ones((5, 1)), kernels.Draws(5, resamples).counts().T])
    counts[:, 1] = [0, 0, 0, 2, 3]  # no positives
    return y, score, group, counts


def test_sweep_binary_thresholds_equals_best_of_all_thresholds():
    y, score, group, counts = generate_samples(60, 7, LANES + 2)
    actual = sweep_binary_thresholds(kernels.rank(y, score, groups=group), counts)
    assert np.isnan(actual[:, 1]).all()
    for column in (0, 2, LANES - 1, LANES + 2):
        for metric, value in zip((roc_auc_score, average_precision_score), actual[:, column], strict=True):
            values_by_threshold = [
                metric(y, score >= threshold, sample_weight=counts[group, column]) for threshold in set(score)
            ]
            assert value == pytest.approx(max(values_by_threshold), abs=1e-12)


def test_sweep_binary_thresholds_inverted_score_gives_chance():
    ranking = kernels.rank([1, 0, 0, 0], [0, 1, 2, 3])
    assert sweep_binary_thresholds(ranking, np.ones((4, 1)))[:, 0].tolist() == [0.5, 0.25]


def test_sweep_binary_thresholds_too_few_groups_raises():
    with pytest.raises(VadscoreError, match="each of 2 groups"):
        sweep_binary_thresholds(kernels.rank([0, 1], [0, 1]), np.ones((1, 1)))


def test_sum_by_quantile_splits_tie_between_quantiles():
    # From the top: 2 positives; a tie of 2 positives and 2 negatives across the middle; 2 negatives.
    ranking = kernels.rank_counts([2, 2, 0, 0], [0, 0, 2, 2], [3, 2, 2, 1], groups=[0, 1, 0, 1])
    positives, samples = sum_by_quantile(ranking, 2)
    assert positives.tolist() == [[0, 1], [2, 1]]
    assert samples.tolist() == [[1, 3], [3, 1]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"top_k": 1}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3]),
        ({"top_k": 9}, [1, 4, 2, 3]),
        ({"top_p": 0.3}, [0, 1, 0, 0]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
    ],
)
def test_compute_decoder_weights_worked_examples_match(settings, expected):
    (weights,) = compute_decoder_weights(np.log(np.float32([[0.1, 0.4, 0.2, 0.3]])) - 30, **settings)
    assert weights / weights.sum() == pytest.approx(np.divide(expected, sum(expected)), rel=1e-4)


def test_sample_mean_answers_follows_probabilities_independently():
    probabilities = np.float32([0, 0.2, 0.5, 0, 0.3, 0])
    rows = 20_000
    single_samples, means = sample_mean_answers(np.tile(7 * probabilities, (rows, 1)), [1, 64], seed=3)
    counts = np.bincount(np.round(single_samples * 5).astype(int), minlength=6)
    assert counts[probabilities == 0].sum() == 0
    assert counts / rows == pytest.approx(probabilities, abs=0.012)
    values = np.linspace(0, 1, 6)
    assert means.mean() == pytest.approx(probabilities @ values, abs=0.001)
    assert means.var() == pytest.approx((probabilities @ values**2 - (probabilities @ values) ** 2) / 64, rel=0.05)
    assert len(set(means)) == len(set(np.round(means * 320))), "equal means must tie exactly"


def test_sample_mean_answers_depends_on_seed():
    weights = np.ones((50, 3), np.float32)
    first, repeated, other = (sample_mean_answers(weights, [4], seed) for seed in (2**64 - 1, 2**64 - 1, 0))
    assert (first == repeated).all() and (first != other).any()


@pytest.mark.parametrize("budgets", [[], [0], [4, 2]])
def test_sample_mean_answers_unordered_budgets_raises(budgets):
    with pytest.raises(VadscoreError, match="must ascend"):
        sample_mean_answers(np.ones((1, 2), np.float32), budgets, 0)
