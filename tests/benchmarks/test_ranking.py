"""How each model ranks the shared footage: pytest tests/benchmarks/test_ranking.py -s

Scoring takes minutes, and longer with SmolVLM2, so runs are kept in RANKING_RUNS if that is set.
"""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from vadscore import Scorer, evaluate, open_run
from vadscore.models.checkpoint import LARGE_DUAL_ENCODER, SMALL_DUAL_ENCODER, SMALL_MODEL

DETECTORS = {
    "base": {"model": SMALL_DUAL_ENCODER},
    "base-every-unit": {"model": SMALL_DUAL_ENCODER, "skip_still": False, "regions": False},
    "base-fp32": {"model": SMALL_DUAL_ENCODER, "precision": "fp32"},
    "large": {"model": LARGE_DUAL_ENCODER},
    "smolvlm": {"model": SMALL_MODEL},
}
SETS = {"ucf": {"smooth": 3}, "roads": {}, "falls": {}, "fights": {"level": "video"}}
BASELINE_AUROCS = [0.834, 0.809, 0.974, 0.767]


@pytest.fixture(scope="module")
def runs(shared, tmp_path_factory):
    directory = Path(os.environ.get("RANKING_RUNS") or tmp_path_factory.mktemp("runs"))

    def score_run(name, quiet=False):
        inputs = [
            *shared.glob("clips/*x264.mp4"),
            *(shared / "footage" / set_name for set_name in [*SETS, *["quiet"] * quiet]),
        ]
        Scorer(**DETECTORS[name]).score_into(directory / name, inputs, fast=name == "smolvlm")
        return directory / name

    return score_run


@pytest.fixture(scope="module")
def labels(shared, tmp_path_factory):
    files = {name: shared / "footage" / f"{name}.csv" for name in SETS}
    rows = [row for path in (files["ucf"], shared / "clips" / "clips.csv") for row in csv.DictReader(path.open())]
    lines = [f"{row['video']},{row['frames']},{row['class']},{row['intervals']}\n" for row in rows if row["class"]]
    files["ucf"] = tmp_path_factory.mktemp("labels") / "ucf.csv"
    files["ucf"].write_text("video,frames,class,intervals\n" + "".join(lines))
    return files


def compute_aurocs(name, run, labels):
    results = [evaluate(run, labels[set_name], subset=True, bootstrap=1000, **SETS[set_name]) for set_name in SETS]
    cells = ["{:.3f} [{:.2f}, {:.2f}]".format(result.auroc, *result.intervals["auroc"]) for result in results]
    values = np.array([result.auroc for result in results])
    print(f"\n| {name} | {' | '.join(cells)} | {values.mean():.3f} |")
    return values


def test_auroc_default_model_meets_targets(runs, labels):
    aurocs = compute_aurocs("base", runs("base"), labels)
    phrase_result = evaluate(
        runs("base"), labels["fights"], subset=True, level="video", ask="people fighting", bootstrap=1000
    )
    print(f"people fighting: {phrase_result.auroc:.3f} {np.round(phrase_result.intervals['auroc'], 2)}")
    assert aurocs.mean() >= 0.88 and (aurocs >= np.array(BASELINE_AUROCS) - 0.01).all() and phrase_result.auroc >= 0.88


def test_auroc_default_selection_is_close_to_every_unit(runs, labels):
    differences = compute_aurocs("base", runs("base"), labels) - compute_aurocs(
        "every unit", runs("base-every-unit"), labels
    )
    table = open_run(runs("base", quiet=True)).table().to_pandas()
    still_fraction = table[table.video == "night_lane"].still.mean()
    print(f"AUROC changed by {differences.round(4)}")
    print(f"still: {table.still.mean():.1%} of all units and {still_fraction:.1%} of night_lane")
    assert np.abs(differences).max() <= 0.005 and still_fraction >= 0.9


def test_int8_scores_correlate_with_float32(runs, labels):
    compute_aurocs("float32", runs("base-fp32", quiet=True), labels)
    tables = [open_run(runs(name, quiet=True)).table().to_pandas() for name in ("base", "base-fp32")]
    merged = tables[0].merge(tables[1], on=["video", "start"])
    print(
        f"rank correlation {(correlation := spearmanr(merged.score_x, merged.score_y)[0]):.4f} over {len(merged)} units"
    )
    assert correlation >= 0.99


@pytest.mark.parametrize("name", ["large", "smolvlm"])
def test_auroc_other_models_is_above_chance(runs, labels, name):
    assert compute_aurocs(name, runs(name), labels).mean() > 0.5
