import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.bench.score_reader import read_scores
from tests.factories.runs import write_run
from vadscore import VadscoreError, compare, evaluate, open_run
from vadscore.bench.labelled_rows import label_rows, resample_to_units
from vadscore.bench.labels import Interval, Label, Labels
from vadscore.bench.results import BY_VIDEO_KEYS
from vadscore.bench.video_names import XD_NORMAL
from vadscore.scores.series import Scores


def build_scores(videos):
    """`videos` maps a name to its rows, each a length and a score."""
    lengths, score = zip(*(row for rows in videos.values() for row in rows), strict=True)
    end = np.concatenate([np.cumsum([length for length, _ in rows]) for rows in videos.values()])
    offsets = np.cumsum([0, *map(len, videos.values())])
    return Scores(tuple(videos), offsets, end - lengths, end, np.array(score, float))


def build_labels(videos, classes=None):
    return Labels(
        {
            name: Label(name, tuple(sorted(Interval(*bounds) for bounds in intervals)), (classes or {}).get(name, ()))
            for name, intervals in videos.items()
        }
    )


def expand_scores(rows):
    return np.repeat([score for _, score in rows], [length for length, _ in rows])


def expand_labels(rows, intervals):
    return np.array(
        [any(start <= frame < end for start, end in intervals) for frame in range(len(expand_scores(rows)))]
    )


ROWS = st.lists(st.tuples(st.integers(1, 40) | st.just(16), st.sampled_from([0, 0.1, 0.3, 1])), min_size=1, max_size=6)
INTERVALS = st.lists(
    st.tuples(st.integers(0, 90), st.integers(1, 40)).map(lambda pair: (pair[0], sum(pair))), max_size=3
)


@given(st.lists(st.tuples(ROWS, INTERVALS), min_size=1, max_size=4))
def test_label_rows_random_rows_counts_equal_frame_labels(videos):
    mask = np.concatenate([expand_labels(*video) for video in videos])
    assume(0 < mask.sum() < len(mask))
    rows, intervals = ({f"v{number}": video[index] for number, video in enumerate(videos)} for index in (0, 1))
    row_lengths = np.array([length for video_rows in rows.values() for length, _ in video_rows])

    result = label_rows(build_scores(rows), build_labels(intervals))

    assert (
        result.anomalous_counts.tolist()
        == np.add.reduceat(mask.astype(int), row_lengths.cumsum() - row_lengths).tolist()
    )
    assert (result.anomalous_counts + result.normal_counts).tolist() == row_lengths.tolist()


@given(st.lists(ROWS, min_size=1, max_size=4))
def test_resample_to_units_random_rows_gives_frame_means_and_keeps_ties(videos):
    result = resample_to_units(build_scores(dict(enumerate(videos))))
    for rows, (_, row_slice) in zip(videos, result.iterate_videos(), strict=True):
        frames = expand_scores(rows)
        starts = range(0, 16 * len(rows) if all(length == 16 for length, _ in rows[:-1]) else len(frames), 16)
        units = np.split(frames, starts[1:])
        assert (result.start[row_slice].tolist(), result.end[row_slice].tolist()) == (
            list(starts),
            [*starts[1:], len(frames)],
        )
        assert result.score[row_slice] == approx([unit.mean() for unit in units])
        assert all(
            score == unit[0] for score, unit in zip(result.score[row_slice], units, strict=True) if not np.ptp(unit)
        )


RNG = np.random.default_rng(0)
VIDEOS = {f"v{number:02}": [(8, score) for score in RNG.random(20).round(1)] for number in range(12)}
INTERVALS_BY_VIDEO = {name: [(10 + number, 70)] if number < 6 else [] for number, name in enumerate(VIDEOS)}
NO_DIFFERENCE = dict.fromkeys(("auroc", "ap", "eer", "tpr_at_far", *BY_VIDEO_KEYS), (0, 0))
SCORES = build_scores(VIDEOS)
LABELS = build_labels(INTERVALS_BY_VIDEO, {"v00": ("Fire",), "v01": ("fire", "Theft")})


def compute_expected(names, sigma=0):
    frames = [expand_scores(VIDEOS[name]) for name in names]
    if sigma:
        frames = [np.repeat(gaussian_filter1d(scores.reshape(-1, 16).mean(axis=1), sigma), 16) for scores in frames]
    y = np.concatenate([expand_labels(VIDEOS[name], INTERVALS_BY_VIDEO[name]) for name in names])
    return approx((roc_auc_score(y, np.concatenate(frames)), average_precision_score(y, np.concatenate(frames))))


def test_evaluate_smoothing_sweep_classes_and_resamples_equal_scikit_learn():
    result = evaluate(SCORES, LABELS, smooth=2, sweep=[0, 3], per_class=True, bootstrap=10, seed=4)
    names = list(VIDEOS)
    assert (result.videos, result.frames, result.positives) == (12, 1920, 345)
    assert (result.auroc, result.ap) == compute_expected(names, 2)
    assert [(metrics.auroc, metrics.ap) for metrics in result.sweep.values()] == [
        compute_expected(names),
        compute_expected(names, 3),
    ]
    assert list(result.classes) == ["Fire", "Theft"]
    assert (result.classes["Fire"].auroc, result.classes["Fire"].ap) == compute_expected(names[:2] + names[6:], 2)
    drawn_names = np.repeat(names, result.resamples.draws.counts()[9])
    assert (result.resamples.auroc[9], result.resamples.ap[9]) == compute_expected(drawn_names, 2)


def test_evaluate_reordered_and_respelled_videos_gives_same_intervals():
    respelled = build_scores({f"z{9 - n}/{name.upper()}.mp4": VIDEOS[name] for n, name in enumerate(reversed(VIDEOS))})
    assert evaluate(respelled, LABELS, bootstrap=50).intervals == evaluate(SCORES, LABELS, bootstrap=50).intervals
    assert compare(SCORES, respelled, LABELS).difference.intervals == NO_DIFFERENCE


def test_compare_two_detectors_gives_percentiles_of_paired_differences():
    result = compare(SCORES, SCORES, LABELS, against_smooth=2)
    first, second = (evaluate(SCORES, LABELS, smooth=sigma, bootstrap=1000) for sigma in (0, 2))
    assert result.difference.ap == first.ap - second.ap
    paired = first.resamples.ap - second.resamples.ap
    assert result.difference.intervals["ap"] == tuple(np.nanpercentile(paired, [2.5, 97.5]))


def omit_video(name):
    return {other: rows for other, rows in VIDEOS.items() if other != name}


@pytest.mark.parametrize(
    ("videos", "message"),
    [
        (omit_video("v03"), "1 video has a label but no scores: v03"),
        (VIDEOS | {"new": [(5, 1)]}, "1 video has scores but no label: new"),
        (VIDEOS | {"other/v03": [(5, 1)]}, "1 video has scores but no label: other/v03"),
    ],
)
def test_evaluate_unmatched_video_raises_unless_subset(videos, message):
    with pytest.raises(VadscoreError, match=f"{message}. Pass --subset"):
        evaluate(build_scores(videos), LABELS)
    result = evaluate(build_scores(videos), LABELS, subset=True)
    assert (result.auroc, result.ap) == compute_expected([name for name in videos if name in VIDEOS])
    assert message in result.notes[0]


def test_compare_subset_uses_shared_videos():
    result = compare(build_scores(omit_video("v00")), build_scores(omit_video("v07")), LABELS, subset=True)
    assert (result.first.videos, result.second.videos) == (10, 10)
    assert result.difference.intervals == NO_DIFFERENCE


def test_compare_different_videos_or_lengths_raises():
    unlisted = replace(LABELS, unlisted_normal=XD_NORMAL)
    with pytest.raises(VadscoreError, match="no scores for x_label_A"):
        compare(SCORES, build_scores(VIDEOS | {"x_label_A": [(9, 0)]}), unlisted)
    with pytest.raises(VadscoreError, match=r"v08 has 160 frames in .* but 80"):
        compare(SCORES, build_scores(VIDEOS | {"v08": VIDEOS["v08"][:10]}), LABELS)


def test_evaluate_interval_past_end_is_clipped_with_note():
    result = evaluate(build_scores({"a": [(9, 0)], "b": [(9, 1)]}), build_labels({"a": [(4, 12)], "b": [(20, 30)]}))
    assert result.positives == 5
    assert result.notes[0].endswith("clipped, in a") and result.notes[1].endswith("does not count, in b")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (build_labels({"a": []}), "every frame of cam/a is normal"),
        (build_labels({"a": [(0, 99)]}), "every frame of cam/a is anomalous"),
        (build_labels({"b": []}), "no video has both"),
        (
            Labels({"a": Label("a", (Interval(0, 5),), frame_count=500)}),
            "a has 500 frames by its label, but scores for 32",
        ),
    ],
)
def test_evaluate_unusable_labels_raises(labels, message):
    with pytest.raises(VadscoreError, match=message):
        evaluate(build_scores({"cam/a": [(16, 0), (16, 1)]}), labels, subset=True)


def test_evaluate_subset_with_duplicate_spelling_raises():
    with pytest.raises(VadscoreError, match=r"'v03' and 'V03\.mp4' look like one video"):
        evaluate(SCORES, build_labels(INTERVALS_BY_VIDEO | {"V03.mp4": [(90, 99)]}), subset=True)


def test_evaluate_label_matching_two_videos_raises():
    with pytest.raises(VadscoreError, match="matches both cam1/a and cam2/a"):
        evaluate(build_scores({"cam1/a": [(9, 0)], "cam2/a": [(9, 1)]}), build_labels({"a": [(0, 4)]}), subset=True)


@pytest.mark.parametrize(
    "options",
    [{"bootstrap": 10**9}, {"bootstrap": -1}, {"smooth": 1e9}, {"smooth": np.nan}, {"sweep": [1] * 101}, {"far": 2}],
)
def test_evaluate_option_out_of_range_raises_before_reading(options):
    with pytest.raises(VadscoreError, match=r"must be|at most"):
        evaluate("missing.csv", "missing.txt", **options)


def test_evaluate_smoothing_one_huge_row_raises():
    with pytest.raises(VadscoreError, match="rows; the limit"):
        evaluate(build_scores({"a": [(10**9 - 5, 0), (5, 1)]}), build_labels({"a": [(0, 4)]}), smooth=1)


def test_compare_two_readouts_of_run_gives_both(tmp_path):
    run = write_run(tmp_path / "run", {"a": [0.1, 0.4, 0.9], "b": [0.2, 0.3]})
    result = compare(open_run(run), run, build_labels({"a": [(16, 48)], "b": []}), against_readout="gen")
    assert (result.first.auroc, result.second.auroc) == (1, 0.75)
    assert (result.first.card["readout"], result.second.card["readout"]) == ("prob", "gen")


def test_evaluate_incomplete_run_raises_unless_subset(tmp_path):
    videos = {"a": [0.1, 0.9], "b": [0.2], "cut": [0.9]}
    run = write_run(tmp_path / "run", videos, frames={"cut": 500})
    labels = build_labels({"a": [(16, 32)], "b": [], "cut": []})
    with pytest.raises(VadscoreError, match=r"not scored whole: cut \(only 16 of its frames"):
        evaluate(run, labels)
    result = evaluate(run, labels, subset=True)
    assert result.videos == 2 and "not scored whole: cut" in result.notes[0]


def concatenate_scores(*parts):
    offsets = np.cumsum([0, *(count for part in parts for count in np.diff(part.offsets))])
    columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("start", "end", "score"))
    return Scores(tuple(name for part in parts for name in part.videos), offsets, *columns)


@pytest.mark.parametrize("file", ["urf_ucf", "urf_xd", "vadtree_ucf_coarse", "corevad_ucf", "xdviodet_xd"])
def test_evaluate_published_scores_separate_or_mixed_reproduces_metrics(shared, file):
    scores = read_scores(shared / "scores" / f"{file}.csv.gz").scores
    other_file = "corevad_ucf" if file.endswith("xd") else "urf_xd"
    other_scores = read_scores(shared / "scores" / f"{other_file}.csv.gz").scores
    labels = shared / "annotations" / ("annotations.txt" if file.endswith("xd") else "Temporal_Anomaly_Annotation.txt")
    table = csv.DictReader((shared / "scores" / "metrics.csv").read_text().splitlines())
    rows = [row for row in table if row["file"] == f"{file}.csv.gz"]
    assert len(rows) >= 3
    for row in rows:
        convention = {"[s:e]": "half-open", "[s:e+1]": "inclusive", "[s-1:e]": "one-based"}[row["convention"]]
        options = {"intervals": convention, "smooth": 0 if row["smoothing"] == "none" else 10}
        # The only variant is XDVioDet's protocol, which truncates each video to whole units.
        row_scores = replace(scores, end=scores.start + 16) if row["variant"] else scores
        separate = evaluate(row_scores, labels, **options)
        mixed = evaluate(concatenate_scores(other_scores, row_scores), labels, subset=True, **options)
        expected = [float(row[key]) for key in ("frames", "positives", "distinct", "auroc", "ap_step", "ap_trapezoid")]
        for result in separate, mixed:
            actual = [result.frames, result.positives, result.distinct, result.auroc, result.ap, result.ap_trapezoid]
            assert actual == approx(expected, abs=1e-9, rel=0)


def test_evaluate_opened_run_ignores_later_writes(tmp_path):
    run = open_run(write_run(tmp_path / "run", {"a": [0.1, 0.9]}))
    write_run(run.path, {"a": [0.9, 0.1]})
    (tmp_path / "labels.csv").write_text("video,start,end\na,16,32\n")
    assert (evaluate(run, tmp_path / "labels.csv").auroc, evaluate(run.path, tmp_path / "labels.csv").auroc) == (1, 0)


def test_compare_class_with_one_anomalous_video_has_no_interval(tmp_path):
    run = write_run(tmp_path / "run", {name: np.random.default_rng(ord(name)).random(4) for name in "abcd"})
    (tmp_path / "labels.csv").write_text("video,start,end,class\na,0,32,fire\nb,0,32,theft\nc,0,16,theft\nd,,,\n")
    paired = compare(run, run, tmp_path / "labels.csv", against_readout="gen", per_class=True)
    fire, theft = paired.to_dict()["classes"].values()
    assert fire["intervals"] is None and fire["difference"] is None and theft["intervals"] and theft["difference"]
    assert "no interval: fire" in paired.first.notes[-1]
