"""`eval` on five detectors, and `evaluate` on arrays in memory, at XD-Violence's size.

pytest tests/benchmarks/test_evaluation.py -s
"""

import time
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.bench.score_reader import read_scores
from tests.benchmarks.measurement import measure_command
from vadscore import evaluate
from vadscore.bench.labels import read_labels
from vadscore.scores.csv_output import write_scores
from vadscore.scores.series import Scores

MAX_SECONDS = 3
MAX_GROWTH = 12
MIN_SPEEDUP = 10


@pytest.fixture(scope="module")
def xd(shared):
    return read_scores(shared / "scores" / "xdviodet_xd.csv.gz").scores, read_labels(
        shared / "annotations" / "xd_test.csv"
    )


def write_detectors(directory, scores, labels, copies):
    """Write five tables of XDVioDet's scores with independent noise, so that few scores tie, and the labels."""
    directory.mkdir()
    names = tuple(f"{copy}{name}" for copy in range(copies) for name in scores.videos)
    offsets = np.append(0, np.cumsum(np.tile(np.diff(scores.offsets), copies)))
    tiled = Scores(names, offsets, *(np.tile(column, copies) for column in (scores.start, scores.end, scores.score)))
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(0, 0.02 * (1 + seed), len(tiled.score))
        with (directory / f"{seed}.csv").open("w") as file:
            write_scores(file, replace(tiled, score=tiled.score + noise))
    intervals = {
        name: ";".join(f"{interval.start}-{interval.end}" for interval in labels.find(name).intervals)
        for name in scores.videos
    }
    rows = (f"{copy}{name},{text}\n" for copy in range(copies) for name, text in intervals.items())
    (directory / "labels.txt").write_text("video,intervals\n" + "".join(rows))
    return *sorted(directory.glob("*.csv")), "--labels", directory / "labels.txt"


def test_eval_five_detectors_with_all_intervals_meets_target(xd, tmp_path):
    seconds = {}
    for copies in 1, 10:
        files = write_detectors(tmp_path / str(copies), *xd, copies)
        seconds[copies], megabytes = measure_command("eval", *files, "--bootstrap", 1000, "--json")
        print(f"\n{800 * copies:,} videos: {seconds[copies]:.2f} s, {megabytes:.0f} MB")
    assert seconds[1] < MAX_SECONDS and seconds[10] < MAX_GROWTH * seconds[1]


def measure_median_seconds(call, rounds, clock=time.perf_counter):
    times = []
    for _ in range(rounds):
        start_time = clock()
        result = call()
        times.append(clock() - start_time)
    return np.median(times), result


@pytest.mark.parametrize("layout", ["a score a unit", "units repeated for each frame", "every frame different"])
def test_evaluate_arrays_in_memory_outpaces_scikit_learn(xd, layout):
    (scores, labels) = xd
    rng = np.random.default_rng(0)
    units = {}
    frames = {}
    masks = {}
    for name, rows in scores.iterate_videos():
        units[name] = scores.score[rows]
        frames[name] = np.repeat(units[name], scores.end[rows] - scores.start[rows])
        frames[name] += rng.normal(0, 0.01, len(frames[name])) * (layout == "every frame different")
        masks[name] = np.zeros(len(frames[name]), np.uint8)
        for interval in labels.find(name).intervals:
            masks[name][interval.start : interval.end] = 1
    y, score = (np.concatenate(list(arrays.values())) for arrays in (masks, frames))
    scores_input = units if layout == "a score a unit" else frames

    sklearn_s, expected = measure_median_seconds(
        lambda: (roc_auc_score(y, score), average_precision_score(y, score)), 3
    )
    vadscore_s, result = measure_median_seconds(lambda: evaluate(scores_input, masks), 9)
    all_metrics_s, _ = measure_median_seconds(lambda: evaluate(scores_input, masks).to_dict(), 3)
    print(
        f"\n{layout}: {vadscore_s * 1e3:.0f} ms, scikit-learn {sklearn_s * 1e3:.0f} ms, {sklearn_s / vadscore_s:.1f}×"
    )
    print(f"with every metric {all_metrics_s * 1e3:.0f} ms")
    assert (result.auroc, result.ap) == pytest.approx(expected, abs=1e-9)
    assert sklearn_s / vadscore_s >= MIN_SPEEDUP
