from contextlib import closing

import numpy as np
import pytest

from tests.factories.runs import write_run
from vadscore import find_events
from vadscore.events.identity import mark_event
from vadscore.server import query_cache
from vadscore.server.query_cache import QueryCache


@pytest.fixture
def cache(tmp_path):
    write_run(tmp_path, {"a": np.r_[0.1, 0.9, 0.1], "b": np.r_[0.1, 0.1, 0.7]})
    with closing(QueryCache(tmp_path)) as cache:
        yield cache


def test_list_events_on_small_run_follows_every_change(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(query_cache, "MIN_REUSED_DURATION_S", np.inf)
    for name in "cd":
        for options in {}, {"top": 1}, {"threshold": 0.8}, {"merge": 0, "readout": "gen"}, {"select": "yes-no"}:
            assert cache.list_events(False, options) == find_events(tmp_path, **options)
        write_run(tmp_path, {name: [0.1, 0.95]})


def test_list_events_on_slow_run_lags_by_bounded_time_but_has_current_marks(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(query_cache, "MIN_REUSED_DURATION_S", 0)
    monkeypatch.setattr(query_cache, "MAX_STALE_S", np.inf)
    mark_event(tmp_path, cache.list_events(False, {})[0], "true")
    write_run(tmp_path, {"c": [0.1, 0.95]})
    assert [(event.video, event.mark) for event in cache.list_events(False, {})] == [("a", "true"), ("b", None)]
    monkeypatch.setattr(query_cache, "MAX_STALE_S", 0)
    assert [event.video for event in cache.list_events(False, {})] == ["c", "a", "b"]
