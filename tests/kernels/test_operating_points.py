"""The equal error rate, the recall at a false-alarm rate, and each group's AUROC, against scikit-learn."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import roc_auc_score

from tests.kernels.strategies import compute_reference_points, expand_to_frames, generate_weighted_rows
from vadscore import kernels
from vadscore.kernels.ranking import compute_sample_curve


@settings(max_examples=60)
@given(generate_weighted_rows(), st.sampled_from([0, 0.01, 0.3, 1]))
def test_resample_points_random_rows_equals_roc_curve(rows, far):
    positives, negatives, score, group = rows
    videos = [
        expand_to_frames(positives[group == video], negatives[group == video], score[group == video])
        for video in np.unique(group)
    ]
    ranking = kernels.rank_counts(positives, negatives, score, groups=group)
    draws = kernels.Draws(len(videos), 4)
    observed = ranking.metrics(far)
    actual = [(observed.eer, observed.tpr_at_far), *ranking.resample_points(draws, far).T]
    for counts, points in zip([1, *draws.counts()], actual, strict=True):
        y, frames = np.concatenate([videos[video] for video in np.repeat(range(len(videos)), counts)], axis=1)
        expected = compute_reference_points(y, frames, far) if 0 < y.sum() < len(y) else (np.nan, np.nan)
        assert tuple(points) == approx(expected, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("digits", [0, 9])
def test_resample_points_long_weighted_ranking_equals_roc_curve(digits):
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.3
    weight = rng.random(2000)
    group = rng.integers(0, 30, 2000)
    score = (y + rng.normal(size=2000)).round(digits)
    draws = kernels.Draws(30, 70)
    actual = kernels.rank(y, score, sample_weight=weight, groups=group).resample_points(draws, 0.6)
    for resample in range(0, 70, 3):
        expected = compute_reference_points(y, score, 0.6, weight * draws.counts()[resample][group])
        assert tuple(actual[:, resample]) == approx(expected, abs=1e-12)


@settings(max_examples=50)
@given(generate_weighted_rows())
def test_auroc_by_group_random_rows_equals_scikit_learn(rows):
    positives, negatives, score, group = rows
    videos = [
        expand_to_frames(positives[group == video], negatives[group == video], score[group == video])
        for video in np.unique(group)
    ]
    expected = [roc_auc_score(y, frames) if 0 < y.sum() < len(y) else np.nan for y, frames in videos]
    actual = kernels.rank_counts(positives, negatives, score, groups=group).auroc_by_group()
    assert actual == approx(expected, abs=1e-12, nan_ok=True)


@given(generate_weighted_rows(), st.booleans())
def test_compute_sample_curve_random_samples_equals_ranking_curve(rows, shuffled):
    y, score = expand_to_frames(*rows[:3])
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else slice(None)
    y = y[order]
    score = score[order]
    for actual, expected in zip(
        astuple(compute_sample_curve(y == 1, score)), astuple(kernels.rank(y, score).curve()), strict=True
    ):
        assert np.array_equal(actual, expected)


def test_draws_totals_equals_sums_over_drawn_groups():
    draws = kernels.Draws(7, 40)
    values = np.arange(14).reshape(2, 7)
    assert np.array_equal(draws.totals(values), values @ draws.counts().T)
