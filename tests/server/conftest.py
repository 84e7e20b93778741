import httpx
import pytest

from tests.factories.videos import write_clip
from tests.server.helpers import run_server
from vadscore import Scorer
from vadscore.server import follower, guard, service
from vadscore.server.settings import Limits


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(guard, "WRONG_TOKEN_DELAY_S", 0.0)
    monkeypatch.setattr(follower, "MIN_SCAN_INTERVAL_S", 0.1)
    monkeypatch.setattr(service, "POLL_INTERVAL_S", 0.05)


@pytest.fixture(scope="package")
def recorded_run(tmp_path_factory, tiny_siglip):
    directory = tmp_path_factory.mktemp("recorded")
    for name in "gate", "yard":
        (directory / name).mkdir()
        write_clip(directory / name / "2024-01-02_03-04-05.mp4", 96)
    Scorer(tiny_siglip).score_into(directory / "run", [directory / "gate", directory / "yard"])
    return directory / "run"


@pytest.fixture(scope="package")
def api(recorded_run, tiny_siglip):
    """A client of a server that has two recorded cameras and small limits."""
    limits = Limits(upload_bytes=1 << 20, upload_duration_s=10, upload_count=4, stream_count=2)
    with run_server(recorded_run, tiny_siglip, limits=limits) as client:
        yield client


@pytest.fixture
def anonymous(api):
    with httpx.Client(base_url=api.base_url, trust_env=False) as client:
        yield client
