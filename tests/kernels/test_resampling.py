import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.kernels.strategies import expand_to_frames, generate_weighted_rows
from vadscore import VadscoreError, kernels
from vadscore.kernels import Draws, _core


@settings(max_examples=50)
@given(generate_weighted_rows(), st.integers(0, 2**64 - 1))
def test_resample_random_rows_equals_scikit_learn_on_drawn_videos(rows, seed):
    positives, negatives, score, group = rows
    videos = [
        expand_to_frames(positives[group == video], negatives[group == video], score[group == video])
        for video in np.unique(group)
    ]
    draws = Draws(len(videos), 5, seed)

    actual = kernels.rank_counts(positives, negatives, score, groups=group).resample(draws)

    for counts, auroc, ap in zip(draws.counts(), actual.auroc, actual.ap, strict=True):
        y, frames = np.concatenate([videos[video] for video in np.repeat(range(len(videos)), counts)], axis=1)
        has_both_classes = 0 < y.sum() < len(y)
        expected = (
            (roc_auc_score(y, frames), average_precision_score(y, frames)) if has_both_classes else (np.nan, np.nan)
        )
        assert (auroc, ap) == approx(expected, abs=1e-12, nan_ok=True)


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.3
    return y, (y + rng.normal(size=3000)).round(3), rng.random(3000), rng.integers(0, 40, 3000)


def test_bootstrap_without_groups_draws_single_samples(sample):
    y, score, weight, _ = sample
    actual = kernels.bootstrap(y, score, sample_weight=weight, resamples=70)
    for resample in 0, 31, 32, 69:
        drawn = weight * actual.draws.counts()[resample]
        assert actual.auroc[resample] == approx(roc_auc_score(y, score, sample_weight=drawn), abs=1e-12)
        assert actual.ap[resample] == approx(average_precision_score(y, score, sample_weight=drawn), abs=1e-12)


def test_bootstrap_any_thread_or_resample_count_is_bit_identical(sample):
    y, score, _, group = sample
    single_threaded = kernels.bootstrap(y, score, groups=group, resamples=300, threads=1)
    for threads, resamples in (2, 300), (7, 300), (None, 45):
        other = kernels.bootstrap(y, score, groups=group, resamples=resamples, threads=threads)
        assert np.array_equal(
            [other.auroc, other.ap], [single_threaded.auroc[:resamples], single_threaded.ap[:resamples]]
        )


def test_walk_avx2_is_bit_identical(sample):
    y, score, weight, group = sample
    ranking = kernels.rank(y, score, sample_weight=weight, groups=group)
    walk = _core.Walk(ranking.positives, ranking.negatives, ranking.group_ids, ranking.tie_ends, 40)
    counts = _core.draw(40, 0, 0)
    assert np.array_equal(walk.run(counts, avx2=False), walk.run(counts, avx2=_core.HAS_AVX2))


def test_draws_counts_equal_splitmix64_reference():
    def mix_bits(x):
        x = (x % 2**64 ^ x % 2**64 >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    gamma = 0x9E3779B97F4A7C15
    groups = 11
    seed = 5
    assert mix_bits(gamma) == 0xE220A8397B1DCDAF  # the generator's first output from state 0
    for resample, counts in enumerate(Draws(groups, 40, seed).counts()):
        state = mix_bits(mix_bits(seed + gamma) + gamma * resample)
        drawn = [mix_bits(state + gamma * (step + 1)) * groups >> 64 for step in range(groups)]
        assert counts.tolist() == np.bincount(drawn, minlength=groups).tolist()


def test_draws_counts_are_multinomial_and_independent_of_other_seeds():
    counts = Draws(50, 20_000).counts()
    other_counts = Draws(50, 20_000, seed=1).counts()
    assert (counts.sum(axis=1) == 50).all()
    assert stats.chisquare(counts.sum(axis=0)).pvalue > 0.001
    assert np.cov(counts.T) == approx(np.eye(50) - 1 / 50, abs=0.05)
    assert not {row.tobytes() for row in counts} & {row.tobytes() for row in other_counts}


def test_bootstrap_single_class_resamples_are_left_out():
    actual = kernels.bootstrap([1, 0, 0], [0.9, 0.1, 0.2], resamples=200)
    assert actual.left_out == np.isin(actual.draws.counts()[:, 0], (0, 3)).sum() > 0
    assert actual.intervals() == {"auroc": (1, 1), "ap": (1, 1)}
    with pytest.raises(VadscoreError, match="one class only"):
        kernels.interval([np.nan])


def test_resamples_difference_with_other_draws_raises(sample):
    y, score, _, group = sample
    first = kernels.bootstrap(y, score, groups=group)
    assert (first - kernels.bootstrap(y, 2 * score, groups=group)).intervals() == {"auroc": (0, 0), "ap": (0, 0)}
    with pytest.raises(VadscoreError, match="same draws"):
        first - kernels.bootstrap(y, score, groups=group, seed=1)


@pytest.mark.parametrize("arguments", [(0,), (5, 0), (5, 10**6 + 1), (5, 1.5), (5, 10, -1), (5, 10, 2**64)])
def test_draws_argument_out_of_range_raises(arguments):
    with pytest.raises(VadscoreError, match="must be an integer"):
        Draws(*arguments)


def test_resample_too_few_groups_raises():
    with pytest.raises(VadscoreError, match="draws have 2 groups"):
        kernels.rank([0, 1, 0], [1, 2, 3]).resample(Draws(2))


def simulate_benchmark(rng, videos, units=12):
    """Half of the videos hold an anomaly, and each video shifts all of its scores, as a real scene does."""
    y = np.arange(units) < rng.integers(1, units, (videos, 1)) * (rng.random((videos, 1)) < 0.5)
    score = 1.5 * y + rng.normal(size=(videos, 1)) + 0.5 * rng.normal(size=(videos, units))
    return y.ravel(), score.ravel(), np.repeat(np.arange(videos), units)


def measure_coverage(videos, by_video=True, trials=600):
    rng = np.random.default_rng(videos)
    population = kernels.metrics(*simulate_benchmark(rng, 100_000)[:2])
    covered = []
    for trial in range(trials):
        y, score, video = simulate_benchmark(rng, videos)
        actual = kernels.bootstrap(y, score, groups=video if by_video else None, seed=trial, threads=1).intervals()
        covered.append([low <= getattr(population, key) <= high for key, (low, high) in actual.items()])
    return np.mean(covered, axis=0)


def test_bootstrap_by_video_covers_about_95_percent():
    assert measure_coverage(290) == approx([0.95, 0.95], abs=0.025)


def test_bootstrap_by_row_covers_far_less():
    assert measure_coverage(100, by_video=False, trials=100).max() < 0.75
