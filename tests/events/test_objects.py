import time

import numpy as np
import pytest

from tests.commands import run_cli
from tests.events.helpers import START_TIME, add_recording, list_events, make_scores
from tests.factories.runs import YES_NO, make_metadata, make_unit, make_yes_no_loglik
from vadscore import compare, evaluate, find_events, open_run
from vadscore.engine.search import detect_alert_events
from vadscore.events.alerts import AlertLog
from vadscore.events.monitor import CameraMonitor, close_unfinished_events, restore_history
from vadscore.events.rules import AlertOptions
from vadscore.events.sources import build_alert_rules
from vadscore.events.sources.objects import count_occupancy, is_in_zone
from vadscore.store.questions import build_phrase_question
from vadscore.store.records import Region, Scene, Video
from vadscore.store.site import read_site
from vadscore.store.writer import RunWriter

LEFT_BOX = (0.1, 0.5, 0.2, 0.8)
RIGHT_BOX = (0.7, 0.5, 0.8, 1.0)
VAN = build_phrase_question("a van")
ZONES = '[gate]\ntimezone = "UTC"\nzones.drive = [[0.5, 0.5], [1, 0.5], [1, 1], [0.5, 1]]\n'
# Seconds, class, box and state. The camera begins at 22:15 UTC.
TRACKS = [
    (10, 14, "person", LEFT_BOX, "moving"),
    (30, 33, "person", RIGHT_BOX, "moving"),
    (50, 52, "person", RIGHT_BOX, "moving"),
    (52, 80, "person", RIGHT_BOX, "stopped"),
    (100, 104, "vehicle", RIGHT_BOX, "moving"),
    (104, 300, "vehicle", RIGHT_BOX, "stopped"),
    (200, 204, "vehicle", LEFT_BOX, "moving"),
    (220, 240, "abandoned", LEFT_BOX, "stopped"),
    (260, 262, "removed", LEFT_BOX, "removed"),
]


def make_units():
    """Five minutes of units, with a scene wherever there is a track."""
    for index in range(600):
        tracks = [track for track in TRACKS if track[0] <= index / 2 < track[1]]
        regions = [
            Region(hash(track[2:4]), track[3], state=track[4], object_class=track[2], class_score=0.75)
            for track in tracks
        ]
        unit = make_unit(index, 0.9 if index == 40 else 0.01, scene=Scene(tuple(regions)) if regions else None)
        unit.loglik[VAN] = make_yes_no_loglik(0.9 if 200 <= index < 208 or 400 <= index < 408 else 0.01)
        if 200 <= index < 208 or 400 <= index < 408:
            unit.boxes[VAN] = RIGHT_BOX if index < 400 else LEFT_BOX
        yield unit


def write_site(directory, text=""):
    (directory / "site.toml").write_text(ZONES + text)
    return directory / "site.toml"


def write_camera(run, cameras=(), start_time=START_TIME):
    with RunWriter(run, make_metadata((YES_NO, VAN), regions=True, cameras=cameras)) as writer:
        video = Video("gate", "rtsp://gate", start_time=start_time, camera="gate", id=writer.claim_video("gate"))
        for unit in make_units():
            writer.append_unit(video, unit)
    return video


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    write_camera(directory)
    return directory


def summarize_events(events):
    return sorted((event["start_s"], event["end_s"], event["label"]) for event in events)


def test_events_type_object_lists_every_class_and_ends_parked_vehicle(run):
    assert summarize_events(list_events(run, "--type", "object")) == [
        (10, 14, "person"),
        (30, 33, "person"),
        (50, 80, "person"),
        (100, 134, "vehicle"),
        (200, 204, "vehicle"),
        (220, 240, "abandoned"),
        (260, 262, "removed"),
    ]
    assert [event["source_type"] for event in list_events(run)] == ["incident"]
    assert "type" in run_cli("events", run, "--type", "incident", "--object", "person").stdout


def test_events_object_zone_and_min_duration_select_without_scoring(run, tmp_path):
    options = ("--object", "person", "--zone", "drive", "--site", write_site(tmp_path))
    assert summarize_events(list_events(run, *options)) == [(30, 33, "person"), (50, 80, "person")]
    (event,) = list_events(run, *options, "--min-duration", 10)
    assert (event["source_type"], event["box"], event["zone"]) == ("object", list(RIGHT_BOX), "drive")
    assert [
        event.id for event in find_events(run, object="person", zone="drive", site=options[-1], min_duration=10)
    ] == [event["id"]]
    assert len(list_events(run, "--object", "person", "--since", "2023-11-14T22:16Z")) == 1


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('object = "person"\nzone = "drive"\nmin_duration = 10', [(50, 80, "person")]),
        ('object = "person"\nbetween = "22:16-06:00"', [(60, 80, "person")]),
        ('object = "vehicle"\nmin_duration = 60', [(100, 194, "vehicle")]),
        ('ask = "a van"', [(100, 104, "a van"), (200, 204, "a van")]),
        ('ask = "a van"\nzone = "drive"', [(100, 104, "a van")]),
    ],
)
def test_site_rule_gives_same_events_live_and_stored(tmp_path, rule, expected):
    (config,) = cameras = read_site(write_site(tmp_path, f"alerts = []\n[[gate.rules]]\n{rule}"))
    run = tmp_path / "run"
    video = write_camera(run, cameras)
    (alert_rule,) = build_alert_rules(open_run(run).card, config, AlertOptions())
    monitor = CameraMonitor(run, alert_rule)
    alerts = [alert for unit in make_units() for alert, _ in monitor.process_unit(video, unit, None)]
    assert [alert.kind for alert in alerts] == ["start", "end"] * len(expected)
    assert alerts[0].event.end_s - alerts[0].event.start_s == max(config.rules[0].min_duration, 0.5)

    stored = list_events(run, "--new")
    assert summarize_events(stored) == expected
    assert [event | {"rank": None, "alert": "end"} for event in stored] == [alert.to_json() for alert in alerts[1::2]]
    assert list_events(run, "--new") == []


@pytest.mark.parametrize(
    ("alerts", "expected"), [("", {"incident"}), ('alerts = ["object"]', {"object"}), ("alerts = []", set())]
)
def test_detect_alert_events_follows_alerts_of_site(run, tmp_path, alerts, expected):
    detections = detect_alert_events(run, site=write_site(tmp_path, alerts))
    assert {event.source_type for detection in detections for event in detection.events} == expected


def test_restart_completes_open_object_event_and_remembers_parked_vehicle(tmp_path):
    (config,) = cameras = read_site(write_site(tmp_path, 'alerts = []\n[[gate.rules]]\nobject = "vehicle"'))
    run = tmp_path / "run"
    video = write_camera(run, cameras, time.time() - 300)
    (rule,) = build_alert_rules(open_run(run).card, config, AlertOptions())
    monitor = CameraMonitor(run, rule)
    start = next(alert for unit in make_units() for alert, _ in monitor.process_unit(video, unit, None))
    AlertLog(run).record(start)
    (end,) = close_unfinished_events(run, ["gate"], AlertOptions())
    assert (end.event.id, end.event.end_s, end.event.box) == (start.event.id, 134, RIGHT_BOX)

    monitor = CameraMonitor(run, rule)
    restore_history(run, {"gate": [monitor]}, time.time())
    parked = Region(hash(("vehicle", RIGHT_BOX)), RIGHT_BOX, state="stopped", object_class="vehicle")
    assert list(monitor.process_unit(video, make_unit(600, scene=Scene((parked,))), None)) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--type objects", "unknown type"),
        ("--object dog", "person, vehicle"),
        ("--zone lawn", "no zone 'lawn'"),
        ("--min-duration -1", "at least 0"),
        ("--type object", "scored without regions"),
    ],
)
def test_events_invalid_object_options_exit_with_status_2(tmp_path, options, message):
    result = run_cli("events", add_recording(tmp_path, "a", make_scores(4)), *options.split())
    assert result.returncode == 2 and message in result.stderr


def test_is_in_zone_concave_polygon_uses_bottom_centre():
    u_shape = ((0, 0), (0.3, 0), (0.3, 0.7), (0.7, 0.7), (0.7, 0), (1, 0), (1, 1), (0, 1))
    boxes = (0.4, 0.1, 0.6, 0.5), (0.4, 0.1, 0.6, 0.8), (0.1, 0.1, 0.2, 0.2), (0.9, 0.9, 1, 1)
    assert [is_in_zone(box, u_shape) for box in boxes] == [False, True, True, True]


def test_count_occupancy_counts_by_class_and_zone(tmp_path):
    regions = [
        Region(0, LEFT_BOX, object_class="person"),
        Region(1, RIGHT_BOX, object_class="person"),
        Region(2, RIGHT_BOX),
    ]
    (config,) = read_site(write_site(tmp_path))
    assert count_occupancy(Scene(tuple(regions)), config) == {("person", None): 2, ("person", "drive"): 1}


@pytest.mark.parametrize(("phrase_box", "expected_boxes"), [(RIGHT_BOX, [list(RIGHT_BOX)]), (LEFT_BOX, []), (None, [])])
def test_ask_rule_with_zone_uses_only_matching_region(tmp_path, phrase_box, expected_boxes):
    (config,) = cameras = read_site(write_site(tmp_path, 'alerts = []\n[[gate.rules]]\nask = "a van"\nzone = "drive"'))
    bystander = Region(3, (0.9, 0.6, 0.95, 0.9), object_class="person", class_score=0.9)
    scene = Scene((Region(1, LEFT_BOX), Region(2, RIGHT_BOX), bystander))
    unit = make_unit(0, 0.01, scene=scene, boxes={VAN: phrase_box} if phrase_box else {})
    unit.loglik[VAN] = make_yes_no_loglik(0.9)
    run = tmp_path / "run"
    with RunWriter(run, make_metadata((YES_NO, VAN), regions=True, cameras=cameras)) as writer:
        video = Video("gate", "rtsp://gate", start_time=START_TIME, camera="gate", id=writer.claim_video("gate"))
        writer.append_unit(video, unit)
    (alert_rule,) = build_alert_rules(open_run(run).card, config, AlertOptions())
    alerts = CameraMonitor(run, alert_rule).process_unit(video, unit, None)
    assert [alert.to_json()["box"] for alert, _ in alerts] == expected_boxes
    assert [event["box"] for event in list_events(run, "--new")] == expected_boxes


def test_compare_per_source_evaluates_object_events_by_the_units_they_cover(tmp_path):
    write_camera(tmp_path / "run")
    is_covered = np.zeros(600 * 16, bool)
    for event in find_events(tmp_path / "run", type="object"):
        is_covered[event.start : event.end] = True
    labels = {"gate": is_covered}
    assert 0 < is_covered.mean() < 1 and evaluate(tmp_path / "run", labels, select="object").auroc == 1
    result = compare(tmp_path / "run", tmp_path / "run", labels, per_source=True, bootstrap=0)
    assert list(result.sources)[-3:] == ["object", "tamper", "unusual"]
