"""AUROC and AP together, per resample, beside scikit-learn and rapidstats.

    pytest tests/benchmarks/test_bootstrap.py -s

Our time includes sorting the rows and making the draws. The peers get their inputs ready-made.
"""

import numpy as np
import pytest
import rapidstats
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import average_precision_score, roc_auc_score

from vadscore import evaluate, kernels

FILES = {"xdviodet_xd": "annotations.txt", "urf_ucf": "Temporal_Anomaly_Annotation.txt"}
TARGETS = {"scikit-learn": 25_000, "rapidstats": 1_000}
SIGMAS = [0.5, 1, 2, 4, 8, 10, 16, 32, 64]


@pytest.fixture(scope="module", params=FILES)
def case(request, shared):
    """A benchmark's name and rows, and each contender's seconds a resample as they are measured."""
    result = evaluate(shared / "scores" / f"{request.param}.csv.gz", shared / "annotations" / FILES[request.param])
    return request.param, result.rows, {}


def time_contender(benchmark, case, contender, call, resamples, rounds):
    name, _, seconds = case
    benchmark.group = f"bootstrap, {name}"
    result = benchmark.pedantic(call, rounds=rounds, warmup_rounds=1)
    seconds[contender] = benchmark.extra_info["seconds a resample"] = benchmark.stats["median"] / resamples
    return result


def test_vadscore_1000_resamples(benchmark, case):
    rows = case[1]
    result = time_contender(
        benchmark, case, "vadscore", lambda: rows.rank_rows().resample(rows.create_draws(1000)), 1000, rounds=30
    )
    assert result.left_out == 0


def test_scikit_learn_1_resample(benchmark, case):
    rows = case[1]
    videos = []
    for _, row_slice in rows.scores.iterate_videos():
        counts = np.stack([rows.anomalous_counts[row_slice], rows.normal_counts[row_slice]], axis=1).astype(int)
        y = np.repeat(np.tile([True, False], len(counts)), counts.ravel())
        videos.append((y, np.repeat(rows.scores.score[row_slice], counts.sum(axis=1))))
    drawn = np.repeat(np.arange(len(videos)), rows.create_draws(1).counts()[0][rows.video_group_ids])

    def resample():
        y, score = (np.concatenate([videos[video][index] for video in drawn]) for index in (0, 1))
        return roc_auc_score(y, score), average_precision_score(y, score)

    resamples = rows.rank_rows().resample(rows.create_draws(1))
    assert time_contender(benchmark, case, "scikit-learn", resample, 1, rounds=5) == pytest.approx(
        (resamples.auroc[0], resamples.ap[0])
    )


def test_rapidstats_32_resamples_of_units(benchmark, case):
    rows = case[1]
    y = rows.anomalous_counts > rows.normal_counts
    score = rows.scores.score
    bootstrap = rapidstats.Bootstrap(iterations=32, seed=0)

    def resample():
        return bootstrap.roc_auc(y, score), bootstrap.average_precision(y, score)

    auroc, _ = time_contender(benchmark, case, "rapidstats", resample, 32, rounds=3)
    assert auroc[1] == pytest.approx(rows.rank_rows().metrics().auroc, abs=0.01)


def test_targets(case):
    name, _, seconds = case
    ratios = {peer: seconds[peer] / seconds["vadscore"] for peer in TARGETS}
    print(
        f"\n{name}: ms a resample", {contender: round(value * 1e3, 4) for contender, value in seconds.items()}, ratios
    )
    assert name != "xdviodet_xd" or all(ratios[peer] >= target for peer, target in TARGETS.items())


@pytest.mark.parametrize("contender", ["vadscore", "scipy"])
def test_smoothing_at_nine_sigmas(benchmark, case, contender):
    name = case[0]
    scores = case[1].scores
    videos = np.split(scores.score, scores.offsets[1:-1])
    calls = {
        "vadscore": lambda: kernels.smooth(scores.score, SIGMAS, offsets=scores.offsets),
        "scipy": lambda: [np.concatenate([gaussian_filter1d(video, sigma) for video in videos]) for sigma in SIGMAS],
    }
    benchmark.group = f"smoothing, {name}"
    assert np.shape(benchmark.pedantic(calls[contender], rounds=3, warmup_rounds=1)) == (9, len(scores.score))
