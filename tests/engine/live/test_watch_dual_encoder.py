"""`watch` with a dual encoder: pictures, phrases, site files, restarts and faulty cameras."""

import json
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image

from tests.commands import run_cli
from tests.engine.live.helpers import (
    COMMAND,
    FPS,
    NO_B_FRAMES,
    assert_timeline_covered,
    filter_gaps,
    get_ended_events,
    read_rows,
    run_watch,
    wait_for_row_after,
    wait_for_rows,
)
from tests.factories.videos import read_frame_number, render_frame, write_clip
from tests.servers import Mosquitto, RtspServer, wait_until, write_looped_clip
from vadscore import Scorer, find_events, forget, open_run
from vadscore.engine.live import camera_thread, home_assistant
from vadscore.engine.search import select_events
from vadscore.scores.learned import LearnedCorrection
from vadscore.store.json_lines import read_json_lines


@pytest.fixture(scope="module")
def scorer(tiny_siglip):
    return Scorer(tiny_siglip)


def test_watch_across_a_restart_matches_file_scores_events_and_peak_frames(scorer, run, tmp_path):
    frames = [render_frame(index if index % 160 < 80 else index // 160 * 160 + 80) for index in range(480)]
    clip = write_clip(tmp_path / "a.mp4", frames, fps=FPS, options=NO_B_FRAMES)
    expected_units = list(scorer.score(clip))[:12]
    rule = {"threshold": float(np.median([unit.score() for unit in expected_units])), "merge": 0.2}
    alerts = []
    with closing(RtspServer(clip)) as rtsp:
        for _ in range(2):
            row_count = len(read_rows(run, "a"))
            restart_time = datetime.now(UTC)
            with run_watch(scorer, {"a": rtsp.get_url()}, run, on_alert=alerts.append, **rule):
                wait_for_rows(run, "a", row_count + 12)
    rows = read_rows(run, "a")[:12]
    assert [row["still"] for row in rows] == [unit.still for unit in expected_units] and any(
        row["still"] for row in rows
    )
    assert [row["score"] for row in rows] == pytest.approx([unit.score() for unit in expected_units], rel=1e-4)
    events = get_ended_events(alerts)
    assert events == set(find_events(run, **rule)) and max(event.time for event in events) > restart_time
    assert {alert.event.label for alert in alerts} <= set(scorer.questions[0].answers[1:])
    assert list(read_json_lines(run / "alerts.jsonl")) == [{"format": 1} | alert.to_json() for alert in alerts]
    for alert in (alert for alert in alerts if alert.event.peak_unit < 12):
        frame_number = read_frame_number(np.asarray(Image.open(run / alert.picture)))
        assert frame_number == read_frame_number(frames[16 * alert.event.peak_unit + 8])

    later_pictures = {run / alert.picture for alert in alerts if alert.event.time > restart_time}
    assert forget(run, before=restart_time).snapshot_count > 0 and set((run / "pictures").iterdir()) == later_pictures


def test_watch_phrase_added_to_an_existing_run_raises_alerts(scorer, tiny_siglip, rtsp, run):
    alerts = []
    for current_scorer in scorer, Scorer(tiny_siglip, ask="a dog"):
        with run_watch(current_scorer, {"a": rtsp.get_url()}, run, threshold=0, on_alert=alerts.append):
            wait_for_row_after(run, "a", time.time())
    assert [alert.question for alert in alerts] == ["incident"] * 2 + ["a dog"] * 2
    assert get_ended_events(alerts[2:]) == set(find_events(run, select="a dog", threshold=0))


def test_watch_site_file_supplies_urls_masks_thresholds_and_phrases(tiny_siglip, run, tmp_path, monkeypatch):
    monkeypatch.setattr(home_assistant, "DISCOVERY_DELAY_S", 0)
    slow_clip = write_looped_clip(tmp_path / "slow.mp4", 60, 5, loop_frame_count=30)
    alerts = []
    with closing(RtspServer(slow_clip)) as rtsp, closing(Mosquitto(tmp_path)) as broker:
        (tmp_path / "site.toml").write_text(
            f'[door]\nurl = "{rtsp.get_url(0)}"\nthreshold = 0\nask = "a dog"\nignore = [0, 0.5, 1, 1]\n'
            f'[yard]\nurl = "{rtsp.get_url(1)}"\nthreshold = 0\n[shed]\nurl = "{rtsp.get_url(2)}"\nthreshold = 1\n'
        )
        messages = broker.subscribe_all()
        scorer = Scorer(tiny_siglip, site=tmp_path / "site.toml", ask=["a cat", "a fox"])
        with run_watch(scorer, [], run, on_alert=alerts.append, mqtt=broker.get_url()) as future:
            wait_for_rows(run, ["door", "yard", "shed"], 3)
        wait_until(lambda: ("vadscore/status", b"offline") in messages)
    starts = {(alert.event.camera, alert.event.label): alert for alert in alerts if alert.kind == "start"}
    shared_phrases = {(name, phrase) for name in ("door", "yard") for phrase in ("a cat", "a fox")}
    assert set(starts) == {("door", "a dog"), *shared_phrases}
    masked, unmasked = (np.asarray(Image.open(run / starts[name, "a cat"].picture))[32:] for name in ("door", "yard"))
    assert masked.std() < 3 < unmasked.std()
    assert (
        read_rows(run, "door")[0]["score"] != read_rows(run, "yard")[0]["score"] == read_rows(run, "shed")[0]["score"]
    )
    assert all(row["end"] - row["start"] <= 3 and row["end_s"] - row["start_s"] < 0.7 for row in read_rows(run, "yard"))
    for phrase in "a cat", "a dog":
        events = {event for event in get_ended_events(alerts) if (event.label, event.camera) == (phrase, "door")}
        assert events == set(select_events(run, default_top=None, select=phrase, camera="door").build_events())
    published = [json.loads(payload) for topic, payload in messages if topic.endswith("/alert")]
    assert published == [alert.to_json() for alert in alerts] and future.result().unpublished == 0
    availability = [payload for topic, payload in messages if topic == "vadscore/door/available"]
    assert availability[-2:] == [b"online", b"offline"]


@pytest.mark.parametrize("fast", [False, True])
def test_watch_select_learned_alerts_on_the_learned_scores(scorer, rtsp, run, tmp_path, fast):
    rng = np.random.default_rng(0)
    short_clip = write_clip(tmp_path / "short.mp4")
    scorer.score_into(run, short_clip)
    question = scorer.questions[0]
    answer_offsets = rng.normal(size=len(question.answers))
    weights = rng.integers(-99, 99, len(next(scorer.score(short_clip)).embedding)).astype(float)
    LearnedCorrection(question, scorer.metadata.revision, answer_offsets, weights, 1e-6, 0.5).write_file(run)
    options = {"select": "learned", "threshold": 0}
    alerts = []
    with run_watch(scorer, f"a={rtsp.get_url()}", run, on_alert=alerts.append, fast=fast, **options):
        wait_for_rows(run, "a", 8)
    assert get_ended_events(alerts) == set(find_events(run, camera="a", **options))
    assert alerts[0].question == "learned"
    assert alerts[-1].event.score != find_events(run, camera="a", threshold=0)[0].score


def test_watch_after_a_kill_records_a_gap_and_ends_the_open_event(tiny_siglip, scorer, rtsp, run, tmp_path):
    start_time = time.time()
    alerts = []
    with closing(Mosquitto(tmp_path)) as broker:
        messages = broker.subscribe_all()
        command = [*COMMAND, "watch", f"a={rtsp.get_url()}", "--out", run, "--threshold", "0"]
        command += ["--model", tiny_siglip, "--mqtt", broker.get_url(), "--timeout", "60"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                start = json.loads(process.stdout.readline())
                wait_for_rows(run, "a", 2)
            finally:
                process.kill()
        wait_until(lambda: ("vadscore/status", b"offline") in messages)
    kill_time = time.time()
    expected_events = set(find_events(run, threshold=0))
    for _ in range(2):
        with run_watch(scorer, {"a": rtsp.get_url()}, run, threshold=1, on_alert=alerts.append):
            wait_for_row_after(run, "a", time.time())
    [end] = alerts
    assert get_ended_events(alerts) == expected_events and (run / end.picture).exists()
    assert (end.event.id, end.to_json()["time"]) == (start["id"], start["time"])
    assert filter_gaps(run, "a", "stopped")[0].start < kill_time < filter_gaps(run, "a", "stopped")[0].end
    assert_timeline_covered(run, "a", start_time, time.time())


def test_watch_frozen_image_is_a_gap_until_it_changes(scorer, http, run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(camera_thread, "FREEZE_TIMEOUT_FACTOR", 0.01)
    encoding = {"fps": FPS, "options": {"qp": "20", "bf": "0"}}
    frozen_clip = write_clip(tmp_path / "a.ts", [render_frame(0)] * 240, **encoding)
    resuming_clip = write_clip(
        tmp_path / "b.ts", [render_frame(max(index - 36, 0)) for index in range(240)], **encoding
    )
    http.routes["/"] = frozen_clip.read_bytes()
    start_time = time.time()
    with run_watch(scorer, {"a": http.get_url("/")}, run):
        wait_until(lambda: "a: the image has been frozen for 0.6 s" in caplog.text)
        freeze_time = time.time()
        request_count = len(http.requests)
        wait_until(lambda: len(http.requests) > request_count)
        http.routes["/"] = resuming_clip.read_bytes()
        resume_time = time.time()
        wait_for_row_after(run, "a", resume_time)
    row_times = [open_run(run).videos["a"].start_time + row["start_s"] for row in read_rows(run, "a")]
    assert not any(freeze_time < row_time < resume_time + 0.3 for row_time in row_times)
    assert any("frozen" in gap.detail and gap.start < resume_time < gap.end for gap in filter_gaps(run, "a", "down"))
    assert_timeline_covered(run, "a", start_time, time.time())


def test_watch_repeated_disconnects_back_off_and_raise_one_event(scorer, http, run, tmp_path, monkeypatch):
    delays = []
    alerts = []
    monkeypatch.setattr(camera_thread, "add_jitter", lambda delay_s: delays.append(delay_s) or 0.02)
    http.routes["/"] = write_clip(tmp_path / "brief.ts", 20, fps=FPS, options=NO_B_FRAMES).read_bytes()
    with run_watch(scorer, {"a": http.get_url("/")}, run, threshold=0, on_alert=alerts.append):
        wait_until(lambda: len(delays) >= 3)
        http.routes["/"] = lambda request: request.write_response(503)
        wait_until(lambda: len(delays) >= 12)
        assert delays[:3] == [0.5] * 3 and max(delays) == 2
        http.routes["/"] = lambda request: request.write_response(401)
        wait_until(lambda: delays[-1] == 30)
    assert [alert.kind for alert in alerts] == ["start", "end"]
    assert get_ended_events(alerts) == set(find_events(run, threshold=0))


def test_watch_command_unreachable_broker_only_warns(tiny_siglip, http, run, tmp_path):
    with closing(Mosquitto(tmp_path)) as broker:
        url = broker.get_url("me:s3cr3t@")
    options = ["--model", tiny_siglip, "--duration", 0.2, "--mqtt", url]
    stderr = run_cli("watch", f"a={http.get_url('/')}", "--out", run, *options).stderr
    assert "cannot be reached" in stderr and "a sent no frame" in stderr and "s3cr3t" not in stderr
    assert not any(b"s3cr3t" in path.read_bytes() for path in run.rglob("*") if path.is_file())
