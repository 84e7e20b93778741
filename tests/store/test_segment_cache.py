from pathlib import Path

import pytest

from tests.factories.runs import write_run
from tests.store.test_segments import read_content, write_dated_run
from vadscore import forget
from vadscore.store.segment_cache import SegmentCache, cache_segments


@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("max_bytes", [0, 8000, 10**9])
def test_open_run_with_cache_follows_changes_within_its_limit(tmp_path, max_bytes):
    write_dated_run(tmp_path)
    alias = tmp_path / "scores" / ".."  # Another name for the run, which is read without the cache.
    with cache_segments(tmp_path, max_bytes) as cache:
        for change in (lambda: forget(tmp_path, before="1970-01-01T01:00Z"), lambda: write_run(tmp_path, {"a": [0.5]})):
            assert read_content(tmp_path) == read_content(alias)
            change()
            assert read_content(tmp_path) == read_content(alias)
            assert 0 < cache.size_bytes <= max_bytes or cache.size_bytes == max_bytes == 0


def test_get_or_compute_when_full_keeps_newest_segments():
    cache = SegmentCache(20)
    computed = []
    for name in "123123":
        cache.get_or_compute(Path(name), "key", lambda: computed.append(name), lambda _: 10)  # noqa: B023
    assert "".join(computed) == "1231"
