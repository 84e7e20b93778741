import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.bench.reference_metrics import compute_reference_metrics, reduce_to_videos
from tests.bench.score_reader import read_scores
from vadscore import VadscoreError, compare, evaluate
from vadscore.bench.labels import read_labels

EXACT = {"abs": 1e-9, "rel": 0, "nan_ok": True}
VIDEO_KEYS = ("auroc", "ap", "eer", "tpr_at_far", "far_normal")
SEGMENTS = st.lists(
    st.tuples(st.integers(1, 6), st.booleans(), st.sampled_from([0, 0.4, 0.5, 1])), min_size=1, max_size=8
)


@st.composite
def draw_video(draw):
    lengths, y, score = map(np.array, zip(*draw(SEGMENTS), strict=True))
    return np.repeat(y & draw(st.sampled_from([True, True, False])), lengths), np.roll(
        np.repeat(score, lengths), draw(st.integers(0, 3))
    )


def evaluate_videos(videos, **options):
    masks, scores = ({f"v{number}": video[index] for number, video in enumerate(videos)} for index in (0, 1))
    return evaluate(scores, masks, **options)


def get_metrics(result, keys, column=0):
    return {key: result.get_estimate(key)[column] for key in keys}


@settings(max_examples=60)
@given(st.lists(draw_video(), min_size=1, max_size=5))
def test_evaluate_random_videos_equals_reference(videos):
    assume(0 < np.concatenate([y for y, _ in videos]).mean() < 1)
    expected = compute_reference_metrics(videos, threshold=0.4)
    assert get_metrics(evaluate_videos(videos, threshold=0.4), expected) == approx(expected, **EXACT)


@settings(max_examples=25)
@given(st.lists(draw_video(), min_size=2, max_size=7), st.integers(0, 99))
def test_evaluate_resample_equals_reference_on_drawn_videos(videos, seed):
    assume(0 < np.concatenate([y for y, _ in videos]).mean() < 1)
    result = evaluate_videos(videos, bootstrap=2, seed=seed)
    anomalous = sum(y.any() for y, _ in videos)
    mixed = sum(0 < y.mean() < 1 for y, _ in videos)
    contributing_counts = {"auroc_macro": mixed, "far_normal": len(videos) - anomalous}
    contributing_counts |= {key: anomalous for key in result.metric_keys if key.startswith(("map", "auroc_anomalous"))}
    for column, counts in enumerate(result.resamples.draws.counts(), 1):
        expected = compute_reference_metrics([videos[video] for video in np.repeat(range(len(videos)), counts)])
        expected |= {key: np.nan for key, count in contributing_counts.items() if count == 1}
        assert get_metrics(result, expected, column) == approx(expected, **EXACT)


@settings(max_examples=25)
@given(st.lists(draw_video(), min_size=2, max_size=7))
def test_evaluate_video_level_equals_reference_on_peaks(videos):
    assume(0 < sum(y.any() for y, _ in videos) < len(videos))
    result = evaluate_videos(videos, level="video", bootstrap=1)
    for column, counts in enumerate([1, *result.resamples.draws.counts()]):
        expected = compute_reference_metrics(
            reduce_to_videos([videos[video] for video in np.repeat(range(len(videos)), counts)])
        )
        keys = VIDEO_KEYS if not column or sum(not y.any() for y, _ in videos) > 1 else VIDEO_KEYS[:-1]
        assert get_metrics(result, keys, column) == approx({key: expected[key] for key in keys}, **EXACT)
    assert result.map is result.auroc_macro is None


def test_evaluate_worked_example_gives_event_ap():
    """Of three proposals the first covers its event, the second is false, and the third has IoU 1/4 with the other."""
    masks = {"a": [1, 1, 0, 0, 0, 0, 1, 1, 1, 1], "b": [0, 0]}
    result = evaluate({"a": [1, 1, 0, 0.9, 0, 0, 0.8, 0, 0, 0], "b": [0, 0]}, masks)
    assert [result[f"map@0.{tenths}"] for tenths in range(1, 6)] == approx([5 / 6, 5 / 6, 0.5, 0.5, 0.5])


def test_compare_every_metric_has_paired_difference():
    rng = np.random.default_rng(0)
    masks = {f"v{number}": np.arange(40) // 10 == number % 6 for number in range(12)}
    first, second = ({name: y * skill + rng.random(40) for name, y in masks.items()} for skill in (0.7, 0.2))
    result = compare(first, second, masks, bootstrap=50)
    for key in result.first.metric_keys:
        paired = result.first.get_estimate(key) - result.second.get_estimate(key)
        assert result.difference[key] == paired[0]
        assert result.difference.intervals[key] == tuple(np.nanpercentile(paired[1:], [2.5, 97.5]))
    assert result.difference.eer < 0 < result.difference.auroc_macro


def test_evaluate_video_level_without_normal_videos_raises():
    with pytest.raises(VadscoreError, match="needs normal videos too"):
        evaluate({"a": [0, 1]}, {"a": [0, 1]}, level="video")


@pytest.mark.parametrize("file", ["urf_ucf", "urf_xd", "vadtree_ucf_coarse", "corevad_ucf", "xdviodet_xd"])
def test_evaluate_published_scores_equals_reference(shared, file):
    labels = read_labels(shared / "annotations" / ("xd_test.csv" if file.endswith("xd") else "ucf_test.csv"))
    scores = read_scores(shared / "scores" / f"{file}.csv.gz").scores
    videos = []
    for name, rows in scores.iterate_videos():
        frames = np.repeat(scores.score[rows], scores.end[rows] - scores.start[rows])
        videos.append((np.zeros(len(frames), bool), frames))
        for interval in labels.find(name).intervals:
            videos[-1][0][interval.start : interval.end] = True
    expected = compute_reference_metrics(videos, keys=["eer", "auroc_macro", "auroc_anomalous", "far_normal"])
    assert get_metrics(evaluate(scores, labels), expected) == approx(expected, **EXACT)
    expected = compute_reference_metrics(reduce_to_videos(videos))
    assert get_metrics(evaluate(scores, labels, level="video"), VIDEO_KEYS) == approx(
        {key: expected[key] for key in VIDEO_KEYS}, **EXACT
    )
