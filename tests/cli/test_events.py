import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.commands import run_cli
from tests.events.helpers import list_events
from tests.factories.recordings import add_video, make_scores
from tests.factories.runs import make_yes_no_loglik, write_run
from tests.factories.videos import read_frame_number, write_clip
from vadscore.engine.search import find_events
from vadscore.engine.video.decoders import open_video
from vadscore.store.questions import Question


@pytest.fixture
def run(tmp_path):
    add_video(tmp_path / "run", "door", make_scores(60, (5, 8, 0.6), (10, 12, 0.7), (40, 45, 0.5)))
    return add_video(tmp_path / "run", "=yard [b]\x1b", make_scores(30, (20, 21, 0.9)))


def list_spans(events):
    return [(event["start_s"], event["end_s"]) for event in events]


def test_events_several_videos_are_merged_and_ranked(run):
    events = list_events(run, "--threshold", 0.4)
    assert list_spans(events) == [(20, 21), (5, 12), (40, 45)]
    assert events[1] == {"rank": 2, "video": "door", "start_s": 5, "end_s": 12, "peak_s": 10.5} | {
        "score": pytest.approx(0.7),
        "start": 80,
        "end": 192,
        "source": "gone.mp4",
        "id": find_events(run)[1].id,
        "source_type": "incident",
        "question": "yes-no",
        "threshold": 0.4,
    } | dict.fromkeys(
        ("time", "time_source", "camera", "label", "mark", "alert", "picture", "peak_time", "end_time")
    ) | dict.fromkeys(("box", "zone", "reason"))
    top_events = [event | {"threshold": None} for event in events]
    assert list_events(run) == top_events
    assert list_events(run, "--top", 2) == top_events[:2]
    assert [event.start for event in find_events(run, threshold=0.4)] == [event["start"] for event in events]
    assert list_spans(list_events(run, "--threshold", 0.55, "--merge", 1)) == [(20, 21), (10, 12), (5, 8)]
    assert list_spans(list_events(run, "--readout", "gen")) == [(5, 12), (20, 21)]
    assert list_events(run, "--threshold", 0.95) == []


def test_events_name_with_markup_stays_text_in_table_and_csv(run):
    table = run_cli("events", run).stdout.splitlines()
    assert table[1].split(maxsplit=5) == ["1", "0.9000", "0:20.0", "0:21.0", "0:20.5", "=yard [b]\\x1b"]
    rows = list(csv.DictReader(io.StringIO(run_cli("events", run, "--csv").stdout)))
    assert [row["video"] for row in rows] == ["'=yard [b]\x1b", "door", "door"]


def test_events_live_run_has_clock_times_and_joins_across_skipped_unit(tmp_path):
    run = add_video(tmp_path / "run", "gate", make_scores(30, (5, 15, 0.8), (9, 10, np.nan)), started=1_800_000_000.0)
    assert list_spans(list_events(run, "--threshold", 0.5)) == [(5, 15)]
    events = list_events(run, "--threshold", 0.5, "--merge", 0.5)
    assert list_spans(events) == [(10, 15), (5, 9)]
    assert events[0]["time"] == "2027-01-15T08:00:10.000+00:00"
    result = run_cli("events", run, "--clips", tmp_path / "clips")
    assert result.returncode == 1 and "not recorded" in result.stderr and "2027-01-1" in result.stdout


def test_events_unfinished_video_is_listed_with_warning(tmp_path):
    result = run_cli("events", add_video(tmp_path / "run", "half", make_scores(9, (2, 4, 0.8)), finished=False))
    assert result.returncode == 0 and "half is incomplete" in result.stderr and "0:02.0" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--top 0", "at least 1"),
        ("--top 3 --threshold 0.5", "in one way"),
        ("--threshold 50", "from 0 to 1"),
        ("--threshold nan", "from 0 to 1"),
        ("--merge -1", "merge must be"),
        ("--false-alarms-per-hour 1", "go together"),
        ("--normal x --false-alarms-per-hour 0", "above 0"),
        ("--normal x --false-alarms-per-hour 1", "x is not a run"),
        ("--json --csv", "one of"),
        ("--select other", "unknown question"),
        ("--footage nowhere", "no such directory"),
    ],
)
def test_events_invalid_options_exit_with_status_2(run, arguments, message):
    result = run_cli("events", run, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr


def test_events_normal_run_must_have_same_detector(run, tmp_path):
    normal_scores = np.random.default_rng(0).uniform(0, 0.55, 7000)
    rate_options = ("--false-alarms-per-hour", 5)
    normal = write_run(tmp_path / "normal", {"night": normal_scores}, model="/moved/checkpoint")
    assert list_spans(list_events(run, "--normal", normal, *rate_options)) == [(20, 21), (5, 12)]
    runs_by_message = {
        "precision int8, float32 logits, not fp32": write_run(
            tmp_path / "a", {"night": normal_scores}, precision="int8"
        ),
        "revision 1, not 0": write_run(tmp_path / "b", {"night": normal_scores}, revision="1"),
        "prompt 'Fire?'": write_run(
            tmp_path / "c", {"night": {Question("yes-no", "Fire?"): make_yes_no_loglik(normal_scores)}}
        ),
        "--fast": add_video(tmp_path / "d", "night", normal_scores[:5], interpolated=[1]),
        "too short": write_run(tmp_path / "e", {"night": normal_scores[:100]}),
    }
    for message, other_run in runs_by_message.items():
        result = run_cli("events", run, "--normal", other_run, *rate_options)
        assert result.returncode == 2 and message in result.stderr and str(other_run) in result.stderr


def test_events_clips_come_only_from_scored_file_even_if_moved(tmp_path):
    source = write_clip(tmp_path / "old" / "a.mp4", 320, fps=16)
    clip_directory = tmp_path / "clips"
    run = add_video(tmp_path / "run", "../../a", make_scores(20, (7, 9, 0.8)), source)
    os.utime(source, (0, 0))
    (event,) = list_events(run, "--clips", clip_directory)
    assert [str(path) for path in clip_directory.iterdir()] == [event["clip"]]
    assert ",time_source,clip,id," in run_cli("events", run, "--clips", clip_directory, "--csv").stdout
    frames = open_video(next(clip_directory.iterdir())).frames()
    assert [read_frame_number(frame.rgb()) for frame in frames] == list(range(2 * 16, 14 * 16))

    (tmp_path / "old").rename(tmp_path / "new")
    assert "no longer there" in run_cli("events", run, "--clips", clip_directory).stderr
    assert list_events(run, "--clips", clip_directory, "--footage", tmp_path) == [event]
    write_clip(source, 20)
    assert "has changed since it was scored" in run_cli("events", run, "--clips", clip_directory).stderr
    assert list_events(run, "--clips", clip_directory, status=1) == [event | {"clip": None}]


def test_events_imports_no_model_decoder_or_http_client(run):
    code = f"""
import sys
from tests.commands import run_cli
assert run_cli("events", {str(run)!r}).returncode == 0
print(*{{"torch", "transformers", "onnxruntime", "av", "httpx"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_events_describe_uses_model_of_run_and_changes_no_score(tiny_model, tmp_path):
    from vadscore.engine.scorer import Scorer

    source = write_clip(tmp_path / "a.mp4", 320, fps=16)
    scores = make_scores(20, (1, 2, 0.6), (12, 15, 0.8), (13, 14, 0.9))
    run = add_video(tmp_path / "run", "a", scores, source, model=str(tiny_model), sampling="even")
    stored = {path: path.read_bytes() for path in run.rglob("*.parquet")}
    events = list_events(run)
    sentence = Scorer(tiny_model, sampling="even", fps=16).describe_unit(source, 13)
    assert sentence
    assert list_events(run, "--describe", 1) == [
        events[0] | {"description": sentence},
        events[1] | {"description": None},
    ]
    assert {path: path.read_bytes() for path in run.rglob("*.parquet")} == stored
    assert run_cli("report", run, "--out", tmp_path / "page", "--describe", 1).returncode == 0
    page = (tmp_path / "page" / "index.html").read_text()
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    assert data["descriptions"] == [[13, sentence]]
    result = run_cli("events", run, "--describe", 1, "--model", tmp_path / "page")
    assert result.returncode == 2 and str(tmp_path / "page") in result.stderr
