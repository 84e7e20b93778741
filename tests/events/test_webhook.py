import logging
from contextlib import closing

import pytest

from tests.events.helpers import START_TIME, list_events
from tests.factories.runs import YES_NO, make_metadata, make_unit
from tests.servers import HttpServer, wait_until
from vadscore import forget
from vadscore.errors import VadscoreError
from vadscore.events import alerts, webhook
from vadscore.events.alerts import AlertLog
from vadscore.events.event import EVENT_KEYS
from vadscore.events.identity import mark_event
from vadscore.events.monitor import CameraMonitor, close_unfinished_events
from vadscore.events.rules import AlertOptions, AlertRule
from vadscore.events.webhook import WebhookClient, WebhookWorker
from vadscore.store.json_lines import read_json_lines
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter


@pytest.fixture
def live_alerts(tmp_path):
    """The alerts of a live camera whose rows are in `tmp_path`: two whole events, and the start of a third."""
    monitor = CameraMonitor(tmp_path, AlertRule(YES_NO, 0.5, adaptive=True))
    raised = []
    with RunWriter(tmp_path, make_metadata()) as writer:
        video = Video("door", "rtsp://door", start_time=START_TIME, camera="door", id=writer.claim_video("door"))
        for index in range(106):
            unit = make_unit(index, {20: 0.6, 21: 0.9, 60: 0.7, 100: 0.6, 105: 0.8}.get(index, 0.01))
            writer.append_unit(video, unit)
            raised += [alert for alert, _ in monitor.process_unit(video, unit, None)]
    assert [alert.kind for alert in raised] == ["start", "end", "start", "end", "start"]
    return raised


@pytest.fixture
def server(monkeypatch):
    """Responds with its `statuses`, and then with 200."""
    monkeypatch.setattr(webhook, "RETRY_DELAYS_S", (0, 0, 0.01))

    def respond(request):
        request.write_response(server.statuses.pop(0) if server.statuses else 200, {"Location": "/other"})

    with closing(HttpServer({"/s3cr3t": respond})) as server:
        server.statuses = []
        server.hook_url = server.get_url("/s3cr3t?key=s3cr3t", "me:s3cr3t@")
        yield server


def start_worker(run, server, new_alerts=()):
    alert_log = AlertLog(run, [server.hook_url])
    worker = WebhookWorker(WebhookClient(server.hook_url), alert_log)
    for alert in new_alerts:
        alert_log.record(alert)
        worker.send(alert)
    return worker


def test_send_unavailable_receiver_gets_all_alerts_in_order_later(tmp_path, live_alerts, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.statuses += [503] * 8
    worker = start_worker(tmp_path, server, live_alerts)
    wait_until(lambda: len(server.posted) == 13)
    assert worker.close(60) == 0
    assert server.posted[8:] == [alert.to_json() for alert in live_alerts]
    assert server.requests[0][1]["Authorization"] == "Basic bWU6czNjcjN0"
    assert caplog.text.count("status 503") == 1 and "s3cr3t" not in caplog.text
    assert not any(b"s3cr3t" in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


@pytest.mark.parametrize(("statuses", "pending_count"), [([302], 0), ([404], 0), ([500] * 4, 1)])
def test_send_refused_alert_does_not_block_next(tmp_path, live_alerts, server, statuses, pending_count):
    server.statuses += statuses
    worker = start_worker(tmp_path, server, live_alerts[:2])
    wait_until(lambda: len(server.posted) == len(statuses) + 1)
    assert worker.close(60) == 1
    assert [path for path, _ in server.requests] == ["/s3cr3t?key=s3cr3t"] * (len(statuses) + 1)
    assert len(AlertLog(tmp_path).list_pending(server.hook_url)) == pending_count


def test_worker_after_restart_posts_pending_alerts_once(tmp_path, live_alerts, server):
    server.statuses += [200] + [503] * 10_000
    assert start_worker(tmp_path, server, live_alerts).close(60) == 4
    server.statuses.clear()
    server.posted.clear()
    workers = [start_worker(tmp_path, server) for _ in range(3)]
    assert [worker.close(60) for worker in workers] == [0, 0, 0]
    assert server.posted == [alert.to_json() for alert in live_alerts[1:]]


def test_send_unwritable_run_still_posts(tmp_path, live_alerts, server, monkeypatch):
    def fail_write(_):
        raise VadscoreError("the disk is full")

    monkeypatch.setattr(alerts, "write_state", fail_write)
    alert_log = AlertLog(tmp_path, [server.hook_url])
    worker = WebhookWorker(WebhookClient(server.hook_url), alert_log)
    with pytest.raises(VadscoreError, match="disk is full"):
        alert_log.record(live_alerts[0])
    worker.send(live_alerts[0])
    assert worker.close(60) == 0
    assert server.posted == [live_alerts[0].to_json()]


def test_events_new_after_watch_posts_only_undelivered_with_same_schema(tmp_path, live_alerts, server):
    server.statuses += [200, 200, 404, 404]
    start_worker(tmp_path, server, live_alerts).close(60)
    (event,) = list_events(tmp_path, "--new", "--webhook", server.hook_url)
    assert server.posted[5:] == [event] == [live_alerts[3].to_json() | {"rank": 1, "alert": "start"}]
    assert list(event) == list(EVENT_KEYS)
    assert server.posted[1] == {
        "alert": "end",
        "id": server.posted[0]["id"],
        "source_type": "incident",
        "video": "door",
        "camera": "door",
        "source": "rtsp://door",
        "question": "yes-no",
        "threshold": 0.5,
        "score": pytest.approx(0.9),
        "start": 320,
        "end": 352,
        "start_s": 10,
        "peak_s": 10.75,
        "end_s": 11,
        "time": "2023-11-14T22:15:10.000+00:00",
        "peak_time": "2023-11-14T22:15:10.750+00:00",
        "end_time": "2023-11-14T22:15:11.000+00:00",
    } | dict.fromkeys(("rank", "label", "time_source", "mark", "picture", "box", "zone", "reason"))


def test_close_unfinished_events_after_kill_ends_event_at_last_stored_row(tmp_path, live_alerts):
    alert_log = AlertLog(tmp_path)
    for alert in live_alerts:
        alert_log.record(alert.with_picture("pictures/a.jpg"))
    assert close_unfinished_events(tmp_path, ["yard"], AlertOptions()) == []
    mark_event(tmp_path, live_alerts[-1].event.id, "true")
    (end,) = close_unfinished_events(tmp_path, ["door"], AlertOptions())
    assert end.to_json()["mark"] == "true"
    assert (end.kind, end.event.id, end.picture) == ("end", live_alerts[-1].event.id, "pictures/a.jpg")
    assert (end.event.start_s, end.event.end_s, end.event.score) == (50, 53, pytest.approx(0.8))
    alert_log.record(end)
    assert close_unfinished_events(tmp_path, ["door"], AlertOptions()) == []


def test_forget_before_trims_alerts_file_and_pending_alerts(tmp_path, live_alerts):
    alert_log = AlertLog(tmp_path, ["broker"])
    for alert in live_alerts:
        alert_log.record(alert)
    forget(tmp_path, before="2023-11-14T22:15:20Z")
    expected = [alert.to_json() for alert in live_alerts[2:]]
    assert [alert.to_json() for alert in alert_log.list_pending("broker")] == expected
    assert list(read_json_lines(tmp_path / "alerts.jsonl")) == [{"format": 1} | payload for payload in expected]
