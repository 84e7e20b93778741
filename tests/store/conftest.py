import pytest

from vadscore.store import index


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(index, "MAX_SEGMENT_ROWS", 40)
