"""`watch` with a generative model, against GStreamer's RTSP server and an HTTP server."""

import json
import logging
import signal
import subprocess
import threading
import time
from contextlib import closing
from datetime import datetime

import av
import numpy as np
import pytest

from tests.commands import run_cli
from tests.engine.live.helpers import (
    COMMAND,
    FPS,
    LONG_TIMEOUTS,
    assert_timeline_covered,
    filter_gaps,
    get_ended_events,
    read_rows,
    run_watch,
    wait_for_row_after,
    wait_for_rows,
)
from tests.factories.videos import write_clip
from tests.servers import RtspServer, wait_until, write_looped_clip
from vadscore import ConflictError, Scorer, VadscoreError, find_events, open_run
from vadscore.engine.live import dispatcher, watch
from vadscore.events import webhook


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model, device="cpu")


def test_watch_two_cameras_match_the_scores_and_events_of_a_file(scorer, rtsp, run, tmp_path):
    expected_scores = [unit.score() for unit in scorer.score(write_looped_clip(tmp_path / "clip.mp4", 5, FPS))][:25]
    rule = {"threshold": float(np.median(expected_scores)), "merge": 0.2}
    alerts = []
    start_time = time.time()
    with run_watch(scorer, {"a": rtsp.get_url(0), "b": rtsp.get_url(1)}, run, on_alert=alerts.append, **rule) as future:
        wait_for_rows(run, "ab", 25)
    for name in "ab":
        assert [row["score"] for row in read_rows(run, name)[:25]] == pytest.approx(expected_scores, abs=1e-6)
        assert future.result().scored[name] == len(read_rows(run, name))
        assert_timeline_covered(run, name, start_time, time.time())
    events = find_events(run, **rule)
    assert len(events) > 2 and get_ended_events(alerts) == set(events) and len(alerts) == 2 * len(events)


def test_watch_restarted_and_silent_camera_does_not_block_another(scorer, clip, rtsp, run, caplog):
    start_time = time.time()
    with (
        closing(RtspServer(clip)) as faulty,
        run_watch(scorer, {"faulty": faulty.get_url(), "steady": rtsp.get_url()}, run, timeout=2),
    ):
        wait_for_rows(run, ["faulty"], 1)
        faulty.close()
        wait_for_row_after(run, "steady", time.time())
        restart_time = time.time()
        faulty.start()
        wait_for_row_after(run, "faulty", restart_time)
        caplog.clear()
        faulty.suspend()
        suspend_time = time.time()
        wait_until(lambda: "faulty: silent for 2 s" in caplog.text)
        wait_for_row_after(run, "steady", suspend_time)
        resume_time = time.time()
        faulty.resume()
        wait_for_row_after(run, "faulty", resume_time)
    for down_time in restart_time, resume_time:
        assert any(gap.start < down_time < gap.end + 0.01 and gap.detail for gap in filter_gaps(run, "faulty", "down"))
    for name in "faulty", "steady":
        assert_timeline_covered(run, name, start_time, time.time())


def test_watch_command_signal_and_restart_lose_nothing_and_leak_no_secret(tiny_model, clip, http, run, tmp_path):
    start_time = time.time()
    password = "s3cr3t:/ #?+%é@s3cr3t"
    http.routes["/s3cr3t"] = b""
    all_output = ""
    previous_rows = []
    with closing(RtspServer(clip, ("admin", password))) as rtsp:
        (tmp_path / "cameras.txt").write_text(f"# ours\n\nwrong = {rtsp.get_url(login='admin:s3cr3t@')}\n")
        command = [*COMMAND, "watch", f"door={rtsp.get_url(login=f'admin:{password}@')}"]
        command += [http.get_url("/none/s3cr3t?token=s3cr3t"), "--cameras", tmp_path / "cameras.txt", "--out", run]
        command += ["--model", tiny_model, "--device", "cpu", "--threshold", "0", "--max-lag", "600", "--timeout", "60"]
        command += ["--webhook", http.get_url("/s3cr3t?key=s3cr3t", "me:s3cr3t@")]
        for signal_number in signal.SIGINT, signal.SIGTERM:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
                stdout = process.stdout.readline()
                process.send_signal(signal_number)
                stdout += process.stdout.read()
                stderr = process.stderr.read()
            assert process.returncode == 1, stderr
            assert "error: wrong sent no frame: Server returned 401" in stderr and "Traceback" not in stderr
            start, end = map(json.loads, stdout.splitlines())
            assert (start["alert"], end["alert"]) == ("start", "end") and start["id"] == end["id"]
            rows = read_rows(run, "door")
            new_rows = rows[len(previous_rows) :]
            assert rows[: len(previous_rows)] == previous_rows
            # The first window is complete after 153 frames, so ten units had arrived before the signal.
            assert len(new_rows) >= 10 and f"door: {len(new_rows)} units scored, 0 skipped" in stderr
            assert (new_rows[0]["start"], new_rows[-1]["end"]) == (end["start"], end["end"])
            assert start_time < datetime.fromisoformat(start["time"]).timestamp() < time.time()
            assert http.posted[-2:] == [start, end]
            previous_rows = rows
            all_output += stdout + stderr
    assert dict(http.requests)["/s3cr3t?key=s3cr3t"]["Authorization"] == "Basic bWU6czNjcjN0"
    assert len(filter_gaps(run, "door", "stopped")) == 1
    assert len((run / "alerts.jsonl").read_text().splitlines()) == 4
    assert_timeline_covered(run, "door", start_time, time.time())

    for name, *options in ["table"], ["events", "--threshold", 0, "--json"], ["report", "--out", tmp_path / "page"]:
        result = run_cli(name, run, *options)
        assert result.returncode == 0, result.stderr
        all_output += result.stdout + result.stderr
    assert "s3cr3t" not in all_output + repr(open_run(run).videos)
    paths = [path for directory in (run, tmp_path / "page") for path in directory.rglob("*") if path.is_file()]
    assert not any(b"s3cr3t" in path.read_bytes() for path in paths)


def test_watch_unresponsive_webhook_delays_no_row(scorer, rtsp, http, run, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 600)
    monkeypatch.setattr(dispatcher, "DELIVERY_GRACE_S", 0.1)
    http.routes["/"] = lambda request: request.server.closed.wait()
    alerts = []
    urls = [rtsp.get_url(0), rtsp.get_url(1)]
    with run_watch(scorer, urls, run, threshold=0, webhook=http.get_url("/"), on_alert=alerts.append) as future:
        wait_until(lambda: http.posted and len(alerts) == 2)
        wait_for_row_after(run, alerts[0].event.video, time.time())
    assert len(http.posted) == 1 and future.result().undelivered == len(alerts) == 4


def test_watch_slow_model_records_overload_gaps(scorer, rtsp, run, monkeypatch, caplog):
    scorer = Scorer.from_settings(scorer.settings)  # The overload would persist in the shared scorer's scheduler.
    submit_windows = scorer.model.submit_windows
    scorer.load()
    monkeypatch.setattr(scorer.model, "submit_windows", lambda *batch: time.sleep(0.6) or submit_windows(*batch))
    alerts = []
    start_time = time.time()
    urls = {"a": rtsp.get_url(0), "b": rtsp.get_url(1)}
    with run_watch(scorer, urls, run, max_lag=0.3, threshold=0, on_alert=alerts.append) as future:
        wait_for_rows(run, "ab", 3)
    assert "cannot keep up" in caplog.text
    for name in "ab":
        skipped_count = sum(gap.units for gap in filter_gaps(run, name, "overload"))
        assert future.result().skipped[name] == skipped_count > len(read_rows(run, name))
        assert_timeline_covered(run, name, start_time, time.time())
    assert [alert.kind for alert in alerts] == ["start", "start", "end", "end"]


def test_watch_fast_matches_fast_scoring_of_a_file(scorer, rtsp, run, tmp_path):
    expected_units = list(scorer.score(write_looped_clip(tmp_path / "clip.mp4", 5, FPS), fast=True))[:7]
    start_time = time.time()
    with run_watch(scorer, f"a={rtsp.get_url()}", run, fast=True) as future:
        wait_for_rows(run, "a", 7)
    rows = read_rows(run, "a")
    assert [row["scored"] for row in rows[:7]] == [unit.scored for unit in expected_units]
    assert [row["score"] for row in rows[:7]] == pytest.approx([unit.score() for unit in expected_units], abs=1e-6)
    result = future.result()
    assert result.skipped == {"a": 0} and result.interpolated["a"] == sum(not row["scored"] for row in rows) > 0
    assert_timeline_covered(run, "a", start_time, time.time())


def test_watch_model_failure_raises_and_keeps_earlier_rows(scorer, rtsp, run, monkeypatch):
    submit_windows = scorer.model.submit_windows
    scored_windows = []

    def fail_after_five_windows(windows, batch_size):
        if len(scored_windows) >= 5:
            raise VadscoreError("the model failed")
        scored_windows.extend(windows)
        return submit_windows(windows, batch_size)

    scorer.load()
    monkeypatch.setattr(scorer.model, "submit_windows", fail_after_five_windows)
    start_time = time.time()
    with pytest.raises(VadscoreError, match="the model failed"):
        watch(scorer, f"a={rtsp.get_url()}", run, **LONG_TIMEOUTS)
    assert len(read_rows(run, "a")) == len(scored_windows)
    assert_timeline_covered(run, "a", start_time, time.time())


def test_watch_ffmpeg_debug_logging_leaks_no_secret(scorer, http, run, caplog):
    caplog.set_level(logging.DEBUG)
    stop = threading.Event()
    http.routes["/"] = lambda request: (request.write_response(500), len(http.requests) > 1 and stop.set())
    av.logging.set_level(av.logging.DEBUG)
    try:
        watch(scorer, {"a": http.get_url("/?token=s3cr3t", "me:s3cr3t@")}, run, stop=stop)
    finally:
        av.logging.set_level(None)
    assert "a: Server returned 5" in caplog.text and "s3cr3t" not in caplog.text


def test_watch_command_unresponsive_camera_ends_after_duration_with_status_1(tiny_model, http, run):
    http.routes["/"] = lambda request: request.server.closed.wait()
    options = ["--out", run, "--model", tiny_model, "--duration", 0.3, "--timeout", 600]
    result = run_cli("watch", f"mute={http.get_url('/')}", *options)
    assert result.returncode == 1 and "mute sent no frame: no response" in result.stderr
    assert len(filter_gaps(run, "mute", "down")) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", 2], "threshold"),
        (["--duration", 0], "duration"),
        (["--max-lag", "nan"], "max_lag"),
        (["--select", "other"], "unknown question"),
        (["--webhook", "ftp://s3cr3t"], "the webhook must begin with"),
        (["file:///s3cr3t.mp4"], "camera 2 must begin with"),
        (["--cameras", "rtsp://me:s3cr3t@127.0.0.1:0/"], "takes a path"),
        (["--decoder", "nvdec"], "on the CPU"),
    ],
)
def test_watch_command_invalid_option_creates_no_run(tiny_model, http, run, options, message):
    result = run_cli("watch", http.get_url("/"), "--out", run, "--model", tiny_model, "--duration", 1, *options)
    assert result.returncode == 2 and message in result.stderr and "s3cr3t" not in result.stderr
    assert not run.exists()


def test_watch_camera_named_like_a_stored_file_raises_conflict(scorer, http, run, tmp_path):
    scorer.score_into(run, write_clip(tmp_path / "door.mp4"))
    with pytest.raises(ConflictError, match="holds a video file named 'door'"):
        watch(scorer, {"door": http.get_url("/")}, run, duration=1)
