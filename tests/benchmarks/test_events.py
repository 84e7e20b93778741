"""Events in a million units, beside the same rule written with SciPy and pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, signal

from tests.factories.runs import write_run
from vadscore.engine.search import find_events

THRESHOLD = 0.3


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    log_odds = signal.lfilter([0.44], [1, -0.9], np.random.default_rng(0).normal(size=(100, 10_000)))
    videos = {f"cam{index}": 1 / (1 + np.exp(3 - row)) for index, row in enumerate(log_odds)}
    return write_run(tmp_path_factory.mktemp("million"), videos)


def find_events_with_scipy(run):
    table = pd.read_parquet(run / "scores")
    event_tables = []
    likelihood = np.exp(np.stack(table["loglik"]), dtype=np.float64)
    table["score"] = likelihood[:, 1] / likelihood.sum(axis=1)
    for name, rows in table.groupby("video"):
        is_above = rows["score"].to_numpy() >= THRESHOLD
        labels, _ = ndimage.label(ndimage.binary_dilation(is_above, np.ones(10)))
        events = rows[is_above].groupby(labels[is_above]).agg({"start_s": "min", "end_s": "max", "score": "max"})
        event_tables.append(events.assign(video=name))
    return pd.concat(event_tables).sort_values("score", ascending=False)


def test_find_events_with_scipy_gives_same_count(benchmark, run):
    assert len(benchmark(find_events_with_scipy, run)) == len(find_events(run, threshold=THRESHOLD))


@pytest.mark.parametrize("selection", ["threshold", "top", "rate"])
def test_find_events_million_units(benchmark, run, selection):
    rate = {"normal": run, "false_alarms_per_hour": 1}
    assert benchmark(find_events, run, **{"threshold": {"threshold": THRESHOLD}, "top": {}, "rate": rate}[selection])
