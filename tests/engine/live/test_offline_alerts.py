"""`watch` raises `offline` alerts for a camera that is down."""

from tests.engine.live.helpers import run_watch, wait_for_rows
from tests.servers import wait_until
from vadscore import Scorer, find_events
from vadscore.events.sources import offline


def test_watch_camera_that_stops_and_returns_raises_one_offline_event(tiny_siglip, rtsp, run, monkeypatch):
    monkeypatch.setattr(offline, "MIN_DURATION_S", 0.2)
    alerts = []

    def list_offline_alerts():
        return [alert for alert in alerts if alert.event.source_type == "offline" and alert.event.start_s > 0]

    with run_watch(Scorer(tiny_siglip, regions=False), {"a": rtsp.get_url()}, run, on_alert=alerts.append):
        wait_for_rows(run, "a", 2)
        rtsp.close()
        wait_until(list_offline_alerts)
        rtsp.start()
        wait_until(lambda: len(list_offline_alerts()) == 2)
    start, end = list_offline_alerts()
    assert (start.kind, end.kind, start.event.id, end.event.label) == ("start", "end", end.event.id, "down")
    (stored,) = (event for event in find_events(run, type="offline") if event.start_s > 0)
    assert (stored.id, stored.start_s, stored.end_s) == (end.event.id, end.event.start_s, end.event.end_s)
