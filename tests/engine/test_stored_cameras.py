"""The cameras and start times in a run, as files arrive and the site file changes."""

import shutil
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.factories.videos import write_clip
from vadscore import Scorer, open_run
from vadscore.store.writer import RunWriter

START = "01-02 23:14:20"
# Each path's camera, and its start in UTC if the cameras' clocks are in UTC.
EXPECTED = {
    "east/2027-01-02T23-14-20+0700.mp4": ("east", "01-02 16:14:20"),
    "porch/2027-01-02 11.14.20 PM.mp4": ("porch", START),
    "nursery/record/20270102/23/14.mp4": ("nursery", "01-02 23:14:00"),
    "ftp/gate_20270102231420.mp4": ("gate", START),
    "ftp/yard_20270102231420.mp4": ("yard", START),
    "shop/cam1/20270102_231420.mp4": ("shop/cam1", START),
    "warehouse/cam1/20270102_231420.mp4": ("warehouse/cam1", START),
    "nvr/2027-01-02/ch01_20270102231420.mp4": ("nvr/ch01", START),
    "nvr/2027-01-02/ch02_20270102231420.mp4": ("nvr/ch02", START),
    "nvr/2027-01-03/ch01_20270103000000.mp4": ("nvr/ch01", "01-03 00:00:00"),
}


@pytest.fixture
def score_paths(tiny_siglip, tmp_path, monkeypatch):
    """Return a function that creates the missing ones of some paths below `in`, and scores them."""
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    shared_scorer = Scorer(tiny_siglip)

    def score_paths(*paths, site=None, camera=None):
        for path in paths:
            if not (tmp_path / "in" / path).exists():
                write_clip(tmp_path / "in" / path, 16, seed=len(list(tmp_path.rglob("*.mp4"))))
        scorer = shared_scorer
        if site:
            (tmp_path / "site.toml").write_text(site)
            scorer = Scorer(tiny_siglip, site=tmp_path / "site.toml")
        return scorer.score_into(tmp_path / "run", [tmp_path / "in" / path for path in paths or [""]], camera=camera)

    yield score_paths
    monkeypatch.undo()
    time.tzset()


def read_cameras(tmp_path):
    return {
        video.source.partition("/in/")[2]: (
            video.camera,
            video.start_time and f"{datetime.fromtimestamp(video.start_time, UTC):%m-%d %H:%M:%S}",
        )
        for video in open_run(tmp_path / "run").videos.values()
    }


def read_video_ids(tmp_path):
    return {video.id for video in open_run(tmp_path / "run").videos.values()}


@pytest.mark.parametrize(
    "batches",
    [[list(EXPECTED)], [[path] for path in EXPECTED], [[path] for path in reversed(EXPECTED)]],
    ids=["together", "singly", "reversed"],
)
def test_score_into_any_order_gives_same_cameras_and_times(score_paths, tmp_path, batches):
    for batch in batches:
        score_paths(*batch)
    assert read_cameras(tmp_path) == EXPECTED


def test_score_into_corrected_site_updates_stored_and_deleted_files(score_paths, tmp_path):
    paths = ["dvr/02-01-27_2314.mp4", "dvr/03-01-27_2314.mp4", "nvr/ch01_20270102231420.mp4"]
    score_paths(*paths, site='[shed]\nfiles = "in/dvr"\ntime_format = "%m-%d-%y_%H%M"')
    assert read_cameras(tmp_path)[paths[0]] == ("shed", "02-01 23:14:00")
    video_ids = read_video_ids(tmp_path)
    (tmp_path / "in" / paths[0]).unlink()
    site = '[barn]\nfiles = "in/dvr"\ntime_format = "%d-%m-%y_%H%M"\n[nvr]\ntimezone = "Asia/Tokyo"'
    assert score_paths(site=site).units == 0
    expected = [("barn", "01-02 23:14:00"), ("barn", "01-03 23:14:00"), ("nvr", "01-02 14:14:20")]
    assert read_cameras(tmp_path) == dict(zip(paths, expected, strict=True))
    assert read_video_ids(tmp_path) == video_ids


def test_score_into_file_moved_to_camera_with_masks_is_scored_again(score_paths, tmp_path):
    score_paths("a/20270102_231420.mp4", "b/20270102_231420.mp4")
    video_ids = read_video_ids(tmp_path)
    assert score_paths(site='[shed]\nfiles = "in/a"\nignore = [0, 0, 0.5, 0.5]').units == 1
    assert score_paths().units == 0
    assert read_video_ids(tmp_path) == video_ids


@pytest.mark.parametrize("line", ["rotate = 180", "ignore = [0, 0, 0.5, 0.5]"])
def test_score_into_changed_frame_settings_scores_that_camera_again(score_paths, line):
    score_paths("a/20270102_231420.mp4", "b/20270102_231420.mp4")
    assert [score_paths(site=site).units for site in (f"[a]\n{line}", None, "[a]")] == [1, 0, 1]


def test_score_into_explicit_camera_applies_to_all_inputs_and_persists(score_paths, tmp_path):
    score_paths("a/20270102_231420.mp4")
    assert score_paths("a/20270102_231420.mp4", "b/clip.mp4", camera="lobby").units == 1
    write_clip(tmp_path / "in/b/clip.mp4", 16, seed=9)
    score_paths(site='[lobby]\ntimezone = "Asia/Tokyo"')
    assert set(read_cameras(tmp_path).values()) == {("lobby", "01-02 14:14:20"), ("lobby", None)}


def test_score_into_moved_archive_keeps_one_camera(score_paths, tmp_path):
    score_paths("old/gate/20270102_231420.mp4", "old/gate/20270102_231520.mp4")
    (tmp_path / "in/old/gate/20270102_231420.mp4").unlink()
    shutil.move(tmp_path / "in/old", tmp_path / "in/new")
    assert score_paths().units == 0
    assert {camera for camera, _ in read_cameras(tmp_path).values()} == {"gate"}


def test_score_into_records_without_camera_ids_are_upgraded_without_scoring(score_paths, tmp_path):
    score_paths(*EXPECTED, site="[nvr]\nignore = [0, 0, 0.5, 0.5]")
    video_ids = read_video_ids(tmp_path)
    with RunWriter(tmp_path / "run") as writer, writer.plan_changes():
        for name, video in list(writer.videos.items()):
            writer.update_video(name, replace(video, camera="cam1", camera_id=None, rules_digest=""))
    assert score_paths().units == 0
    assert read_cameras(tmp_path) == EXPECTED
    assert read_video_ids(tmp_path) == video_ids


def test_score_into_unused_site_entries_are_named_with_nearest_camera(score_paths, caplog):
    site = '[gaet]\n[yard]\ntime_format = "%s"\n[door]\nurl = "rtsp://host/"\n[shed]\nfiles = "in/ftp/yrad*"'
    score_paths("ftp/gate_20270102231420.mp4", "ftp/yard_20270102231420.mp4", "x/02-01-2027_23-14-20.mp4", site=site)
    messages = [record.message for record in caplog.records if record.levelname == "WARNING"]
    expected = [
        "[gaet] matches no camera; the nearest camera is gate",
        "time_format %s matches no path",
        "yrad* matches no video; the nearest camera is yard",
        "02-01-2027 may be day-month-year or month-day-year",
    ]
    assert all(text in message for text, message in zip(expected, messages, strict=True))
