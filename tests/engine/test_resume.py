import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.commands import run_cli
from tests.factories.videos import write_clip, write_truncated
from vadscore import Scorer, open_run


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model)


def test_score_with_unreadable_files_scores_others_and_reports_failures(tiny_model, tmp_path):
    footage = tmp_path / "footage"
    run = tmp_path / "run"
    write_clip(footage / "[red]good.MP4", 48)
    write_clip(footage / "deep" / "short.mkv", 5)
    write_truncated(footage / "cut.mp4")
    (footage / "noise.mp4").write_bytes(b"no video")
    (footage / "._good.mp4").write_bytes(b"litter")
    for is_first_call in (True, False):
        result = run_cli("score", footage, "--out", run, "--model", tiny_model)
        assert result.returncode == 1
        assert "noise.mp4" in result.stderr and "cut.mp4 is incomplete" in result.stderr
        assert ("onnx backend, fp32, on cpu" in result.stderr) == is_first_call and "._good" not in result.stderr
        assert ("[red]good\n" in result.stdout and "highest: 0:0" in result.stdout) == is_first_call
    snapshot = open_run(run)
    assert {name: video.status for name, video in snapshot.videos.items()} == {
        "[red]good": "complete",
        "cut": "damaged",
        "deep/short": "complete",
    }
    assert list(snapshot.incomplete()) == ["cut"] and snapshot.videos["deep/short"].decoder == "pyav"
    assert [row.rpartition(",")[0] for row in run_cli("table", run).stdout.splitlines()[1:4]] == [
        f"[red]good,{start},{start + 16}" for start in (0, 16, 32)
    ]


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        (["--scale", "1-7"], "yes-no, 0-1"),
        (["--backend", "vllm"], "onnx, torch"),
        (["--sampling", "random"], "grid, even"),
        (["--model", "/no/such/model"], "SmolVLM2-256M"),
        (["--fps", "0"], "at most 240"),
        (["--questions", "nothing.toml"], "study"),
    ],
)
def test_score_with_invalid_option_lists_allowed_values(tmp_path, options, allowed):
    result = run_cli("score", write_clip(tmp_path / "a.mp4", 2), "--out", tmp_path / "run", *options)
    assert result.returncode == 2 and allowed in result.stderr
    assert not (tmp_path / "run").exists()


def test_score_into_existing_run_scores_only_missing_or_changed_units(scorer, tiny_model, tmp_path):
    clip = write_clip(tmp_path / "a" / "clip.mp4", 48)
    run = tmp_path / "run"
    assert scorer.score_into(run, clip).units == 3
    before = open_run(run).scores().score
    moved = shutil.move(clip, tmp_path / "clip.mp4")
    assert scorer.score_into(run, moved).units == 0
    assert open_run(run).videos["clip"].source == str(moved)

    assert Scorer(tiny_model, scales=["0-1", "yes-no"], min_mass=0).score_into(run, moved).units == 3
    assert open_run(run).scores().score.tolist() == before.tolist()
    assert len(open_run(run).scores(select="0-1").score) == 3

    times = moved.stat()
    write_clip(moved, 20, seed=1)
    os.utime(moved, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert scorer.score_into(run, moved).units == 2
    rows = pd.read_parquet(run / "scores")
    questions = ("0-1", "yes-no")
    current_rows = rows[rows.video == "clip"][["question", "end"]].values.tolist()
    assert sorted(current_rows) == [[question, end] for question in questions for end in (16, 20)]
    (archived_name,) = set(rows.video) - {"clip"}
    archived_rows = rows[rows.video == archived_name][["question", "end"]].values.tolist()
    assert sorted(archived_rows) == [[question, end] for question in questions for end in (16, 32, 48)]
    table = open_run(run).table().to_pandas()
    assert table[table.video == archived_name].score.tolist() == before.tolist()


def test_score_into_with_equal_file_names_assigns_distinct_names(scorer, tmp_path):
    paths = ["a/cam.mp4", "b/cam.mp4", "b/door.mp4", "b/door.mkv", "gate.mp4", "c/gate.mp4", "d/caf\udce9.mp4"]
    clips = [tmp_path / path for path in paths]
    for seed, clip in enumerate(clips):
        clip.parent.mkdir(exist_ok=True)
        write_clip(tmp_path / f"new{clip.suffix}", 2, seed=seed).rename(clip)
    assert scorer.score_into(tmp_path / "run", clips[:5]).videos == ("a/cam", "b/cam", "door.mp4", "door.mkv", "gate")
    later = scorer.score_into(tmp_path / "run", [clips[0], *clips[5:]])
    assert (later.videos, later.units, later.failures) == (("a/cam", "c/gate", "caf\\xe9"), 2, {})


def test_score_into_after_fast_replaces_provisional_rows(scorer, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 200)
    run = tmp_path / "run"
    expected = [unit.score() for unit in scorer.score(clip)]
    scorer.score_into(run, clip, fast=True)
    answers = open_run(run).answers()
    assert np.flatnonzero(answers.scored).tolist() == [1, 6, 11]
    assert answers.compute_scores().score == pytest.approx(np.interp(range(13), [1, 6, 11], expected[1::5]), abs=1e-6)
    assert scorer.score_into(run, clip, fast=True).units == 0
    assert scorer.score_into(run, clip).units == 10
    assert open_run(run).scores().score == pytest.approx(expected, abs=1e-6)
    assert pd.read_parquet(run / "scores").scored.tolist() == [True] * 13


KILL_SCRIPT = """
import os, signal, sys
from vadscore import Scorer
from vadscore.store.writer import RunWriter
def append_unit(self, video, unit, append=RunWriter.append_unit):
    append(self, video, unit)
    if unit.unit == 21:
        self.flush()
    if unit.unit == 23:
        assert not {"torch", "transformers"} & sys.modules.keys(), "a second run needs neither"
        os.kill(os.getpid(), signal.SIGKILL)
RunWriter.append_unit = append_unit
Scorer(sys.argv[1]).score_into(sys.argv[2], sys.argv[3], fast=sys.argv[4] == "True")
"""


@pytest.mark.parametrize("fast", [False, True])
def test_score_into_after_kill_resumes_within_video(scorer, tiny_model, tmp_path, fast):
    clip = write_clip(tmp_path / "clip.mp4", 640)
    run = tmp_path / "run"
    scorer.score_into(tmp_path / "uninterrupted", clip, fast)
    killed = subprocess.run([sys.executable, "-c", KILL_SCRIPT, tiny_model, run, clip, str(fast)], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    stored_flags = open_run(run).answers().scored
    assert 22 <= len(stored_flags) <= 24 and "clip" in open_run(run).incomplete()
    assert scorer.score_into(run, clip, fast).units == 40 - stored_flags.sum()
    assert open_run(run).table().equals(open_run(tmp_path / "uninterrupted").table())
    assert len(pd.read_parquet(run / "scores")) == 40
