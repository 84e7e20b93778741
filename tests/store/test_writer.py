import errno
import json
import os
import threading
import time
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.commands import run_cli
from tests.factories.runs import make_metadata, make_unit, write_run
from tests.store.faults import Killed, iterate_interrupted_copies
from vadscore import ConflictError, Question, VadscoreError, open_run
from vadscore.store.background import BackgroundWriter
from vadscore.store.reader import read_videos
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter

VIDEO = Video("clip", "/clip.mp4")


def test_append_unit_while_open_is_readable_by_pandas_and_duckdb(tmp_path):
    with RunWriter(tmp_path, make_metadata(), flush_interval_s=0) as writer:
        for index in range(50):
            writer.append_unit(VIDEO, make_unit(index))
        assert len(list((tmp_path / "scores").iterdir())) <= 6
        assert sorted(pd.read_parquet(tmp_path / "scores").unit) == list(range(50))
        query = f"select count(*), max(loglik[2]) from '{tmp_path}/scores/*.parquet'"
        assert duckdb.sql(query).fetchall() == [(50, pytest.approx(np.log(0.25)))]
        assert "800 of its frames" in open_run(tmp_path).incomplete()["clip"]
        writer.finish_video(replace(VIDEO, frame_count=800))
    assert open_run(tmp_path).incomplete() == {}


def test_append_unit_with_flags_stores_interpolated_and_embeddings(tmp_path):
    flags = [{"still": True}, {"still": True}, {"interpolated": True}, {"scored": False}, {}]
    with RunWriter(tmp_path, make_metadata()) as writer:
        for index, unit_flags in enumerate(flags):
            writer.append_unit(VIDEO, make_unit(index, embedding=np.full(2, index, np.int16), **unit_flags))
    assert open_run(tmp_path).table()["interpolated"].to_pylist() == [False, False, True, True, False]
    rows = pd.read_parquet(tmp_path / "scores").sort_values("unit")
    assert rows.embedding.notna().tolist() == [True, False, True, True, True]


def test_replace_video_killed_at_any_step_loses_and_duplicates_nothing(tmp_path):
    committed = []

    def score_again(run):
        committed.clear()
        with RunWriter(run, make_metadata(), flush_interval_s=0) as writer:
            writer.replace_video("clip")
            for index in range(12):
                writer.append_unit(VIDEO, make_unit(index))
                committed.append(index)

    original = write_run(tmp_path / "original", {"clip": np.full(12, 0.9)})
    for run in iterate_interrupted_copies(original, score_again, "kill", tmp_path):
        scores = open_run(run).scores()
        is_untouched = not committed and scores.score.tolist() == pytest.approx([0.9] * 12)
        assert is_untouched or (np.allclose(scores.score, 0.25) and len(scores.score) - len(committed) in (0, 1))
        assert scores.start.tolist() == list(range(0, 16 * len(scores.score), 16))
        with RunWriter(run):
            assert len(pd.read_parquet(run / "scores")) == len(scores.score)
            assert not list(run.rglob("*.unfinished"))


def test_append_unit_on_full_disk_keeps_committed_rows(tmp_path, monkeypatch):
    def fail_fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        pytest.raises(VadscoreError, match="No space left"),
        RunWriter(tmp_path, make_metadata(), flush_interval_s=0) as writer,
    ):
        writer.append_unit(VIDEO, make_unit(0))
        monkeypatch.setattr(os, "fsync", fail_fsync)
        writer.append_unit(VIDEO, make_unit(1))
    assert open_run(tmp_path).answers().unit.tolist() == [0]
    assert len(list((tmp_path / "scores").iterdir())) == 1


def test_open_run_during_merges_sees_consistent_snapshots(tmp_path):
    with RunWriter(tmp_path, make_metadata(), flush_interval_s=0) as writer:
        writer.append_unit(VIDEO, make_unit(0))
        thread = threading.Thread(target=lambda: [writer.append_unit(VIDEO, make_unit(n)) for n in range(1, 100)])
        thread.start()
        snapshots = [open_run(tmp_path).answers().unit.tolist()]
        while thread.is_alive():
            snapshots.append(open_run(tmp_path).answers().unit.tolist())
    assert all(units and units == list(range(len(units))) for units in snapshots)


def test_video_id_survives_rename_growth_and_retention_but_not_a_new_recording(tmp_path):
    def read_id(name):
        return read_videos(tmp_path, include_forgotten=True)[name].id

    video = replace(VIDEO, file_signature="1-1-1", start_time=0.0, time_source="test")
    with RunWriter(tmp_path, make_metadata(), flush_interval_s=0) as writer:
        writer.append_unit(video, make_unit(0))
        video_id = read_id("clip")
        writer.update_video("clip", video := replace(video, name="renamed", start_time=3600.0))
        writer.replace_video("renamed")
        writer.append_unit(video, make_unit(0))
        writer.replace_rows("renamed")
        writer.finish_video(video)
        writer.remove_video("renamed", replace(video, forgotten=True))
        assert read_id("renamed") == video_id != ""
        writer.replace_video("renamed")
        writer.append_unit(video, make_unit(0))
        assert read_id("renamed") != video_id


@pytest.mark.parametrize(
    "overrides",
    [
        {"revision": "1"},
        {"precision": "int8"},
        {"sampling": "even"},
        {"fps": 5},
        {"selection": "adaptive"},
        {"questions": [Question("yes-no", "?")]},
    ],
)
def test_run_writer_with_different_detector_raises_conflict(tmp_path, overrides):
    write_run(tmp_path, {"clip": [0.5]})
    with pytest.raises(ConflictError, match="different detector"):
        RunWriter(tmp_path, make_metadata(**overrides)).__enter__()
    assert open_run(tmp_path).card == make_metadata()


def test_run_writer_failing_before_first_row_restores_metadata(tmp_path):
    for text in "bad", "worse":
        with pytest.raises(Killed), RunWriter(tmp_path, make_metadata([Question("new", text)])):
            raise Killed
    write_run(tmp_path, {"clip": [0.5]})
    with pytest.raises(Killed), RunWriter(tmp_path, make_metadata([Question("new", "bad")])):
        raise Killed
    assert open_run(tmp_path).card == make_metadata()


def test_table_on_invalid_run_names_file_and_cause(tmp_path):
    assert "has no detector.json" in run_cli("table", tmp_path).stderr
    write_run(tmp_path, {"clip": [0.5]})
    segment = next((tmp_path / "scores").iterdir())
    segment.write_bytes(segment.read_bytes()[:-20])
    assert f"{segment} is damaged" in run_cli("table", tmp_path).stderr
    metadata_path = tmp_path / "detector.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | {"format": 99}))
    result = run_cli("table", tmp_path)
    assert result.returncode == 2 and "format is 99" in result.stderr


def test_background_writer_when_idle_commits_pending_units(tmp_path):
    with RunWriter(tmp_path, make_metadata(), flush_interval_s=0.1) as writer, BackgroundWriter(writer) as background:
        for index in range(3):
            background.submit(writer.append_unit, VIDEO, make_unit(index))
        deadline = time.monotonic() + 30
        while len(open_run(tmp_path).answers().unit) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_background_writer_with_full_queue_keeps_order_and_bound(tmp_path):
    completed = []
    with RunWriter(tmp_path, make_metadata()) as writer, BackgroundWriter(writer, max_queued_calls=5) as background:
        for index in range(100):
            background.submit(completed.append, index)
            assert index - len(completed) <= 10
        assert background.call(len, completed) == 100
    assert completed == list(range(100))


def test_background_writer_after_failed_call_raises_and_keeps_earlier_units(tmp_path):
    with (
        pytest.raises(KeyError),
        RunWriter(tmp_path, make_metadata()) as writer,
        BackgroundWriter(writer) as background,
    ):
        background.submit(writer.append_unit, VIDEO, make_unit(0))
        background.submit(writer.remove_video, "unknown")
        background.submit(writer.append_unit, VIDEO, make_unit(1))
    assert open_run(tmp_path).answers().unit.tolist() == [0]
