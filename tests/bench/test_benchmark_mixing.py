"""Scores or labels of several benchmarks in one file."""

import numpy as np
import pytest

from tests.factories.files import write_file
from vadscore import InputError, evaluate
from vadscore.bench.labels import Interval, read_labels

NORMAL_NAMES = {
    "xd": "Film__#1_label_A",
    "ubnormal": "normal_scene_9_scenario_6",
    "msad": "MSAD_normal_testing_3",
    "ucf": "Normal_Videos_003_x264",
}
LABEL_FILES = {
    "xd": ("a_label_G-0-0", "labels.txt", "a_label_G-0-0 1 3\n"),
    "ubnormal": ("abnormal_scene_1_scenario_3", "set/abnormal_scene_1_scenario_3_tracks.txt", "1,1,2\n"),
    "msad": ("Fire_1", "labels.csv", "name,starting frame of anomaly,ending frame of anomaly\nFire_1,2,3\n"),
}


@pytest.mark.parametrize("benchmark_name", LABEL_FILES)
def test_evaluate_normal_videos_of_other_benchmarks_are_unlabelled(tmp_path, benchmark_name):
    anomalous_name, file_name, content = LABEL_FILES[benchmark_name]
    write_file(tmp_path, file_name, content)
    labels = tmp_path / file_name.split("/")[0]
    scores = {name: np.ones(4) for name in NORMAL_NAMES.values()}
    scores |= {anomalous_name: [0, 0.5, 0.5, 0], NORMAL_NAMES[benchmark_name]: np.zeros(4)}
    with pytest.raises(InputError, match="3 videos have scores but no label"):
        evaluate(scores, labels)
    result = evaluate(scores, labels, subset=True)
    assert (result.videos, result.ap) == (2, 1)


def test_evaluate_numbered_videos_of_two_benchmarks_raises(tmp_path):
    labels = write_file(tmp_path, "tracks/01.txt", "0,1,5,5,9,9\n").parent
    assert evaluate({"Test001": [0, 1]}, labels).auroc == 1
    with pytest.raises(InputError, match="matches both 01 and Test001"):
        evaluate({"Test001": [0, 1], "01": [1, 0]}, labels, subset=True)


def test_read_labels_mixed_benchmarks_keep_their_conventions(tmp_path):
    path = write_file(tmp_path, "labels.csv", "video,intervals\nArson011_x264,10-20\na_label_G-0-0,10-20\n")
    assert [label.intervals for label in read_labels(path).videos.values()] == [(Interval(9, 20),), (Interval(10, 20),)]
    assert {label.intervals for label in read_labels(path, "inclusive").videos.values()} == {(Interval(10, 21),)}
