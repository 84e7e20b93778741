"""Each analysis against a slow frame-level reference built on scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax
from scipy.stats import entropy, rankdata
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_auc_score, roc_curve

from tests.factories.studies import (
    SHIPPED_QUESTIONS,
    build_frame_labels,
    create_small_benchmark,
    generate_answers,
    write_answers,
    write_labels,
)
from vadscore import kernels
from vadscore.bench.labelled_rows import label_rows
from vadscore.bench.labels import read_labels
from vadscore.bench.study.analyses.smoothing import SIGMAS
from vadscore.bench.study.benchmarks import create_benchmark
from vadscore.bench.study.runner import study
from vadscore.scores.run import open_run

BENCHMARK = create_small_benchmark()
RESAMPLES = 12
SCALES = ("yes-no", "0-5", "0-9")
CONTROLS = ("w2", "reversed", "w2/reversed", "bf16", "score-first", "explanation-first")
QUESTIONS = [SHIPPED_QUESTIONS[name] for name in (*SCALES, *(f"yes-no/{control}" for control in CONTROLS))]
ANSWERS = {
    "M-1B": generate_answers(BENCHMARK, QUESTIONS, separation=1.2, seed=1, answer_noise=0.7),
    "M-2B": generate_answers(BENCHMARK, QUESTIONS, separation=2, seed=2, answer_noise=0.7),
}
TRUTH = np.concatenate([build_frame_labels(frames, intervals) for frames, intervals, _ in BENCHMARK.values()])
VIDEO = np.repeat(np.arange(len(BENCHMARK)), [frames for frames, _, _ in BENCHMARK.values()])
COUNTS = kernels.Draws(len(BENCHMARK), RESAMPLES).counts()
CELL = {"model": "M-1B", "scale": "0-5"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_labels(directory / "labels.csv", BENCHMARK)
    for size, (name, answers) in enumerate(ANSWERS.items(), 1):
        write_answers(directory / name, BENCHMARK, answers, model=f"made/{name}", parameter_count=size * 10**9)
    return directory


@pytest.fixture(scope="module")
def result(directory):
    return study([directory / name for name in reversed(ANSWERS)], directory / "labels.csv", bootstrap=RESAMPLES)


@pytest.fixture(scope="module")
def get_row(result):
    def find_row(table, **where):
        (actual,) = [item for item in result.table(table) if where.items() <= item.items()]
        return actual

    return find_row


def compute_probabilities(model, question):
    return [
        softmax(item[SHIPPED_QUESTIONS[question]].astype("f4").astype("f8"), axis=1) for item in ANSWERS[model].values()
    ]


def compute_unit_scores(readout, model="M-1B", question="0-5"):
    values = np.array(SHIPPED_QUESTIONS[question].values)
    return [
        values[p.argmax(1)] if readout == "GEN" else (p * values).sum(1) for p in compute_probabilities(model, question)
    ]


def expand_to_frames(by_video, sigma=0):
    smoothed = (gaussian_filter1d(item, sigma) if sigma else item for item in by_video)
    return np.concatenate([np.repeat(s, 16)[:n] for s, (n, _, _) in zip(smoothed, BENCHMARK.values(), strict=True)])


def compute_frame_scores(*cell, sigma=0):
    return expand_to_frames(compute_unit_scores(*cell), sigma)


def compute_metrics(score, weights=None):
    weights = None if weights is None else weights[VIDEO] * 1.0
    return np.array(
        [metric(TRUTH, score, sample_weight=weights) for metric in (roc_auc_score, average_precision_score)]
    )


def approx_metrics(get_row, table, column, **where):
    return pytest.approx([get_row(table, metric=metric, **where)[column] for metric in ("AUROC", "AP")], abs=1e-9)


def combine_ranks(first, second):
    return rankdata(first, "dense") * (len(first) + 1) + rankdata(second, "dense")


def approx_interval(compute_statistic):
    return pytest.approx(np.percentile([compute_statistic(counts) for counts in COUNTS], [2.5, 97.5]), abs=1e-9)


def get_bounds(record, column):
    return [record[f"{column} low"], record[f"{column} high"]]


def test_readouts_means_ranges_and_intervals_match_reference(result, get_row):
    cells = {
        (m, s): [compute_metrics(compute_frame_scores(r, m, s)) for r in ("GEN", "PROB")]
        for m in ANSWERS
        for s in SCALES
    }
    for (model, scale), (gen, prob) in cells.items():
        assert gen == approx_metrics(get_row, "readouts-by-cell", "GEN", model=model, scale=scale)
        assert prob == approx_metrics(get_row, "readouts-by-cell", "PROB", model=model, scale=scale)
    gaps = np.array([prob - gen for gen, prob in cells.values()])
    assert gaps.mean(axis=0) == approx_metrics(get_row, "readouts", "gap")
    assert f"PROB wins {(gaps > 0).sum()} of 12 comparisons" in result.sections["readouts"].findings[0]
    assert get_row("readouts-asymmetry")["AP gap over AUROC gap"] == pytest.approx(gaps[:, 1].sum() / gaps[:, 0].sum())
    spanned = sorted(cells[model, "0-5"][0][1] for model in ANSWERS)
    assert get_bounds(get_row("readouts-ranges", scale="0-5", metric="AP"), "GEN") == pytest.approx(spanned)

    scores = [(compute_frame_scores("PROB", model), compute_frame_scores("GEN", model)) for model in ANSWERS]
    expected = approx_interval(
        lambda counts: np.mean([(compute_metrics(a, counts) - compute_metrics(b, counts))[1] for a, b in scores])
    )
    assert get_bounds(get_row("readouts-by-scale", scale="0-5", metric="AP"), "gap") == expected


def test_scales_binary_and_finer_means_match_reference(get_row):
    binary, *finer = (compute_metrics(compute_frame_scores("GEN", "M-2B", scale)) for scale in SCALES)
    where = {"model": "M-2B", "readout": "GEN"}
    assert np.mean(finer, axis=0) - binary == approx_metrics(get_row, "scales-by-model", "finer minus binary", **where)
    assert np.max(finer, axis=0) - binary == approx_metrics(get_row, "scales-best", "finer minus binary", **where)
    assert get_row("scales-best", metric="AP", **where)["best finer"] == SCALES[1 + np.argmax(finer, axis=0)[1]]


def test_decomposition_steps_match_reference(get_row):
    gen = compute_frame_scores("GEN")
    prob = compute_frame_scores("PROB")
    tie_broken = compute_metrics(combine_ranks(gen, prob))
    assert (abs(compute_metrics(prob) - tie_broken) > 1e-3).all(), "this case must reorder answers"
    assert tie_broken - compute_metrics(gen) == approx_metrics(get_row, "decomposition-by-cell", "tie-breaking", **CELL)
    assert compute_metrics(prob) - tie_broken == approx_metrics(
        get_row, "decomposition-by-cell", "answer reordering", **CELL
    )
    share = (tie_broken - compute_metrics(gen)) / (compute_metrics(prob) - compute_metrics(gen))
    assert share == approx_metrics(get_row, "decomposition-by-cell", "tie-breaking share", **CELL)

    rng = np.random.default_rng(0)
    shuffled = [
        compute_metrics(combine_ranks(gen, expand_to_frames([rng.random(len(u)) for u in compute_unit_scores("GEN")])))
        for _ in range(20)
    ]
    actual = [get_row("decomposition-by-cell", metric=m, **CELL)["random tie-breaking"] for m in ("AUROC", "AP")]
    assert actual[0] == pytest.approx(0, abs=1e-12)
    assert (abs(actual - (np.mean(shuffled, axis=0) - compute_metrics(gen))) < 1.5 * np.std(shuffled, axis=0)).all()


def test_thresholds_best_cut_matches_exhaustive_search(result, get_row):
    gen = compute_frame_scores("GEN", "M-1B", "yes-no")
    prob = compute_frame_scores("PROB", "M-1B", "yes-no")
    cuts = [kernels.metrics(TRUTH, prob >= cut) for cut in set(prob)]
    best = np.max([(item.auroc, item.ap) for item in cuts], axis=0)
    assert best - compute_metrics(gen) == approx_metrics(get_row, "thresholds-by-cell", "threshold", model="M-1B")
    assert compute_metrics(prob) - best == approx_metrics(get_row, "thresholds-by-cell", "compression", model="M-1B")
    assert {item["scale"] for item in result.table("thresholds-by-cell")} == {"yes-no"}


def test_headroom_matches_oracle_tie_order(get_row):
    gen = compute_frame_scores("GEN")
    perfect = combine_ranks(gen, TRUTH)
    assert compute_metrics(perfect) - compute_metrics(gen) == approx_metrics(
        get_row, "headroom-by-cell", "headroom", **CELL
    )
    expected = approx_interval(lambda counts: (compute_metrics(perfect, counts) - compute_metrics(gen, counts))[0])
    assert get_bounds(get_row("headroom-by-cell", metric="AUROC", **CELL), "headroom") == expected


def test_ties_and_estimators_match_reference(get_row):
    gen = compute_frame_scores("GEN")
    frame_indices = np.arange(len(TRUTH))
    worst, best = (
        compute_metrics(combine_ranks(combine_ranks(gen, first), frame_indices))[1] for first in (~TRUTH, TRUTH)
    )
    actual = get_row("ties-by-cell", readout="GEN", **CELL)
    assert [actual[key] for key in ("worst order", "best order", "width")] == pytest.approx([worst, best, best - worst])
    tie_broken = get_row("ties-by-cell", readout="PROB", **CELL)
    assert (
        0 < tie_broken["width"] == tie_broken["width from boundaries"]
        and actual["width from boundaries"] < 0.1 * actual["width"]
    )
    precision, recall, _ = precision_recall_curve(TRUTH, gen)
    actual = get_row("estimators-by-cell", readout="GEN", **CELL)
    assert [actual["trapezoid"], actual["best precision"]] == pytest.approx(
        [auc(recall, precision), max(precision[:-1])]
    )
    assert actual["grouped above bound"] == 0


def test_detection_rate_matches_roc_curve(get_row):
    def compute_rate(score, counts=None):
        weights = None if counts is None else counts[VIDEO]
        fpr, tpr, _ = roc_curve(TRUTH, score, sample_weight=weights, drop_intermediate=False)
        return tpr[fpr <= 0.01].max()

    gen = compute_frame_scores("GEN")
    prob = compute_frame_scores("PROB")
    actual = get_row("detection-by-cell", **CELL)
    expected = [compute_rate(gen), compute_rate(combine_ranks(gen, prob)), compute_rate(prob)]
    assert [actual["GEN"], actual["tie-broken GEN"], actual["PROB"]] == pytest.approx(expected)
    assert get_bounds(actual, "gap") == approx_interval(
        lambda counts: compute_rate(prob, counts) - compute_rate(gen, counts)
    )


def test_resolution_counts_match_reference(get_row):
    sizes = np.unique(np.concatenate(compute_unit_scores("GEN")), return_counts=True)[1]
    top = compute_frame_scores("GEN") == compute_frame_scores("GEN").max()
    actual = get_row("resolution-by-cell", readout="GEN", **CELL)
    assert [actual["distinct"], actual["modal share"]] == pytest.approx([len(sizes), sizes.max() / sizes.sum()])
    assert actual["top block anomalous"] == pytest.approx(TRUTH[top].mean())
    assert actual["anomalies in top block"] == pytest.approx(top[TRUTH].mean())
    expected = approx_interval(lambda counts: np.average(top[TRUTH], weights=counts[VIDEO][TRUTH]))
    assert get_bounds(actual, "anomalies in top block") == expected


def test_enrichment_deciles_match_reference(get_row):
    is_no = compute_frame_scores("GEN", "M-1B", "yes-no") == 0
    _, tie = np.unique(compute_frame_scores("PROB", "M-1B", "yes-no")[is_no], return_inverse=True)
    rates = (np.bincount(tie, TRUTH[is_no]) / np.bincount(tie))[np.sort(tie)]
    deciles = np.repeat(rates, 10).reshape(10, -1).mean(axis=1)
    actual = get_row("enrichment-by-cell", model="M-1B", scale="yes-no", answer="No")
    assert [actual[f"decile {n}"] for n in range(1, 11)] == pytest.approx(deciles / TRUTH[is_no].mean())
    assert actual["frames"] == pytest.approx(is_no.mean())


@pytest.mark.parametrize(
    ("table", "where", "column", "draws", "reshape"),
    [
        ("sampling", {"answers": 1}, "sampled", 1, lambda p: p),
        ("sampling", {"answers": 256}, "sampled", 256, lambda p: p),
        ("decoding", {"decoder": "T 0.3"}, "decoded", 1, lambda p: p ** (1 / 0.3)),
        ("decoding", {"decoder": "top-k 2"}, "decoded", 1, lambda p: p * (p >= np.sort(p)[:, -2:-1])),
    ],
)
def test_sampling_and_decoding_match_numpy_draws(get_row, table, where, column, draws, reshape):
    rng = np.random.default_rng(0)
    weights = [reshape(p) for p in compute_probabilities("M-1B", "0-5")]
    weights = [item / item.sum(axis=1, keepdims=True) for item in weights]
    reference = [
        compute_metrics(expand_to_frames([rng.multinomial(draws, p) @ np.arange(6) for p in weights]))
        for _ in range(16)
    ]
    actual = [get_row(f"{table}-by-cell", metric=metric, **where, **CELL)[column] for metric in ("AUROC", "AP")]
    assert (abs(actual - np.mean(reference, axis=0)) < 1.5 * np.std(reference, axis=0)).all()


def test_classes_gap_matches_weighted_reference(get_row):
    video_mask = np.array([kind != "Theft" for _, _, kind in BENCHMARK.values()])
    gap = compute_metrics(compute_frame_scores("PROB"), video_mask) - compute_metrics(
        compute_frame_scores("GEN"), video_mask
    )
    assert gap == approx_metrics(get_row, "classes-by-cell", "gap", **CELL, **{"class": "Fire"})
    assert get_row("classes", metric="AP", **{"class": "Fire"})["prevalence"] == pytest.approx(
        TRUTH[video_mask[VIDEO]].mean()
    )


def test_smoothing_matches_scipy_at_every_sigma(get_row):
    gen, prob = (
        np.array([compute_metrics(compute_frame_scores(readout, sigma=s)) for s in SIGMAS])
        for readout in ("GEN", "PROB")
    )
    for sigma, gap in zip(SIGMAS, prob - gen, strict=True):
        assert gap == approx_metrics(get_row, "smoothing-by-cell", "gap", sigma=sigma, **CELL)
    assert gen.max(axis=0) - gen[0] == approx_metrics(get_row, "smoothing-best-by-cell", "gain", readout="GEN", **CELL)
    assert prob.max(axis=0) - gen.max(axis=0) == approx_metrics(
        get_row, "smoothing-best-by-cell", "gap", readout="PROB", **CELL
    )


def test_smoothing_selects_sigma_and_scale_on_other_half(directory, get_row):
    rows = label_rows(open_run(directory / "M-1B").scores(), read_labels(directory / "labels.csv"))
    half = create_benchmark("", rows, 0, seed=0).first_half
    assert half.sum() == 6 and len(set(VIDEO[TRUTH & half[VIDEO]])) == 4
    scores = [compute_frame_scores("GEN", "M-1B", scale, sigma=sigma) for scale in SCALES for sigma in SIGMAS]
    all_metrics = np.array([[compute_metrics(score, side) for score in scores] for side in (half, ~half)])

    def average_held_out(metrics):
        return np.mean([metrics[side][metrics[1 - side].argmax(axis=0), [0, 1]] for side in (0, 1)], axis=0)

    scale_metrics = all_metrics[:, len(SIGMAS) : 2 * len(SIGMAS)]
    where = {"readout": "GEN", **CELL}
    assert average_held_out(scale_metrics) == approx_metrics(
        get_row, "smoothing-held-out-by-cell", "sigma from other half", **where
    )
    assert scale_metrics.max(axis=1).mean(axis=0) - average_held_out(scale_metrics) == approx_metrics(
        get_row, "smoothing-held-out-by-cell", "optimism", **where
    )
    assert average_held_out(all_metrics) == approx_metrics(
        get_row, "smoothing-joint", "held out", readout="GEN", model="M-1B"
    )


def compute_entropy(model, question):
    return entropy(np.concatenate(compute_probabilities(model, question)), base=2, axis=1).mean()


def test_mass_and_entropy_match_reference(get_row):
    actual = get_row("mass-by-cell", **CELL)
    assert [actual["mass"], actual["least mass"], actual["units under half"]] == pytest.approx([0.9, 0.9, 0])
    assert actual["entropy"] == pytest.approx(compute_entropy("M-1B", "0-5"))
    assert actual["entropy over maximum"] == pytest.approx(actual["entropy"] / np.log2(6))


def test_sizes_change_is_larger_minus_smaller_model(get_row):
    change = np.mean(
        [
            compute_metrics(compute_frame_scores("PROB", "M-2B", s))
            - compute_metrics(compute_frame_scores("PROB", "M-1B", s))
            for s in SCALES
        ],
        axis=0,
    )
    assert change == approx_metrics(get_row, "sizes", "PROB change", **{"from": "M-1B", "to": "M-2B"})


@pytest.mark.parametrize(
    ("analysis", "question", "against"),
    [
        ("wording", "yes-no/w2", "yes-no"),
        ("polarity", "yes-no/reversed", "yes-no"),
        ("polarity", "yes-no/w2/reversed", "yes-no/w2"),
        ("order", "yes-no/score-first", "yes-no"),
        ("order", "yes-no/explanation-first", "yes-no"),
        ("precision", "yes-no/bf16", "yes-no"),
    ],
)
def test_controls_gap_and_change_match_reference(get_row, analysis, question, against):
    where = {"model": "M-2B", "question": question, "against": against}
    gen, prob = (compute_metrics(compute_frame_scores(readout, "M-2B", question)) for readout in ("GEN", "PROB"))
    assert prob - gen == approx_metrics(get_row, f"{analysis}-by-cell", "gap", **where)
    assert prob - compute_metrics(compute_frame_scores("PROB", "M-2B", against)) == approx_metrics(
        get_row, f"{analysis}-by-cell", "PROB change", **where
    )


def test_order_entropy_and_precision_counts_match_reference(get_row):
    before, after = (np.mean([compute_entropy(m, q) for m in ANSWERS]) for q in ("yes-no", "yes-no/explanation-first"))
    assert get_row("order-entropy", order="explanation-first")["change"] == pytest.approx(after / before - 1)
    exact, rounded = (get_row("precision", model="M-1B", logits=logits) for logits in ("float32", "bfloat16"))
    assert exact["distinct"] == exact["units"]
    assert (
        rounded["distinct"]
        == len(set(np.concatenate(compute_unit_scores("PROB", "M-1B", "yes-no/bf16"))))
        < exact["units"] / 2
    )


def test_study_complete_run_lacks_only_imported_scores(result):
    assert [key for key, section in result.sections.items() if section.missing or not section.findings] == ["external"]
