"""The source `unusual`, on synthetic flow and crops."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy.ndimage import gaussian_filter

from tests.commands import run_cli
from tests.factories.runs import make_metadata, make_unit, write_run
from vadscore import ConflictError, InputError, baseline, compare, evaluate, find_events
from vadscore.engine.regions.flow import FlowExtractor
from vadscore.engine.search import detect_alert_events
from vadscore.events.rules import AlertRule
from vadscore.events.sources.unusual import SOURCE, UnusualObserver
from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.scores.unusual.baseline import Baseline
from vadscore.scores.unusual.batches import UnitBatch
from vadscore.scores.unusual.counts import DAY_S, BaselineCounts
from vadscore.scores.unusual.flow_format import DIRECTIONS, GRID_HEIGHT, GRID_WIDTH, decode_flow, encode_flow
from vadscore.scores.unusual.monitor import HISTORY_DAYS, UnusualMonitor
from vadscore.store.records import Region, Scene, Video
from vadscore.store.writer import RunWriter

FAR_ROW = 3
NEAR_ROW = 18
NORMAL_SPEEDS = {FAR_ROW: 0.05, NEAR_ROW: 0.2}  # frame heights a second
START_TIME = 20_000 * DAY_S


def make_scene(index, row=None, speed=None, appearance=0):
    """An object of 3×3 cells moves right, by default in alternate rows and at their normal speed."""
    row = row or (FAR_ROW, NEAR_ROW)[index % 2]
    column = 12 + index % 5
    rng = np.random.default_rng(index)
    velocity = np.zeros((GRID_HEIGHT, GRID_WIDTH, 2))
    velocity[row : row + 3, column : column + 3, 0] = (speed or NORMAL_SPEEDS[row]) * rng.uniform(0.9, 1.1)
    embedding = np.eye(16)[appearance] + rng.normal(0, 0.05, 16)
    embedding = np.rint(EMBEDDING_NORM * embedding / np.linalg.norm(embedding)).astype(np.int16)
    box = column / GRID_WIDTH, row / GRID_HEIGHT, (column + 3) / GRID_WIDTH, (row + 3) / GRID_HEIGHT
    region = Region(index, box, embedding=embedding, object_class="person", class_score=0.9)
    return Scene((region,), encode_flow(velocity, velocity[..., 0] != 0))


def make_scenes(count, **anomaly):
    """Normal scenes, of which the last ten but ten have the `anomaly`."""
    return [make_scene(index, **anomaly if count - 20 <= index < count - 10 else {}) for index in range(count)]


def write_scenes(path, scenes, name="a", camera="gate", start_time=None):
    dated = {"start_time": start_time, "time_source": "name"} if start_time else {}
    video = Video(name, name, fps=30, height=240, width=320, frame_count=16 * len(scenes), camera=camera, **dated)
    with RunWriter(path, make_metadata(regions=True), flush_interval_s=np.inf) as writer:
        for index, scene in enumerate(scenes):
            writer.append_unit(video, make_unit(index, scene=scene))
        writer.finish_video(video)
    return path


@pytest.mark.parametrize(("shift", "direction"), [((0, 6), "right"), ((-3, 0), "up")])
def test_flow_extractor_moving_patch_gives_speed_and_direction(shift, direction):
    earlier = np.full((240, 320), 100, np.uint8)
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(60, 60)), 2)
    earlier[90:150, 130:190] = (128 + 400 * texture).clip(0, 255)
    extractor = FlowExtractor()
    flow = extractor.extract(np.roll(earlier, shift, (0, 1)), earlier, 0.2)
    expected = encode_flow(np.array(shift[::-1]) / 240 / 0.2, np.True_)
    assert (flow[10:14, 14:18] == expected).all() and DIRECTIONS[decode_flow(expected)[1]] == direction
    assert not flow[:6].any() and extractor.extract(earlier, earlier, 0.2) is None


@pytest.mark.parametrize(
    ("anomaly", "label", "reason"),
    [
        ({"row": FAR_ROW, "speed": 0.2}, "unusual speed", "motion at the top is "),
        ({"row": NEAR_ROW, "speed": -0.2}, "unusual direction", "motion at the bottom goes left"),
        ({"row": NEAR_ROW, "appearance": 1}, "unusual appearance", "an object at the bottom looks unlike"),
        ({"row": NEAR_ROW, "speed": 0.2}, None, None),
    ],
)
def test_find_events_departure_from_own_past_gives_reason_and_box(tmp_path, anomaly, label, reason):
    scenes = make_scenes(400, **anomaly)
    run = write_scenes(tmp_path / "run", scenes)
    events = find_events(run, type="unusual")
    assert [event.label for event in events] == [label] * bool(label)
    assert find_events(run, select="unusual") == events
    for event in events:
        assert event.reason.startswith(reason) and event.source_type == "unusual"
        assert 380 * 16 <= event.start <= 381 * 16 and event.box == scenes[event.peak_unit].regions[0].box


def test_unusual_observer_single_units_equal_stored_rows(tmp_path):
    scenes = [None if index % 7 == 3 else scene for index, scene in enumerate(make_scenes(300, speed=0.7))]
    run = write_scenes(tmp_path / "run", scenes, start_time=START_TIME - 100)
    (event,) = find_events(run, type="unusual")
    rule = AlertRule(make_metadata().questions[0], 0.0, True, source_type="unusual", alerting=False)
    observer = UnusualObserver(run, rule)
    video = Video("a", "a", camera="gate", start_time=START_TIME - 100)
    observations = [observer.observe(video, make_unit(index), scene, False) for index, scene in enumerate(scenes)]
    units = [index for index, observation in enumerate(observations) if observation]
    assert (16 * units[0], 16 * units[-1] + 16) == (event.start, event.end)
    assert observations[event.peak_unit].get_peak_fields().items() <= vars(event).items()


def test_detect_alert_events_unusual_alerts_only_after_calibration(tmp_path):
    def list_unusual_videos():
        detections = detect_alert_events(tmp_path / "run")
        return [
            event.video for detection in detections if detection.source_type == "unusual" for event in detection.events
        ]

    write_scenes(tmp_path / "run", make_scenes(300, speed=0.7), "monday", start_time=START_TIME)
    assert list_unusual_videos() == []
    write_scenes(tmp_path / "run", make_scenes(40, speed=0.7), "tuesday", start_time=START_TIME + DAY_S + 3600)
    assert list_unusual_videos() == ["tuesday"]


def test_unusual_monitor_object_at_quiet_hour_is_unusual_after_five_days():
    monitor = UnusualMonitor()

    def score_unit(day, hour, scene):
        (part,) = monitor.add_units(UnitBatch.from_scene(scene, START_TIME + day * DAY_S + hour * 3600, False))
        return part

    for day in range(5):
        score_unit(day, 3, None)
        assert score_unit(day, 12, make_scene(day)).score[0] == 0
    assert score_unit(5, 3, make_scene(5)).explain_unit(0)[0] == "unusual time"
    assert score_unit(5, 12, make_scene(6)).score[0] == 0
    assert score_unit(6 + HISTORY_DAYS, 3, None).baseline.counts.unit_count == 0


def test_baseline_counts_excluded_units_are_ignored_and_size_is_bounded():
    counts = BaselineCounts(30)
    for index in range(100):
        counts.add_units(UnitBatch.from_scene(make_scene(index), index, excluded=False))
        counts.add_units(UnitBatch.from_scene(make_scene(index, speed=1), index, excluded=True))
    assert (counts.unit_count, counts.motion.sum(), len(counts.crops)) == (100, 900, 30)
    assert Baseline(counts).measure_motion(make_scene(0, speed=1).flow[None])[0][0] > 1


def test_baseline_into_other_run_serves_table_eval_and_regions(tmp_path):
    normal = write_scenes(tmp_path / "normal", make_scenes(200))
    scenes = make_scenes(20, row=FAR_ROW, speed=0.2)
    test = write_scenes(tmp_path / "test", scenes, camera="door")
    labels = {"a": [(0, 160)]}
    assert evaluate(test, labels, select="unusual").auroc == 0.5
    assert "gate: a baseline of 200 units" in run_cli("baseline", normal, "--into", test).stdout
    assert evaluate(test, labels, select="unusual").auroc == 1
    scores = [float(line.split(",")[3]) for line in run_cli("table", test, "--select", "unusual").stdout.split()[1:]]
    assert min(scores[:10]) > 0.5 > max(scores[11:])
    (event,) = json.loads(run_cli("events", test, "--select", "unusual", "--json").stdout)
    assert event["score"] == approx(max(scores)) and event["box"]
    assert list(compare(test, test, labels, per_source=True, bootstrap=0).sources)[-1] == "unusual"
    masks = np.zeros((320, 240, 320), bool)
    for index, scene in enumerate(scenes[:10]):
        left, top, right, bottom = np.rint(np.multiply(scene.regions[0].box, [320, 240] * 2)).astype(int)
        masks[16 * index : 16 * index + 16, top:bottom, left:right] = True
    result = evaluate(test, {"a": masks}, select="unusual")
    assert (result.rbdc, result.tbdc) == (1, 1)


def test_baseline_unusable_runs_raises(tmp_path):
    normal = write_scenes(tmp_path / "normal", make_scenes(5))
    old = write_run(tmp_path / "old", {"a": [0.1]})
    with pytest.raises(ConflictError, match="scored without regions"):
        baseline(normal, into=[old])
    assert "scored without regions" in run_cli("table", old, "--select", "unusual").stderr
    other = write_scenes(write_scenes(tmp_path / "other", [None], "a", "door"), [None], "b", "yard")
    with pytest.raises(ConflictError, match="no footage of any camera"):
        baseline(normal, into=[other])
    assert not (normal / "baseline.npz").exists()
    (normal / "baseline.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"baseline\.npz is damaged"):
        find_events(normal, type="unusual")


def test_restore_detectors_stored_past_gives_live_camera_its_baseline(tmp_path):
    video = Video("gate", "rtsp://gate", fps=30, start_time=START_TIME)
    with RunWriter(tmp_path / "run", make_metadata(regions=True), flush_interval_s=np.inf) as writer:
        for index in range(200):
            writer.append_unit(video, make_unit(index, scene=make_scene(index)))
    rule = AlertRule(make_metadata().questions[0], 0.0, True, source_type="unusual", alerting=False)
    restored, fresh = (SOURCE.create_detector(tmp_path / "run", rule) for _ in range(2))
    SOURCE.restore_detectors(tmp_path / "run", {"gate": [restored]}, START_TIME + 120)
    unit = make_unit(240, scene=make_scene(240, speed=0.7))
    assert restored.add_unit(video, unit)[1].label == "unusual speed"
    assert fresh.add_unit(video, unit) == (None, None)
