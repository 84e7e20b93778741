"""The sources `tamper` and `offline`, on stored rows and live."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tests.events.helpers import START_TIME, list_events
from tests.factories.runs import make_metadata, make_unit
from tests.factories.views import TAMPERED_VIEWS, USUAL_VIEW, extract_statistics
from vadscore import open_run
from vadscore.events.alerts import AlertLog
from vadscore.events.monitor import CameraMonitor, close_unfinished_events
from vadscore.events.rules import AlertOptions
from vadscore.events.sources import build_alert_rules
from vadscore.store.gaps import Gap
from vadscore.store.records import Scene, Video
from vadscore.store.writer import RunWriter

# At two units a second: covered from 20 to 40 s, a flash at 50 s, and blurred from 60 s to the end at 70 s.
VIEWS = [USUAL_VIEW] * 40 + [TAMPERED_VIEWS["covered"]] * 40 + [USUAL_VIEW] * 20 + [TAMPERED_VIEWS["covered"]] * 4
VIEWS += [USUAL_VIEW] * 16 + [TAMPERED_VIEWS["blurred"]] * 20


def make_units(views):
    scenes = (None if statistics is None else Scene(statistics=statistics) for statistics in extract_statistics(views))
    return [make_unit(index, 0.01, scene=scene) for index, scene in enumerate(scenes)]


def make_gaps(start_s, end_s, cause="down", detail="connection refused"):
    """One gap for each attempt to reconnect, with times that storage rounds."""
    times = [START_TIME + time_s + 0.0004 for time_s in range(start_s, end_s + 1, 5)]
    return [Gap("gate", start, end, cause, detail) for start, end in pairwise(times)]


def write_camera(run, outputs):
    with RunWriter(run, make_metadata(regions=True)) as writer:
        video = Video("gate", "rtsp://gate", start_time=START_TIME, camera="gate", id=writer.claim_video("gate"))
        for output in outputs:
            writer.append_gap(output) if isinstance(output, Gap) else writer.append_unit(video, output)
    return video


def watch_outputs(run, video, outputs, source_type):
    """Return the alerts of a live camera, which has no start time before its first unit."""
    rules = build_alert_rules(open_run(run).card, None, AlertOptions())
    (monitor,) = (CameraMonitor(run, rule) for rule in rules if rule.source_type == source_type)
    alerts = []
    for output in outputs:
        if isinstance(output, Gap):
            known_video = video if output.start >= START_TIME else replace(video, start_time=None)
            alerts += monitor.process_gap(known_video, output, False)
        else:
            alerts += monitor.process_unit(video, output, None)
    return [alert for alert, _ in (*alerts, *monitor.close())]


def assert_same_events(stored, alerts):
    assert [alert.kind for alert in alerts] == ["start", "end"] * len(stored)
    assert [event | {"rank": None, "alert": "end"} for event in stored] == [alert.to_json() for alert in alerts[1::2]]


def summarize_events(events):
    return [(event["start_s"], event["end_s"], event["label"]) for event in events]


def test_tamper_alerts_after_five_seconds_with_same_events_live_and_stored(tmp_path):
    units = make_units(VIEWS)
    alerts = watch_outputs(tmp_path, write_camera(tmp_path, units), units, "tamper")
    stored = list_events(tmp_path, "--new")
    assert summarize_events(stored) == [(20, 40, "covered"), (60, 70, "blurred")]
    assert_same_events(stored, alerts)
    assert alerts[0].event.end_s == 25 and list_events(tmp_path, "--new") == []


def test_tamper_that_begins_with_a_file_is_compared_with_the_previous_file(tmp_path):
    with RunWriter(tmp_path, make_metadata(regions=True)) as writer:
        for index, view in enumerate([USUAL_VIEW, *[TAMPERED_VIEWS["moved"]] * 2]):
            fields = {
                "start_time": START_TIME + 10 * index,
                "time_source": "name",
                "camera": "gate",
                "frame_count": 320,
            }
            video = Video(f"gate/{index}", f"/gate/{index}.mp4", fps=32.0, **fields)
            for unit in make_units([view] * 20):
                writer.append_unit(video, unit)
            writer.finish_video(video)
    (event,) = list_events(tmp_path, "--type", "tamper")
    assert (event["video"], event["start_s"], event["end_s"], event["label"]) == ("gate/1", 0, 20, "moved")


@pytest.fixture
def outages():
    return [
        *make_gaps(-40, 0),
        make_unit(0),
        *make_gaps(1, 26),
        make_unit(52),
        *make_gaps(30, 130, detail="the image has been frozen for 30 s or more"),
        *make_gaps(130, 200, "stopped", ""),
        *make_gaps(200, 300, "overload", ""),
    ]


def test_offline_alerts_after_thirty_seconds_with_same_events_live_and_stored(tmp_path, outages):
    alerts = watch_outputs(tmp_path, write_camera(tmp_path, outages), outages, "offline")
    stored = list_events(tmp_path, "--new")
    assert summarize_events(stored) == [(0, 40, "down"), (30, 130, "frozen")]
    assert_same_events(stored, alerts)
    assert alerts[2].event.end_s == 60 and list_events(tmp_path, "--new") == []


def test_offline_filters_select_overlapping_outages(tmp_path, outages):
    write_camera(tmp_path, outages)
    time = datetime.fromtimestamp(START_TIME + 100, UTC)
    minute = f"{time.astimezone():%H:%M}-{datetime.fromtimestamp(START_TIME + 160):%H:%M}"
    for options in ("--since", time.isoformat()), ("--between", minute), ("--min-duration", 50):
        assert summarize_events(list_events(tmp_path, "--type", "offline", *options)) == [(30, 130, "frozen")]


def test_offline_event_left_open_by_a_kill_ends_with_its_last_gap(tmp_path, outages):
    start = watch_outputs(tmp_path, write_camera(tmp_path, outages), outages, "offline")[2]
    AlertLog(tmp_path).record(start)
    (end,) = close_unfinished_events(tmp_path, ["gate"], AlertOptions())
    assert (end.kind, end.event.id, end.event.end_s) == ("end", start.event.id, 130)
