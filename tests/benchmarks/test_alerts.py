"""What alerts detect in the shared footage, and what `learn` gains: pytest tests/benchmarks/test_alerts.py -s

The runs are those of test_ranking.py and test_large_runs.py, and are cached in the same way.
"""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.benchmarks.measurement import measure_command
from tests.benchmarks.test_ranking import labels, runs  # noqa: F401
from tests.factories.embeddings import write_embedded_run
from vadscore import Scorer, learn, open_run
from vadscore.bench.labels import read_labels
from vadscore.engine.search import detect_alert_events, select_events
from vadscore.kernels import auroc


def test_initial_threshold_detects_incidents_with_few_false_alarms(runs, labels, shared):  # noqa: F811
    """Each video is a new camera. `events` finds what `watch` does, as the tests of `watch` show."""
    events = select_events(runs("base", quiet=True), default_top=None).build_events()
    detections = []
    false_alarms = []
    for set_name in "ucf", "roads", "falls":
        for name, label in read_labels(labels[set_name]).videos.items():
            video_events = [event for event in events if event.video == name]
            detections += [
                any(event.start < incident.end and incident.start < event.end for event in video_events)
                for incident in label.intervals
            ]
            false_alarms += [] if label.intervals else [bool(video_events)]
    print(f"\n{sum(detections)} of {len(detections)} incidents alert")
    print(f"{sum(false_alarms)} of {len(false_alarms)} normal videos alert")
    assert np.mean(detections) >= 0.7 and np.mean(false_alarms) <= 0.1
    quiet_names = read_labels(shared / "footage" / "quiet.csv").videos
    assert not any(event.video in quiet_names for event in events)


def test_ordinary_scenes_raise_no_alert(shared, tmp_path):
    run = Path(os.environ.get("RANKING_RUNS") or tmp_path) / "ordinary"
    inputs = [shared / "scenes" / "ordinary", shared / "footage" / "quiet", shared / "clips" / "car-detection.mp4"]
    Scorer().score_into(run, inputs)
    events = [event for detection in detect_alert_events(run) for event in detection.events]
    print(f"\nhighest score {open_run(run).scores().score.max():.2f}")
    assert [(event.video, event.source_type, event.label, event.start_s) for event in events] == []


def split_by_origin(is_fight, origins, rng):
    """A training mask of whole origins with 50 clips of each class, which leaves at least 8 of each for testing."""
    class_masks = is_fight, ~is_fight
    while True:
        is_training = np.zeros(len(is_fight), bool)
        for origin in rng.permutation(np.unique(origins)):
            if any((is_training & mask).sum() < 50 and (mask & (origins == origin)).any() for mask in class_masks):
                is_training |= origins == origin
        if min((~is_training & mask).sum() for mask in class_masks) >= 8:
            return is_training


@pytest.mark.parametrize("mark_count", [1, 2, 3, 5, 10, 20, 50])
def test_learn_gain_on_other_origins(runs, shared, tmp_path, mark_count):  # noqa: F811
    run = shutil.copytree(runs("base", quiet=True), tmp_path / "run")
    with (shared / "footage" / "fights.csv").open() as file:
        clips = list(csv.DictReader(file))
    names, classes, origins, frame_counts = (
        np.array([clip[key] for clip in clips]) for key in ("video", "class", "origin", "frames")
    )
    is_fight = classes != "Normal"
    aurocs = []
    for rng in map(np.random.default_rng, range(20)):
        is_training = split_by_origin(is_fight, origins, rng)
        marked_indices = np.concatenate(
            [rng.permutation(np.flatnonzero(is_training & mask))[:mark_count] for mask in (is_fight, ~is_fight)]
        )
        learn(run, {str(names[index]): np.full(int(frame_counts[index]), is_fight[index]) for index in marked_indices})
        opened_run = open_run(run)
        for scores in opened_run.scores(), opened_run.scores(select="learned"):
            peaks = {video: scores.score[rows].max() for video, rows in scores.iterate_videos()}
            aurocs.append(100 * auroc(is_fight[~is_training], [peaks[name] for name in names[~is_training]]))
    before, after = np.reshape(aurocs, (-1, 2)).T
    gains = after - before
    print(f"\n{mark_count} a class: from {before.mean():.1f}, {gains.mean():+.1f} ± {gains.std():.1f}")
    assert gains.mean() >= (5 if mark_count == 50 else -1)


def test_learn_million_units_takes_under_ten_seconds(tmp_path):
    run = Path(os.environ.get("LARGE_RUNS") or tmp_path) / "marked"
    names = [f"{index:04}" for index in range(1000)]
    if not run.exists():
        write_embedded_run(run, names, units=1000, width=768)
    lines = [f"{name},{'5344,10672' if index % 2 else ','}\n" for index, name in enumerate(names)]
    (tmp_path / "labels.csv").write_text("video,start,end\n" + "".join(lines))
    seconds, megabytes = measure_command("learn", run, "--labels", tmp_path / "labels.csv")
    print(f"\nlearn: {seconds:.1f} s, {megabytes:.0f} MB")
    assert seconds < 10
