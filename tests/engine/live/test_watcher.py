"""`Watcher`: its life cycle, and sharing a model and a run with other clients."""

import dataclasses
import errno
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.commands import run_cli
from tests.engine.live.helpers import (
    LONG_TIMEOUTS,
    assert_timeline_covered,
    filter_gaps,
    read_rows,
    wait_for_row_after,
)
from tests.factories.videos import write_clip
from tests.servers import Mosquitto, wait_until
from vadscore import ConflictError, NotFoundError, Scorer, UsageError, VadscoreError, open_run
from vadscore.engine.live import Watcher, WatchSettings, dispatcher, home_assistant
from vadscore.store.cameras import read_camera_states

SETTINGS = WatchSettings(threshold=0, **LONG_TIMEOUTS)


@pytest.fixture(scope="module")
def scorer(tiny_siglip):
    return Scorer(tiny_siglip)


def wait_for_units(watcher, name):
    scored_count = watcher.get_camera_states()[name].scored_count
    wait_until(lambda: watcher.get_camera_states()[name].scored_count > scored_count)


def test_watcher_cameras_added_and_removed_while_running(scorer, rtsp, http, run, tmp_path, monkeypatch):
    monkeypatch.setattr(home_assistant, "DISCOVERY_DELAY_S", 0)
    earlier_threads = set(threading.enumerate())
    alerts = []
    start_time = time.time()
    with closing(Mosquitto(tmp_path)) as broker:
        messages = broker.subscribe_all()
        with Watcher(scorer, [], run, dataclasses.replace(SETTINGS, mqtt=broker.get_url()), alerts.append) as watcher:
            assert watcher.get_camera_states() == {}
            watcher.add_camera("door", rtsp.get_url(0))
            watcher.add_camera("yard", rtsp.get_url(1))
            watcher.add_camera("absent", http.get_url("/"))
            wait_until(lambda: len(alerts) == 2 and watcher.get_camera_states()["absent"].state == "offline")
            states = watcher.get_camera_states()
            assert "404" in states["absent"].failure_reason and states["absent"].last_unit_time is None
            assert (states["door"].state, states["door"].open_questions) == ("online", {"incident"})
            assert start_time < states["door"].last_unit_time < time.time() + 0.1

            status = watcher.remove_camera("door")
            assert (status.state, status.open_questions, status.event_count) == ("stopped", set(), 1)
            assert status.scored_count + status.interpolated_count == len(read_rows(run, "door"))
            assert (alerts[-1].kind, alerts[-1].event.camera) == ("end", "door")
            assert set(watcher.get_camera_states()) == {"yard", "absent"}
            wait_until(lambda: ("vadscore/door/available", b"online") in messages)
            wait_until(lambda: dict(messages)["vadscore/door/available"] == b"offline")
            wait_for_units(watcher, "yard")

            watcher.add_camera("door", rtsp.get_url(2))
            wait_for_units(watcher, "door")
    result = watcher.stop()
    assert result.events == {"yard": 1, "absent": 0, "door": 1} and list(result.failures) == ["absent"]
    assert len(filter_gaps(run, "door", "stopped")) == 1 and not filter_gaps(run, "yard", "stopped")
    assert {state.status for state in read_camera_states(run).values()} == {"stopped"}
    for name in "door", "yard":
        assert_timeline_covered(run, name, start_time, time.time())
    thread_names = {"watcher", "store", "scheduler", "mqtt-outbox"}
    wait_until(lambda: not thread_names & {thread.name for thread in set(threading.enumerate()) - earlier_threads})


def test_watcher_invalid_calls_raise_and_leave_it_running(scorer, http, run):
    url = http.get_url("/")
    watcher = Watcher(scorer, {"a": url}, run)
    with pytest.raises(ConflictError, match="not running"):
        watcher.add_camera("b", url)
    assert not run.exists()
    with watcher:
        with pytest.raises(ConflictError, match="only once"):
            watcher.start()
        with pytest.raises(ConflictError, match="'a' is being watched already"):
            watcher.add_camera("a", url)
        with pytest.raises(UsageError, match="must begin with"):
            watcher.add_camera("b", "b.mp4")
        with pytest.raises(NotFoundError, match="'b' is not being watched"):
            watcher.remove_camera("b")
        with pytest.raises(ConflictError, match="another process is writing 'a'"):
            Watcher(scorer, {"a": url}, run).start()
        watcher.remove_camera("a")
        with Watcher(scorer, {"a": url}, run) as second_watcher:
            assert list(second_watcher.get_camera_states()) == ["a"]


def test_watch_settings_are_frozen_and_hide_urls():
    settings = WatchSettings(webhook="http://a.test/s3cr3t", mqtt="mqtt://me:s3cr3t@a.test")
    assert "s3cr3t" not in repr(settings)
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.timeout = 1


def test_watcher_beside_score_forget_and_a_second_watcher_loses_no_row(scorer, tiny_siglip, rtsp, run, tmp_path):
    clips = [write_clip(tmp_path / f"{name}.mp4", frame_count) for name, frame_count in (("x", 48), ("y", 64))]
    expected_scores = [unit.score() for unit in scorer.score(clips[1])]
    with (
        Watcher(scorer, {"a": rtsp.get_url(0)}, run, SETTINGS) as watcher,
        Watcher(scorer, {"b": rtsp.get_url(1)}, run, SETTINGS),
    ):
        assert run_cli("score", clips[0], "--out", run, "--model", tiny_siglip).returncode == 0
        scorer.score_into(run, clips[1])
        for name in "ab":
            wait_for_row_after(run, name, 0)
        forgotten_start = read_rows(run, "a")[0]["start"]
        cutoff = datetime.now(UTC)
        assert run_cli("forget", run, "--before", cutoff.isoformat()).returncode == 0
        for name in "ab":
            wait_for_row_after(run, name, time.time())
    assert len(read_rows(run, "x")) == 3
    assert [row["score"] for row in read_rows(run, "y")] == pytest.approx(expected_scores, rel=1e-4)
    rows = read_rows(run, "a")
    result = watcher.stop()
    unit_count = result.scored["a"] + result.interpolated["a"]
    assert [row["start"] for row in rows] == list(range(rows[0]["start"], 16 * unit_count, 16))
    assert rows[0]["start"] > forgotten_start
    assert open_run(run).videos["a"].start_time + rows[0]["start_s"] <= cutoff.timestamp()


def test_watcher_full_disk_still_sends_alerts_and_fails(scorer, rtsp, http, run, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(dispatcher, "atomic_write", raise_disk_full)
    http.routes["/"] = b""
    watcher = Watcher(scorer, {"a": rtsp.get_url()}, run, dataclasses.replace(SETTINGS, webhook=http.get_url("/")))
    with pytest.raises(VadscoreError, match="No space left on device"), watcher:
        assert watcher.wait_for_failure(90)
    assert [payload["alert"] for payload in http.posted] == ["start", "end"]


def test_watcher_blocked_on_alert_does_not_stall_the_model(scorer, rtsp, run, tmp_path):
    blocked = threading.Event()
    released = threading.Event()
    start_time = time.time()
    with Watcher(scorer, {"a": rtsp.get_url()}, run, SETTINGS, lambda _: blocked.set() or released.wait(90)):
        wait_until(blocked.is_set)
        assert len(list(scorer.score(write_clip(tmp_path / "a.mp4", 32)))) == 2
        released.set()
    assert_timeline_covered(run, "a", start_time, time.time())
