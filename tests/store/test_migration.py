"""Runs that releases of each format wrote with `score`, `watch`, `events --new`, `forget` and `learn`.

Each `history-format-N.json` holds what the release that wrote the run read from it.
"""

import json
import shutil
import zlib
from dataclasses import astuple, replace
from pathlib import Path

import duckdb
import pytest

from tests.commands import run_cli
from tests.store.faults import FAULTS, iterate_interrupted_copies
from tests.store.test_segments import read_content
from vadscore import ConflictError, open_run
from vadscore.scores.run import read_embeddings
from vadscore.scores.scenes import read_scenes
from vadscore.store.event_tables import read_marks
from vadscore.store.gaps import read_gaps
from vadscore.store.metadata import FP8_VERSION, read_metadata
from vadscore.store.reader import read_videos
from vadscore.store.state import read_state, write_state
from vadscore.store.writer import RunWriter

STORED = Path(__file__).parents[1] / "stored"
HISTORIES = ["history-format-1", "history-format-2", "history-format-3"]


def migrate_run(run):
    with RunWriter(run, flush_interval_s=0):
        pass


def read_everything(run):
    video_ids = {name: video.id for name, video in read_videos(run, include_forgotten=True).items()}
    with read_state(run) as connection:
        statements = list(connection.iterdump())
    other_files = {path.name: path.read_bytes() for path in (*run.glob("*.jsonl"), *run.glob("learned.json"))}
    return read_content(run), video_ids, statements, other_files


@pytest.mark.parametrize("is_migrated", [False, True])
@pytest.mark.parametrize("name", HISTORIES)
def test_open_run_on_each_format_reads_what_its_release_read(tmp_path, name, is_migrated):
    path = shutil.copytree(STORED / name, tmp_path / "run")
    original_paths = set(path.rglob("*"))
    if is_migrated:
        migrate_run(path)
    expected = json.loads((STORED / f"{name}.json").read_text())
    run = open_run(path)
    assert [question.name for question in run.card.questions] == list(expected["tables"])
    for question, columns in expected["tables"].items():
        actual = run.table(select=question).select(list(columns)).to_pydict()
        assert actual == columns | {"score": pytest.approx(columns["score"], rel=1e-6)}
    assert {name: video.status for name, video in run.videos.items()} == expected["statuses"]
    assert [list(astuple(gap)) for gap in read_gaps(path)] == expected["gaps"]
    assert is_migrated or set(path.rglob("*")) == original_paths


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["run-format-1", "history-format-2"])
def test_migration_interrupted_at_any_step_loses_and_duplicates_nothing(tmp_path, name, fault):
    def count_rows(run):
        return duckdb.sql(f"select count(*), count(video) from '{run}/scores/*.parquet'").fetchall()

    expected = read_everything(STORED / name)
    for run in iterate_interrupted_copies(STORED / name, migrate_run, fault, tmp_path):
        assert read_everything(run) == expected
        migrate_run(run)
        assert read_everything(run) == expected
        assert count_rows(run) == count_rows(STORED / name)
        assert duckdb.sql(f"select count(*) - count(interpolated) from '{run}/scores/*.parquet'").fetchall() == [(0,)]
        assert json.loads((run / "detector.json").read_text())["format"] == 3


@pytest.mark.parametrize("has_record", [True, False])
def test_events_new_after_migration_and_correction_delivers_nothing_again(tmp_path, has_record):
    run = shutil.copytree(STORED / "history-format-2", tmp_path / "run")
    if not has_record:
        (run / "delivered.jsonl").unlink()
    with RunWriter(run) as writer, writer.plan_changes():
        for video in [video for video in writer.videos.values() if video.camera == "yard"]:
            writer.update_video(video.name, replace(video, camera="garden", start_time=video.start_time + 3600))
    assert len(json.loads(run_cli("events", run, "--new", "--json").stdout)) == (0 if has_record else 5)


def summarize_format_3(path):
    """Return what format 3 added: IDs, marks, scenes, boxes and omitted embeddings."""
    run = open_run(path)
    scenes = read_scenes(run, run.answers())
    matches = run.answers("a square")
    embeddings = read_embeddings(path, dict.fromkeys(run.videos, range(100)))
    with read_state(path) as connection:
        marks = read_marks(connection)
    return {
        "video_ids": [video.id for video in run.videos.values()],
        "marks": marks,
        "tracks": scenes.track.tolist(),
        "boxes": scenes.box.tolist(),
        "match_count": sum(matches.get_box(index) is not None for index in range(len(matches.unit))),
        "statistics": zlib.crc32(scenes.stack_arrays("statistics")[1]),
        "crops": zlib.crc32(scenes.get_embeddings()),
        "embeddings": zlib.crc32(b"".join(embeddings[key].tobytes() for key in sorted(embeddings))),
    }


def test_open_run_on_format_3_reads_marks_scenes_and_deliveries(tmp_path):
    run = shutil.copytree(STORED / "history-format-3", tmp_path / "run")
    assert summarize_format_3(run) == json.loads((STORED / "history-format-3.json").read_text())["summary"]
    assert json.loads(run_cli("events", run, "--new", "--select", "motion", "--json").stdout) == []


def test_write_state_on_format_2_locks_out_earlier_releases(tmp_path):
    run = shutil.copytree(STORED / "history-format-2", tmp_path / "run")
    with write_state(run):
        assert json.loads((run / "detector.json").read_text())["format"] == 3
    assert read_everything(run) == read_everything(STORED / "history-format-2")


@pytest.mark.parametrize(
    ("version", "precision", "is_refused"), [(1, "fp8", True), (1, "bf16", False), (2, "fp8", False)]
)
def test_run_writer_on_run_of_earlier_fp8_arithmetic_is_refused(tmp_path, version, precision, is_refused):
    run = shutil.copytree(STORED / f"run-format-{version}", tmp_path / "run")
    stored = json.loads((run / "detector.json").read_text())
    (run / "detector.json").write_text(json.dumps(stored | {"precision": precision}))
    current = replace(read_metadata(run), fp8_version=FP8_VERSION)
    for _ in ("before migration", "after migration"):
        assert bool(read_metadata(run).list_differences(current)) == is_refused
        if is_refused:
            with pytest.raises(ConflictError, match="FP8 arithmetic version 1, not 2"):
                RunWriter(run, current).__enter__()
        migrate_run(run)
    assert len(open_run(run).table())
