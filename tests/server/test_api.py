import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.commands import run_cli
from tests.factories.videos import read_frame_number, render_frame, write_clip
from tests.server.helpers import open_alert_stream, run_server
from tests.servers import wait_until
from vadscore import Scorer, VadscoreError, find_events
from vadscore.server.routes import scoring


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("upload") / "a.mp4", 96)


@pytest.fixture
def gated_scorer(api, monkeypatch):
    """Make uploads pause after their first unit until the returned event is set, and then fail."""
    released = threading.Event()
    scorer = api.server.service.scorer
    score = scorer.score

    def score_and_pause(video):
        yield next(score(video))
        released.wait(90)
        raise VadscoreError("the model failed")

    monkeypatch.setattr(scorer, "score", score_and_pause)
    monkeypatch.setattr(scoring, "STREAMING_DELAY_S", 0)
    yield released
    released.set()


def test_score_concurrent_uploads_match_the_scorer_and_store_nothing(api, clip, tiny_siglip, recorded_run):
    expected_units = list(Scorer(tiny_siglip).score(clip))
    segments = sorted((recorded_run / "scores").iterdir())
    with ThreadPoolExecutor(4) as pool:
        bodies = list(pool.map(lambda _: api.post("/api/score", content=clip.read_bytes()).json(), range(4)))
    for body in bodies:
        assert body == {
            "units": [
                {key: getattr(unit, key) for key in ("start", "end", "start_s", "end_s")}
                | {"score": pytest.approx(unit.score(), rel=1e-4), "label": unit.label()}
                for unit in expected_units
            ]
        }
    assert sorted((recorded_run / "scores").iterdir()) == segments


def test_score_image_returns_one_unit(api, tiny_siglip):
    png = io.BytesIO()
    Image.fromarray(render_frame(3)).save(png, "PNG")
    [unit] = api.post("/api/score", content=png.getvalue()).json()["units"]
    assert unit["score"] == pytest.approx(next(Scorer(tiny_siglip).score(png.getvalue())).score(), rel=1e-4)


def test_score_unusable_body_or_reference_to_a_file_returns_422(api, clip):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:3,\nfile:{clip}\n#EXT-X-ENDLIST\n"
    for body in "", "not a video", str(clip), playlist, f"ffconcat version 1.0\nfile '{clip}'\n":
        response = api.post("/api/score", content=body)
        assert response.status_code == 422 and "the upload" in response.json()["detail"], body


def test_score_oversized_or_overlong_upload_returns_413(api, tmp_path):
    oversized = bytes((1 << 20) + 1)
    overlong = write_clip(tmp_path / "long.mp4", 24, fps=2).read_bytes()
    for content in oversized, iter([oversized]), overlong:
        response = api.post("/api/score", content=content)
        assert response.status_code == 413 and "limit" in response.json()["detail"]


def test_score_slow_upload_streams_units_and_a_full_queue_returns_429(api, clip, gated_scorer):
    request = api.build_request("POST", "/api/score", content=clip.read_bytes())
    responses = [api.send(request, stream=True) for _ in range(4)]
    assert api.send(request).status_code == 429
    chunks = responses[0].iter_text()
    text = ""
    while '"score"' not in text:
        text += next(chunks)
    gated_scorer.set()
    body = json.loads(text + "".join(chunks))
    assert (len(body["units"]), body["error"]) == (1, "the model failed")
    for response in responses:
        response.close()
    wait_until(lambda: not any(thread.name == "upload" for thread in threading.enumerate()))
    assert api.post("/api/score", content="not a video").status_code == 422  # The slots are free again.


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"top": 1},
        {"type": "incident", "threshold": 0, "min_duration": 1},
        {"threshold": 0, "camera": "yard"},
        {"ask": "a dog"},
        {"since": "2024-01-01", "until": "2024-01-04"},
    ],
)
def test_events_match_the_command_line(api, recorded_run, query):
    options = [word for name, value in query.items() for word in (f"--{name.replace('_', '-')}", value)]
    expected = json.loads(run_cli("events", recorded_run, "--json", *options).stdout)
    assert expected and api.get("/api/events", params=query).json() == expected


def test_events_paging_keeps_ranks_and_reports_the_total(api):
    events = api.get("/api/events").json()
    response = api.get("/api/events", params={"offset": 1, "limit": 1})
    assert response.json() == events[1:2] and response.headers["X-Total-Count"] == str(len(events))
    assert api.get("/api/events", params={"like": events[0]["id"]}).json()[0]["question"].startswith("like")
    assert api.get("/api/events?like_camera=gate").json()[0]["question"].startswith("like")


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [
        ("/api/events?threshold=2", 400),
        ("/api/events?top=x", 422),
        ("/api/events?normal=run", 422),
        ("/api/events?like=picture.jpg", 404),
        ("/api/events?camera=shed", 404),
        ("/api/events/unknown/clip", 404),
        ("/api/cameras/picture?camera=shed", 404),
    ],
)
def test_invalid_request_returns_a_json_error(api, path, expected_status):
    response = api.get(path)
    assert response.status_code == expected_status and isinstance(response.json()["detail"], str)


def test_event_picture_and_clip_show_its_footage(api):
    event = api.get("/api/events").json()[0]
    picture = Image.open(io.BytesIO(api.get(f"/api/events/{event['id']}/picture").content))
    assert abs(read_frame_number(np.asarray(picture)) - 30 * event["peak_s"]) <= 1
    clip = api.get(f"/api/events/{event['id']}/clip").content
    with av.open(io.BytesIO(clip)) as container:
        assert len(list(container.decode(video=0))) == 96
    partial = api.get(f"/api/events/{event['id']}/clip", headers={"Range": "bytes=4-11"})
    assert (partial.status_code, partial.content) == (206, clip[4:12])


def test_mark_is_stored_in_the_run_and_known_to_another_server(api, recorded_run, tiny_siglip):
    event_id = api.get("/api/events").json()[0]["id"]
    assert api.put(f"/api/events/{event_id}/mark", json={"mark": "false"}).json()["mark"] == "false"
    assert {event.id: event.mark for event in find_events(recorded_run)}[event_id] == "false"
    assert [event["id"] for event in api.get("/api/events?mark=false").json()] == [event_id]
    assert api.put(f"/api/events/{event_id}/mark", json={"mark": "maybe"}).status_code == 422
    with run_server(recorded_run, tiny_siglip, wait=False) as other:
        assert other.get(f"/api/events/{event_id}").json()["mark"] == "false"
        assert other.put(f"/api/events/{event_id}/mark", json={"mark": None}).json()["mark"] is None
    assert api.get("/api/events?mark=false").json() == []


def test_cameras_of_files_are_recorded_and_have_a_picture(api):
    assert {name: camera["state"] for name, camera in api.get("/api/cameras").json().items()} == {
        "gate": "recorded",
        "yard": "recorded",
    }
    assert Image.open(io.BytesIO(api.get("/api/cameras/picture?camera=gate").content)).size == (64, 48)


def test_stream_replays_missed_alerts_and_limits_its_clients(api):
    broadcast = api.server.service.broadcast
    with open_alert_stream(api) as alerts:
        broadcast.publish({"number": 1})
        first_id, payload = next(alerts)
        broadcast.publish({"number": 2})
        with open_alert_stream(api, **{"Last-Event-ID": first_id}) as resumed_alerts:
            assert (payload, next(resumed_alerts)[1]) == ({"number": 1}, {"number": 2})
            assert api.get("/api/stream").status_code == 429
    wait_until(lambda: broadcast.client_count == 0)


def test_metrics_count_units_and_requests_by_route(api, clip):
    def read_samples():
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }

    key = "vadscore_units_total", "upload"
    unit_count = read_samples()[key]
    api.post("/api/score", content=clip.read_bytes())
    samples = read_samples()
    assert samples[key] == unit_count + 6 and samples[("vadscore_ready",)] == 1
    assert samples["vadscore_request_seconds_count", "/api/score", "200"] >= 1


def test_missing_model_gives_503_while_the_run_stays_readable(recorded_run, tmp_path):
    with run_server(recorded_run, tmp_path / "missing", wait=False) as client:
        wait_until(lambda: "missing" in client.get("/api/status").json()["detail"])
        assert client.get("/health").status_code == client.post("/api/score", content=b"x").status_code == 503
        assert client.get("/api/events").json()
