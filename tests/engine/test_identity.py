"""Matching input files with a run's videos."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from tests.commands import run_cli
from tests.factories.nights import draw_yard, write_frigate, write_yard
from tests.factories.videos import truncate_file, write_clip, write_segments
from vadscore import Scorer, open_run
from vadscore.engine.scoring.inputs import find_videos
from vadscore.errors import UsageError

FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}


@pytest.fixture
def score_inputs(tiny_siglip, tmp_path):
    scorer = Scorer(tiny_siglip)

    def score_inputs(*inputs):
        result = scorer.score_into(tmp_path / "run", [tmp_path / path for path in inputs or ["in"]])
        assert set(pd.read_parquet(tmp_path / "run" / "scores").video) == set(read_videos(tmp_path))
        return result

    write_clip(tmp_path / "in/a/x.mp4", 20)
    return score_inputs


def read_videos(tmp_path):
    return open_run(tmp_path / "run").videos


def write_aged(path, data):
    path.write_bytes(data)
    os.utime(path, (0, 1798931660))


def test_score_into_name_collision_adds_extension_or_parent(score_inputs, tmp_path):
    assert score_inputs().videos == ("a/x",)
    write_clip(tmp_path / "in/b/x.mp4", 20, seed=1)
    write_clip(tmp_path / "in/a/x.mov", 20, seed=2)
    write_clip(tmp_path / "other/a/x.mp4", 20, seed=3)
    assert score_inputs().videos == ("a/x.mov", "a/x", "b/x")
    assert score_inputs("other").videos == ("other/a/x",)


def test_score_into_copy_is_scored_but_renamed_or_touched_file_is_not(score_inputs, tmp_path, caplog):
    shutil.copy(tmp_path / "in/a/x.mp4", tmp_path / "in/a/y.mp4")
    assert score_inputs().units == 4
    shutil.copy(tmp_path / "in/a/x.mp4", tmp_path / "in/a/z.mp4")
    assert score_inputs().units == 2
    (tmp_path / "in/a/y.mp4").rename(tmp_path / "in/new.mp4")
    os.utime(tmp_path / "in/a/x.mp4")
    result = score_inputs()
    assert (result.videos, result.units) == (("a/x", "a/z", "new"), 0)
    assert "changed" not in caplog.text
    assert tuple(read_videos(tmp_path)) == result.videos


def test_score_into_identical_file_of_another_time_is_a_new_video(score_inputs, tmp_path):
    write_frigate(tmp_path / "dark", "gate", 1, seconds=1)
    score_inputs("dark")
    next(tmp_path.rglob("59.20.mp4")).rename(next(tmp_path.rglob("gate")) / "59.50.mp4")
    assert score_inputs("dark").units == 2
    assert len(read_videos(tmp_path)) == 2


def test_score_into_overwritten_file_keeps_earlier_scores(score_inputs, tmp_path, caplog):
    write_yard(tmp_path / "in/ring.mp4", seconds=1, created="2027-01-02T03:00:00Z")
    os.utime(tmp_path / "in/a/x.mp4", (0, 1798931660))
    score_inputs()
    first_id = read_videos(tmp_path)["a/x"].id
    os.utime(write_clip(tmp_path / "in/a/x.mp4", 40, seed=1), (0, 1798931660))
    write_yard(tmp_path / "in/ring.mp4", seconds=2, created="2027-01-02T04:00:00Z")
    assert [score_inputs().units, score_inputs().units] == [7, 0]
    assert "kept as ring@20270102T030000Z" in caplog.text
    write_clip(tmp_path / "in/a/x.mp4", 10, seed=2)
    score_inputs()
    videos = read_videos(tmp_path)
    assert {name: video.frame_count for name, video in videos.items()} == {
        "a/x": 10,
        "a/x@20270102T231420Z": 20,
        "a/x@20270102T231420Z-2": 40,
        "ring": 32,
        "ring@20270102T030000Z": 16,
    }
    assert videos["a/x@20270102T231420Z"].id == first_id != videos["a/x"].id


@pytest.mark.parametrize("suffix", [".ts", ".mkv", ".h264", ".mp4"])
def test_score_into_grown_undated_file_stays_the_same_video(score_inputs, tmp_path, suffix):
    options = {"container_options": FRAGMENTED} if suffix == ".mp4" else {}
    data = write_clip(tmp_path / f"whole{suffix}", 96, options={"g": "16"}, **options).read_bytes()
    start = data[: len(data) // 2]
    # A Matroska muxer rewrites its header when it finishes.
    write_aged(path := tmp_path / f"in/live{suffix}", start.replace(b"Lavf", b"Temp") if suffix == ".mkv" else start)
    score_inputs()
    video_id = read_videos(tmp_path)["live"].id
    write_aged(path, data)
    assert not score_inputs().failures
    videos = read_videos(tmp_path)
    assert (list(videos), videos["live"].id, videos["live"].frame_count) == (["a/x", "live"], video_id, 96)


def test_score_into_rotated_files_are_not_scored_again(score_inputs, tmp_path):
    directory = tmp_path / "in/a"
    write_clip(directory / "x1.mp4", 20, seed=1)
    score_inputs()
    ids = {name: video.id for name, video in read_videos(tmp_path).items()}
    (directory / "x1.mp4").rename(directory / "x2.mp4")
    (directory / "x.mp4").rename(directory / "x1.mp4")
    write_clip(directory / "x.mp4", 20, seed=2)
    assert score_inputs().units == 2
    videos = read_videos(tmp_path)
    assert sorted(videos) == ["a/x", "a/x1", "a/x2"]
    assert (videos["a/x1"].id, videos["a/x2"].id) == (ids["a/x"], ids["a/x1"])


@pytest.mark.parametrize("fraction", [0.02, 0.3, 0.6, 0.9])
def test_score_into_fragmented_mp4_being_written_is_deferred(score_inputs, tmp_path, fraction):
    path = write_clip(tmp_path / "in/open.mp4", 96, options={"g": "16"}, container_options=FRAGMENTED)
    truncate_file(path, fraction)
    result = score_inputs()
    assert (result.failures, result.deferred) == ({}, (str(path),))
    os.utime(path, (0, 0))
    assert list(score_inputs().failures) == ["open"]


def test_score_into_media_segments_are_videos_and_init_segment_is_not(score_inputs, tmp_path):
    paths = write_segments(tmp_path / "in/drive", ["1798931660", "1798931661", "1798931662"])
    result = score_inputs()
    assert not result.failures
    videos = [video for video in read_videos(tmp_path).values() if video.camera == "drive"]
    assert [(video.start_time, video.frame_count) for video in videos] == [
        (1798931660 + index, 30) for index in range(3)
    ]
    assert score_inputs(*sorted(paths[0].parent.iterdir())).videos == result.videos[1:]
    truncate_file(paths[2])
    assert score_inputs().deferred == (str(paths[2]),)


def test_score_into_emptied_camera_directory_fails_but_emptied_day_does_not(score_inputs, tmp_path):
    old_path = write_clip(tmp_path / "in/gate/2027-01-02/23-14-20.mp4", 20, seed=1)
    write_clip(tmp_path / "in/gate/2027-01-03/23-14-20.mp4", 20, seed=2)
    (tmp_path / "in/unused").mkdir()
    score_inputs()
    old_path.unlink()
    assert not score_inputs().failures
    (tmp_path / "in/gate").rename(tmp_path / "unmounted")
    (tmp_path / "in/gate").mkdir()
    assert "is its disk mounted" in score_inputs().failures[str(tmp_path / "in/gate")]
    (tmp_path / "in/gate").rmdir()
    (tmp_path / "in/gate").symlink_to(tmp_path / "missing")
    assert list(score_inputs().failures) == [str(tmp_path / "in/gate")]


def test_score_into_exported_clips_are_skipped(score_inputs, tmp_path):
    score_inputs()
    assert run_cli("events", tmp_path / "run", "--clips", tmp_path / "in/clips").returncode == 0
    assert run_cli("report", tmp_path / "run", "--out", tmp_path / "in/page", "--clips").returncode == 0
    assert len(list(tmp_path.rglob("*.mp4"))) >= 3
    assert score_inputs().videos == ("a/x",)


def test_score_into_links_are_followed_once_and_failures_are_isolated(score_inputs, tmp_path, caplog, monkeypatch):
    write_clip(tmp_path / "disk/y.mp4", 20, seed=1)
    links = {"0": "in/a", "linked": "disk", "twice": "disk", "a/loop": "in", "gone.mp4": "none", "0.mp4": "in/a/x.mp4"}
    for link, target in (links | {"self": "in/self"}).items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    (tmp_path / "in/locked").mkdir()
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir("/no/such" if str(path).endswith("locked") else path))
    result = score_inputs()
    assert result.videos == ("a/x", "linked/y")
    assert "loop links back" in caplog.text
    assert [Path(path).name for path in result.failures] == ["gone.mp4", "locked", "self"]


def test_score_into_frame_directory_is_one_video_but_snapshots_hide_no_videos(score_inputs, tmp_path):
    (tmp_path / "in/Test001").mkdir()
    for directory in tmp_path / "in/Test001", tmp_path / "in":
        for index in range(20):
            Image.fromarray(draw_yard(index / 30, [(0, 1)])).save(directory / f"{index:03}.tif")
    assert score_inputs().videos == ("Test001", "a/x")
    assert score_inputs("in/Test001").units == 0
    assert read_videos(tmp_path)["Test001"].frame_count == 20


@pytest.mark.parametrize("argument", ["rtsp://me:s3cr3t@host/stream", "me:s3cr3t@host"])
def test_find_videos_url_is_refused_without_its_password(argument):
    with pytest.raises(UsageError, match="vadscore watch") as error:
        find_videos(argument)
    assert "s3cr3t" not in str(error.value)
