from contextlib import closing

import pytest

from tests.engine.live.helpers import FPS, NATIVE_FPS_RANGE
from tests.factories.videos import write_clip
from tests.servers import HttpServer, RtspServer, write_looped_clip
from vadscore.engine.scoring import sampling


@pytest.fixture(autouse=True)
def native_fps_range(monkeypatch):
    monkeypatch.setattr(sampling, "NATIVE_FPS_RANGE", NATIVE_FPS_RANGE)


@pytest.fixture
def http():
    with closing(HttpServer({})) as server:
        yield server


@pytest.fixture(scope="session")
def segment(tmp_path_factory):
    """An MPEG-TS file of 40 numbered frames and 0.4 seconds."""
    return write_clip(tmp_path_factory.mktemp("segment") / "a.ts", 40, fps=100)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return write_looped_clip(tmp_path_factory.mktemp("camera") / "clip.mp4", 120, FPS)


@pytest.fixture
def rtsp(clip):
    with closing(RtspServer(clip)) as server:
        yield server


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"
