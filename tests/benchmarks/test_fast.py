"""The AUROC loss of a generative model's `--fast`, on published scores that are replayed instead of a model."""

from dataclasses import replace

import numpy as np
import pytest

from tests.bench.score_reader import read_scores
from tests.engine.replay import replay_scores
from vadscore import evaluate
from vadscore.bench.labels import read_labels
from vadscore.engine.scoring import policies

UCF_LABELS = "Temporal_Anomaly_Annotation.txt"
XD_LABELS = "annotations.txt"


@pytest.mark.parametrize(
    ("name", "labels"), [("urf_ucf", UCF_LABELS), ("urf_xd", XD_LABELS), ("xdviodet_xd", XD_LABELS)]
)
def test_fast_mean_over_phases_loses_at_most_one_auroc_point(shared, monkeypatch, name, labels):
    """Which fifth of the units is scored is arbitrary, so the figure is the mean over all five."""
    labels = read_labels(shared / "annotations" / labels)
    full_scores = read_scores(shared / "scores" / f"{name}.csv.gz", labels).scores
    fast_aurocs = []
    full_aurocs = np.array([100 * evaluate(full_scores, labels, smooth=sigma).auroc for sigma in (0, 8)])
    for phase in range(policies.GRID_STRIDE):
        monkeypatch.setattr(policies, "GRID_PHASE", phase)
        units = [unit for _, rows in full_scores.iterate_videos() for unit in replay_scores(full_scores.score[rows])]
        fast_scores = replace(full_scores, score=np.array([unit.score() for unit in units]))
        fast_aurocs.append([100 * evaluate(fast_scores, labels, smooth=sigma).auroc for sigma in (0, 8)])
    mean = np.mean(fast_aurocs, axis=0)
    print(
        f"\n{name}, unsmoothed and at σ 8: {full_aurocs.round(2)}; fast {mean.round(2)}, worst "
        f"{np.min(fast_aurocs, 0).round(2)}"
    )
    assert (full_aurocs - mean).max() <= 1
