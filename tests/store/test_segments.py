"""Many videos in few files."""

import json
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik
from vadscore import open_run
from vadscore.scores.run import open_question
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter


def write_dated_run(run, file_count=8):
    """File `n` has three units, begins at `1000 n` seconds and scores `(n + 1) / 100`. A live camera runs too."""
    live_rows = make_rows(YES_NO, make_yes_no_loglik(np.full(file_count, 0.5)), fps=0.016)
    with RunWriter(run, make_metadata(), flush_interval_s=0) as writer:
        for index in range(file_count):
            video = Video(f"{index:02}", __file__, start_time=1000.0 * index, time_source="test", camera="gate")
            rows = make_rows(YES_NO, make_yes_no_loglik(np.full(3, (index + 1) / 100)))
            writer.append_rows(video, rows[:1])
            writer.append_rows(video, rows[1:])
            writer.finish_video(replace(video, frame_count=48))
            writer.append_rows(Video("live", "rtsp://host", start_time=0.0), live_rows[index : index + 1])
    return run


def read_content(path):
    run = open_run(path)
    return [run.table(select=question.name).to_pylist() for question in run.card.questions], run.videos


def test_flush_with_many_videos_leaves_few_files_and_each_row_once(tmp_path):
    write_dated_run(tmp_path, 40)
    assert len(list((tmp_path / "scores").iterdir())) <= 7
    query = f"select count(*), count(distinct video) from '{tmp_path}/scores/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(160, 41)]
    assert open_run(tmp_path).incomplete() == {}


@pytest.mark.usefixtures("small_segments")
def test_open_question_with_time_range_reads_few_other_videos(tmp_path):
    run = open_question(write_dated_run(tmp_path, 40), time_range=(20_000, 23_000))
    assert {"20", "21", "22", "23"} <= run.videos.keys() and len(run.videos) < 14
    table = run.table().to_pandas()
    assert (table[table.video.isin(["20", "23"])].groupby("video").size() == 3).all()
    assert {20_000, 22_000} <= set(table[table.video == "live"].start_s)


@pytest.mark.usefixtures("small_segments")
@pytest.mark.parametrize("start_time", [500.0, 1e6])
def test_update_video_with_corrected_time_reaches_all_readers(tmp_path, start_time):
    with RunWriter(write_dated_run(tmp_path)) as writer:
        with writer.plan_changes():
            writer.update_video("03", replace(writer.videos["03"], name="new", camera="yard", start_time=start_time))
        assert writer.get_end_time("new") == pytest.approx(start_time + 1.6)
    run = open_question(tmp_path, time_range=(start_time + 1, start_time + 2))
    assert run.videos["new"].camera == "yard" and run.table()["video"].to_pylist().count("new") == 3
    assert "03" not in open_question(tmp_path, time_range=(3000, 3001)).videos
    rows = pd.read_parquet(tmp_path / "scores")
    assert "03" not in set(rows.video) and rows[rows.video == "new"].time.min().timestamp() == start_time


@pytest.mark.usefixtures("small_segments")
def test_is_complete_after_segment_was_deleted_is_false_for_its_videos(tmp_path):
    min((write_dated_run(tmp_path) / "scores").iterdir()).unlink()
    with RunWriter(tmp_path) as writer:
        complete = [name for name in writer.videos if name != "live" and writer.is_complete(name, "yes-no", False)]
    counts = open_run(tmp_path).table().to_pandas().groupby("video").size()
    assert sorted(complete) == list(counts.index[(counts == 3) & (counts.index != "live")]) and 0 < len(complete) < 8


def test_open_run_with_keys_of_later_release_ignores_them(tmp_path):
    expected = read_content(write_dated_run(tmp_path, 2))
    metadata = json.loads((tmp_path / "detector.json").read_text())
    metadata["later"] = 1
    metadata["questions"][0]["later"] = 2
    (tmp_path / "detector.json").write_text(json.dumps(metadata))
    assert read_content(tmp_path) == expected
