import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.events.helpers import DAY_S, START_TIME, add_recording, list_events, make_scores
from tests.factories.recordings import add_video
from tests.factories.runs import YES_NO
from tests.servers import HttpServer
from vadscore import NotFoundError, UsageError, find_events, forget, open_run
from vadscore.engine.search import detect_alert_events
from vadscore.events.delivery import EventDelivery
from vadscore.events.identity import mark_event
from vadscore.events.spans import SpanIndex
from vadscore.events.webhook import WebhookClient
from vadscore.store.event_tables import VideoSpan
from vadscore.store.files import compute_key
from vadscore.store.questions import build_phrase_question
from vadscore.store.site import CameraConfig
from vadscore.store.writer import RunWriter

ONE_EVENT = make_scores(60, (10, 15, 0.9))


def forget_before(run, position_s):
    return forget(run, before=datetime.fromtimestamp(START_TIME + position_s, UTC))


def update_records(run, shift_s=0, **changes):
    """Rewrite all records, as a corrected site file does."""
    with RunWriter(run, open_run(run).card) as writer:
        for video in list(writer.videos.values()):
            writer.update_video(video.name, replace(video, start_time=video.start_time + shift_s, **changes))


def list_ids(run):
    return [event.id for event in find_events(run, threshold=0.5)]


@pytest.fixture
def server():
    with closing(HttpServer({"/hook": b""})) as server:
        yield server


def test_event_id_survives_growth_corrections_and_retention(tmp_path):
    add_recording(tmp_path, "b", make_scores(60, (0, 60, 0.9)), 60)
    (event,) = list_events(tmp_path, "--new")
    mark_event(tmp_path, event["id"], "true")
    changes = [
        lambda: add_recording(tmp_path, "a", make_scores(60, (50, 60, 0.9)), 0),  # A late file extends it backwards.
        lambda: add_recording(tmp_path, "c", make_scores(30, (0, 30, 0.9)), 120),
        lambda: add_recording(tmp_path, "c", make_scores(60, (0, 40, 0.9)), 120, digest="grown"),
        lambda: update_records(tmp_path, shift_s=-3600),
        lambda: update_records(tmp_path, camera="front gate"),
        lambda: forget_before(tmp_path, 120 - 3600),
    ]
    for change in changes:
        change()
        assert list_events(tmp_path, "--new") == []
        assert [(event.id, event.mark) for event in find_events(tmp_path, threshold=0.5)] == [(event["id"], "true")]
    assert set(open_run(tmp_path).videos) == {"c"}


def test_events_new_after_retention_lowers_old_thresholds_lists_nothing(tmp_path):
    rng = np.random.default_rng(0)
    for day in range(4):
        scores = np.where(np.arange(1440) % 5, 0.01, rng.uniform(0.5, 0.9, 1440))
        add_recording(tmp_path, f"day{day}", scores, day * DAY_S, unit_s=60)
    delivered = {(event["video"], event["start"]) for event in list_events(tmp_path, "--new")}
    forget_before(tmp_path, 3 * DAY_S)
    assert {(event.video, event.start) for event in detect_alert_events(tmp_path)[0].events} - delivered
    assert list_events(tmp_path, "--new") == []


def test_events_new_after_time_zone_correction_delivers_event_at_former_time_of_another(tmp_path):
    add_recording(tmp_path, "a", ONE_EVENT, 3600)
    assert len(list_events(tmp_path, "--new")) == 1
    update_records(tmp_path, shift_s=-3600)
    add_recording(tmp_path, "b", ONE_EVENT, 3600)
    assert [event["video"] for event in list_events(tmp_path, "--new")] == ["b"]


@pytest.mark.parametrize("start_s", [0, None])
def test_events_new_recording_under_new_video_id_is_not_repeated(tmp_path, start_s):
    add_recording(tmp_path, "a.partial", ONE_EVENT, start_s, digest="content")
    (event,) = list_events(tmp_path, "--new")
    with RunWriter(tmp_path, open_run(tmp_path).card) as writer:
        writer.remove_video("a.partial")
    add_recording(tmp_path, "a", ONE_EVENT, start_s, digest="content")
    assert list_events(tmp_path, "--new") == []
    assert list_ids(tmp_path) == [event["id"]]


def test_events_new_copy_on_another_camera_is_delivered(tmp_path):
    (tmp_path / "shop.mp4").touch()
    run = add_recording(tmp_path / "run", "shop", ONE_EVENT, digest="content", source=str(tmp_path / "shop.mp4"))
    add_recording(run, "shop/cam1", ONE_EVENT, 0, "shop/cam1")
    assert len(list_events(run, "--new")) == 2
    add_recording(run, "warehouse", ONE_EVENT, digest="content")
    add_recording(run, "warehouse/cam1", ONE_EVENT, 0, "warehouse/cam1")
    assert len(list_events(run, "--new")) == 2


def test_events_new_other_threshold_lists_only_undelivered(tmp_path):
    add_recording(tmp_path, "a", make_scores(100, (10, 40, 0.6), (10, 12, 0.9), (38, 40, 0.9), (70, 72, 0.3)))
    assert [event["start_s"] for event in list_events(tmp_path, "--new")] == [10]
    assert list_events(tmp_path, "--new", "--threshold", 0.8) == []
    assert [event["start_s"] for event in list_events(tmp_path, "--new", "--threshold", 0.2)] == [70]
    assert len({event.id for event in find_events(tmp_path, threshold=0.8)}) == 2


def test_events_new_long_event_of_other_destination_hides_nothing(tmp_path, server):
    add_recording(tmp_path, "a", make_scores(60, (10, 12, 0.9), base=0.3), 0)
    strict = ("--new", "--threshold", 0.8, "--webhook", server.get_url("/hook"))
    list_events(tmp_path, *strict)
    add_recording(tmp_path, "b", make_scores(60, (10, 12, 0.9), base=0.3), 60)
    assert len(list_events(tmp_path, "--new", "--threshold", 0.2)) == 1
    list_events(tmp_path, *strict, "--since", "2023-11-14T22:16Z")
    assert [event["video"] for event in server.posted] == ["a", "b"]
    assert len({event["id"] for event in server.posted}) == 2


def test_events_new_filtered_call_leaves_other_events_new(tmp_path):
    add_recording(tmp_path, "gate", make_scores(600, (10, 15, 0.9), (500, 505, 0.9)), 0)
    add_recording(tmp_path, "yard", ONE_EVENT, 0, "yard")
    assert len(list_events(tmp_path, "--new", "--camera", "gate", "--since", "2023-11-14T22:20Z")) == 1
    assert [event["start_s"] for event in list_events(tmp_path, "--new")] == [10, 10]


def test_events_new_incident_that_fast_missed_is_delivered_once_scored(tmp_path):
    add_video(tmp_path, "a", make_scores(60), interpolated=range(10, 15))
    assert list_events(tmp_path, "--new") == []
    add_recording(tmp_path, "a", ONE_EVENT)
    assert len(list_events(tmp_path, "--new")) == 1


@pytest.mark.parametrize(("end_s", "later_count"), [(60, 0), (30, 1)])
def test_events_new_possible_continuation_of_unfinished_file_waits(tmp_path, end_s, later_count):
    add_recording(tmp_path, "a", make_scores(20, (10, 20, 0.9)), 0, frame_count=None)
    add_recording(tmp_path, "b", make_scores(60, (0, 5, 0.9), (30, 35, 0.9)), 60)
    assert [event["start_s"] for event in list_events(tmp_path, "--new")] == [10, 30]
    add_recording(tmp_path, "a", make_scores(60, (10, end_s, 0.9)), 0)
    assert len(list_events(tmp_path, "--new")) == later_count


def test_events_new_alerts_on_phrases_of_each_camera(tmp_path):
    cameras = [CameraConfig("gate", ask=("a fox",))]
    scores = {YES_NO: ONE_EVENT, build_phrase_question("a fox"): make_scores(60, (12, 20, 0.95))}
    for camera in "gate", "yard":
        add_recording(tmp_path, camera, scores, 0, camera, cameras=cameras)
    events = list_events(tmp_path, "--new")
    expected = [("gate", "a fox", 0.8), ("gate", "yes-no", 0.5), ("yard", "yes-no", 0.5)]
    assert [(event["camera"], event["question"], event["threshold"]) for event in events] == expected
    assert list_events(tmp_path, "--new") == []


def test_events_webhook_variable_applies_only_with_new(tmp_path, server, monkeypatch):
    monkeypatch.setenv("VADSCORE_WEBHOOK", server.get_url("/hook"))
    add_recording(tmp_path, "a", ONE_EVENT)
    assert len(list_events(tmp_path)) == len(list_events(tmp_path, "--new", "--webhook", "")) == 1
    assert server.posted == []
    assert list_events(tmp_path, "--new") == server.posted != []


def test_events_new_event_that_causes_status_500_does_not_block_others(tmp_path):
    add_recording(tmp_path, "a", make_scores(60, (10, 15, 0.9), (40, 45, 0.8)))
    statuses = iter([500, 200, 200])
    with closing(HttpServer({"/hook": lambda request: request.write_response(next(statuses))})) as server:
        for status in 1, 0, 0:
            list_events(tmp_path, "--new", "--webhook", server.get_url("/hook"), status=status)
    assert [event["start_s"] for event in server.posted] == [10, 40, 10]


def test_post_events_concurrent_senders_post_each_event_once(tmp_path, server):
    add_recording(tmp_path, "a", make_scores(200, *((start, start + 1, 0.9) for start in range(0, 200, 20))))
    url = server.get_url("/hook")
    deliveries = [EventDelivery(tmp_path, url, detect_alert_events(tmp_path)) for _ in range(4)]
    selections = [delivery.select_new_events() for delivery in deliveries]

    def post_events(delivery, events):
        with closing(WebhookClient(url)) as client:
            return client.post_events(events, [event.to_json() for event in events], delivery)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(post_events, deliveries, selections)) == [0] * 4
    assert sorted(event["start_s"] for event in server.posted) == list(range(0, 200, 20))


def test_import_legacy_events_delivered_events_stay_delivered_after_correction(tmp_path):
    add_recording(tmp_path, "a", make_scores(60, (50, 60, 0.9)), 0)
    add_recording(tmp_path, "b", make_scores(60, (0, 5, 0.9), (30, 35, 0.9)), 60)
    add_recording(tmp_path, "undated", ONE_EVENT, digest="content")
    (tmp_path / "state.sqlite").unlink()
    lines = [("gate", START_TIME + 50, START_TIME + 65), ("content", 10, 15)]
    record = {"format": 1, "to": compute_key("yes-no", "")}
    text = "".join(
        json.dumps(record | dict(zip(("place", "start", "end"), line, strict=True))) + "\n" for line in lines
    )
    (tmp_path / "delivered.jsonl").write_text(text + '{"format": 1}\n{"to": "cut sh')
    forget_before(tmp_path, 60)
    assert [(event["video"], event["start_s"]) for event in list_events(tmp_path, "--new")] == [("b", 30)]


def test_mark_event_invalid_call_is_refused(tmp_path):
    add_recording(tmp_path, "a", ONE_EVENT)
    (event,) = find_events(tmp_path, threshold=0.5)
    with pytest.raises(UsageError, match="got True"):
        mark_event(tmp_path, event, True)
    with pytest.raises(NotFoundError, match="no stored event"):
        mark_event(tmp_path, "0123", "true")
    for mark in "false", None:
        mark_event(tmp_path, event, mark)
        assert list_events(tmp_path)[0]["mark"] == mark


SPANS = st.builds(
    lambda video_id, start_s, length_s: VideoSpan(video_id, start_s, start_s + length_s),
    st.sampled_from("ab"),
    st.integers(0, 20),
    st.integers(1, 10),
)


@given(st.lists(SPANS, max_size=12), SPANS)
def test_find_overlaps_any_spans_equals_linear_search(spans, query):
    expected = [
        span
        for span in spans
        if span.video_id == query.video_id and span.start_s < query.end_s and query.start_s < span.end_s
    ]
    overlaps = SpanIndex((span, None) for span in spans).find_overlaps(query)
    assert sorted(span for span, _ in overlaps) == sorted(expected)
