import os
import shutil
import time
from datetime import UTC, datetime

import pandas as pd
import pytest

from tests.commands import run_cli
from tests.factories.runs import make_metadata, make_unit, write_run
from tests.store.faults import FAULTS, iterate_interrupted_copies
from tests.store.test_segments import write_dated_run
from vadscore import InputError, NotFoundError, UsageError, forget, open_run
from vadscore.store.gaps import Gap, add_gaps, read_gaps
from vadscore.store.json_lines import read_json_lines
from vadscore.store.reader import read_videos
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter

CUTOFF = "1970-01-01T01:06:40Z"  # Unix time 4000.
NAMES = ("gate/2027-01-01/a", "gate/2027-01-02/b", "yard/2027-01-01/c", "2027-01-01/05/door/d")


@pytest.fixture
def recordings(tmp_path):
    """Footage of three cameras, which is scored into `run` beside it."""
    with RunWriter(tmp_path / "run", make_metadata()) as writer:
        for name in NAMES:
            path = tmp_path / "recordings" / f"{name}.mp4"
            path.parent.mkdir(parents=True)
            path.touch()
            writer.append_unit(Video(name, str(path), frame_count=16, start_time=0.0, time_source="test"), make_unit(0))
    return tmp_path / "recordings"


@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("fault", FAULTS)
def test_forget_interrupted_at_any_step_keeps_later_rows_and_gaps(tmp_path, fault):
    original = write_dated_run(tmp_path / "original", 6)
    add_gaps(original, gaps := [Gap("live", 10, 20, "down"), Gap("live", 3990, 4010, "down")])
    all_rows = open_run(original).table().to_pylist()
    expected = [row for row in all_rows if (row["start_s"] >= 4000 if row["video"] == "live" else row["video"] >= "04")]
    for run in iterate_interrupted_copies(original, lambda run: forget(run, before=CUTOFF), fault, tmp_path):
        remaining = open_run(run).table().to_pylist()
        assert [row for row in all_rows if row in remaining] == remaining and all(row in remaining for row in expected)
        forget(run, before=CUTOFF)
        assert open_run(run).table().to_pylist() == expected and len(pd.read_parquet(run / "scores")) == len(expected)
        assert read_gaps(run) == gaps[1:]
        assert [line["start"] for line in read_json_lines(run / "gaps.jsonl")] == ["1970-01-01T01:06:30.000+00:00"]


@pytest.mark.usefixtures("small_segments")
def test_forget_all_units_of_live_camera_removes_empty_segments(tmp_path):
    with RunWriter(tmp_path, make_metadata(), flush_interval_s=0) as writer:
        for index in range(100):
            writer.append_unit(Video("live", "rtsp://host", start_time=0.0), make_unit(index))
        assert forget(tmp_path, before=CUTOFF).cameras == ("live",)
        assert len(list((tmp_path / "scores").iterdir())) == 1 and writer.read_last_span("live") is None
        writer.append_unit(writer.videos["live"], make_unit(9000))
    assert open_run(tmp_path).answers().unit.tolist() == [9000]
    assert forget(tmp_path, before="1970-01-01T01:15:00.25Z").cameras == ()


def test_forget_before_future_time_is_refused(recordings):
    run = recordings.with_name("run")
    with pytest.raises(UsageError, match="in the future"):
        forget(run, before=datetime.fromtimestamp(time.time() + 3600, UTC))
    assert run_cli("forget", run, "--before", "2999-01-01").returncode == 2
    assert len(open_run(run).videos) == 4
    assert len(forget(run, before=datetime.now(UTC)).videos) == 4


def test_forget_before_with_unfinished_video_keeps_it_while_its_file_exists(tmp_path):
    source = tmp_path / "clip.mp4"
    source.touch()
    with RunWriter(tmp_path, make_metadata()) as writer:
        writer.append_unit(Video("clip", str(source), start_time=3990.0, time_source="test"), make_unit(0))
    assert forget(tmp_path, before=CUTOFF).videos == ()
    source.unlink()
    assert forget(tmp_path, before=CUTOFF).videos == ("clip",)


def empty_directory(directory):
    shutil.rmtree(directory)
    directory.mkdir()


def replace_with_dead_link(directory):
    shutil.rmtree(directory)
    directory.symlink_to(directory.with_name("unmounted"))


@pytest.mark.parametrize("unmount", [empty_directory, replace_with_dead_link])
@pytest.mark.parametrize("directory", ["gate", "."])
def test_forget_with_unmounted_directory_keeps_its_videos(recordings, unmount, directory):
    run = recordings.with_name("run")
    unmount(recordings / directory)
    with pytest.raises(NotFoundError, match=f"{recordings / directory} is absent or empty"):
        forget(run, missing=True)
    assert len(open_run(run).videos) == 4
    for _ in range(2):  # The records must outlast the outage, or the files would be scored again afterwards.
        forget(run, before=CUTOFF)
        assert len(read_videos(run, include_forgotten=True)) == 4


def test_forget_missing_with_dead_link_as_date_directory_is_refused(recordings):
    replace_with_dead_link(recordings / "gate" / "2027-01-01")
    with pytest.raises(NotFoundError, match="2027-01-01 is absent or empty"):
        forget(recordings.with_name("run"), missing=True)


@pytest.mark.parametrize("name", [NAMES[0], NAMES[3]])
def test_forget_missing_with_pruned_date_directory_removes_its_videos(recordings, name):
    (recordings / f"{name}.mp4").unlink()
    assert forget(recordings.with_name("run"), missing=True).videos == (name,)
    assert set(open_run(recordings.with_name("run")).videos) == set(NAMES) - {name}


def test_forget_missing_with_deleted_camera_directory_removes_its_videos(recordings):
    shutil.rmtree(recordings / "gate")
    assert forget(recordings.with_name("run"), missing=True).videos == NAMES[:2]


def test_forget_missing_with_unreadable_directory_is_refused(recordings, monkeypatch):
    def lstat(path, lstat=os.lstat):
        if "yard" in str(path):
            raise OSError(116, "Stale file handle")
        return lstat(path)

    monkeypatch.setattr(os, "lstat", lstat)
    with pytest.raises(InputError, match=r"c\.mp4 exists \(Stale file handle\)"):
        forget(recordings.with_name("run"), missing=True)


def test_forget_missing_with_claimed_video_leaves_it(tmp_path):
    run = write_run(tmp_path / "run", {"a": [0.5], "b": [0.5]}, sources={name: tmp_path / name for name in "ab"})
    with RunWriter(run) as writer:
        with writer.plan_changes():
            writer.claim_videos([writer.videos["a"]])
        assert forget(run, missing=True).videos == ("b",)
    assert forget(run, missing=True).videos == ("a",)
    assert open_run(run).videos == {} and len(pd.read_parquet(run / "scores")) == 0
