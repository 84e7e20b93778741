"""Frame AUROC of `unusual` with the real model, against a named baseline and against the camera's own past.

pytest tests/benchmarks/test_unusual.py -s
"""

from dataclasses import replace

import numpy as np
import pytest

from vadscore import Scorer, baseline, evaluate
from vadscore.scores.run import open_question
from vadscore.scores.unusual.monitor import UnusualMonitor
from vadscore.scores.unusual.run_scores import iterate_timelines

MIN_AUROC = 0.98
MAX_OWN_PAST_LOSS = 0.02


def score_as_one_timeline(*run_directories):
    """Feed all videos to one monitor, five seconds apart, and return the scores of the last run."""
    monitor = UnusualMonitor()
    start_time = 1e9
    for run in map(open_question, run_directories):
        rows = run.answers()
        score = np.zeros(len(rows.unit))
        for _, row_indices, batch in iterate_timelines(run, rows):
            parts = monitor.add_units(replace(batch, times=batch.times + start_time))
            score[row_indices] = np.concatenate([part.score for part in parts])
            start_time += rows.end_s[row_indices[-1]] + 5
    return replace(rows.compute_scores(), score=score)


def measure_aurocs(normal_run, test_run, labels):
    baseline(normal_run, into=[test_run])
    own_past = score_as_one_timeline(normal_run, test_run)
    return evaluate(test_run, labels, select="unusual").auroc, evaluate(own_past, labels).auroc


@pytest.mark.parametrize("camera", ["umn1", "ped2"])
def test_unusual_fixed_camera_meets_auroc_target(shared, tmp_path, camera):
    scorer = Scorer()
    for split in "normal", "test":
        scorer.score_into(tmp_path / split, shared / "scenes" / camera / split)
    named, own_past = measure_aurocs(tmp_path / "normal", tmp_path / "test", shared / "scenes" / camera / "labels.csv")
    print(f"\n{camera}: {named:.3f} with a named baseline, {own_past:.3f} from its own past")
    assert own_past >= named - MAX_OWN_PAST_LOSS
    assert named >= MIN_AUROC
