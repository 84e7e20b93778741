"""Live cameras, followed directories, the site file and retention under one server."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import httpx
import pytest

from tests.commands import run_cli
from tests.factories.videos import write_clip
from tests.server.helpers import TOKEN, open_alert_stream, run_server
from tests.servers import HttpServer, Mosquitto, RtspServer, wait_until, write_looped_clip
from vadscore import Scorer, find_events, open_run
from vadscore.engine.live import WatchSettings, home_assistant
from vadscore.server import service


@pytest.fixture
def webhook():
    with closing(HttpServer({"/": b""})) as server:
        yield server


def write_recording(directory, name):
    """Add a finished file atomically."""
    directory.mkdir(exist_ok=True)
    path = write_clip(directory.parent / f".{name}", 64)
    os.utime(path, (0, 0))
    return path.rename(directory / name)


def write_site(path, text):
    (temporary_path := path.with_suffix(".new")).write_text(text)
    temporary_path.replace(path)
    return path


def get_states(client):
    return {name: camera["state"] for name, camera in client.get("/api/cameras").json().items()}


def test_serve_live_alert_has_signed_links_and_site_changes_apply(tiny_siglip, webhook, tmp_path, monkeypatch):
    monkeypatch.setattr(home_assistant, "DISCOVERY_DELAY_S", 0)
    run = tmp_path / "run"
    site = write_site(tmp_path / "site.toml", "[shed]\n")
    with (
        closing(RtspServer(write_looped_clip(tmp_path / "a.mp4", 120), ("admin", "s3cr3t"))) as rtsp,
        closing(Mosquitto(tmp_path)) as broker,
    ):
        messages = broker.subscribe_all()
        watch = WatchSettings(threshold=0, webhook=webhook.get_url("/"), mqtt=broker.get_url(), clip_quota=10)
        with run_server(run, tiny_siglip, site=site, watch=watch) as client, open_alert_stream(client) as alerts:
            model = client.server.service.scorer.model
            door_table = f'[door]\nurl = "{rtsp.get_url(login="admin:s3cr3t@")}"\n'
            write_site(site, door_table)
            _, alert = next(alerts)
            assert get_states(client) == {"door": "online"} and client.server.service.scorer.model is model
            wait_until(lambda: webhook.posted and "vadscore/door/alert" in dict(messages))
            for payload in alert, webhook.posted[0], json.loads(dict(messages)["vadscore/door/alert"]):
                assert payload["id"] == alert["id"]
                assert (
                    httpx.get(payload["picture_url"], trust_env=False).content == (run / alert["picture"]).read_bytes()
                )
            assert client.get("/api/cameras/picture?camera=door").headers["Content-Type"] == "image/jpeg"
            assert client.put(f"/api/events/{alert['id']}/mark", json={"mark": "true"}).status_code == 200

            for invalid_site in door_table + "rotate = 45\n", door_table + "url = s3cr3t":
                previous_error = client.get("/api/status").json()["site_error"]
                write_site(site, invalid_site)
                wait_until(lambda: client.get("/api/status").json()["site_error"] != previous_error)  # noqa: B023
                wait_until(lambda: get_states(client) == {"door": "online"})
            paths = "/api/status", "/api/cameras", "/api/events", "/metrics", f"/api/events/{alert['id']}"
            assert not any("s3cr3t" in client.get(path).text for path in paths)
            assert 'vadscore_camera_online{camera="door"} 1.0' in client.get("/metrics").text

            write_site(site, "[shed]\n")
            wait_until(lambda: client.get("/api/status").json()["site_error"] is None)
            assert get_states(client) == {"door": "stopped"}
            assert b"ftyp" in httpx.get(alert["clip_url"], trust_env=False).content[:16]
    assert "signature" not in (run / "alerts.jsonl").read_text()


def test_serve_followed_directory_announces_each_event_once_across_restarts(tiny_siglip, webhook, tmp_path):
    run = tmp_path / "run"
    write_recording(tmp_path / "gate", "2024-01-02_03-00-00.mp4")
    settings = {
        "inputs": (tmp_path / "gate", tmp_path / "unmounted"),
        "watch": WatchSettings(threshold=0, webhook=webhook.get_url("/")),
    }
    with run_server(run, tiny_siglip, **settings) as client:
        wait_until(lambda: len(webhook.posted) == 2)
        write_recording(tmp_path / "gate", "2024-01-02_04-00-00.mp4")
        wait_until(lambda: len(webhook.posted) == 4)
    # As after a kill between scoring and delivery.
    Scorer(tiny_siglip).score_into(run, write_recording(tmp_path / "gate", "2024-01-02_05-00-00.mp4"))
    with run_server(run, tiny_siglip, **settings) as client:
        wait_until(lambda: len(webhook.posted) == 6)
        assert client.get(f"/api/events/{webhook.posted[0]['id']}/clip").headers["Content-Type"] == "video/mp4"
    event_ids = [event.id for event in sorted(find_events(run, threshold=0), key=lambda event: event.time)]
    expected = [(event_id, kind) for event_id in event_ids for kind in ("start", "end")]
    assert [(payload["id"], payload["alert"]) for payload in webhook.posted] == expected


def test_serve_default_site_file_applies_settings_and_refuses_urls(tiny_siglip, webhook, tmp_path):
    with run_server(tmp_path / "run", tiny_siglip) as client:
        write_site(tmp_path / "run" / "site.toml", "[gate]\nthreshold = 0.5\n")
        wait_until(lambda: [config.threshold for config in client.server.service.site] == [0.5])
        write_site(tmp_path / "run" / "site.toml", f'[gate]\nurl = "{webhook.get_url("/")}"\n')
        assert "--site" in wait_until(lambda: client.get("/api/status").json()["site_error"])
    assert not webhook.requests


def test_serve_keep_days_forgets_old_footage_only(tiny_siglip, tmp_path):
    names = "2024-01-02_03-00-00.mp4", time.strftime("%Y-%m-%d_%H-%M-%S.mp4", time.localtime(time.time() - 7200))
    Scorer(tiny_siglip).score_into(tmp_path / "run", [write_recording(tmp_path / "gate", name) for name in names])
    with run_server(tmp_path / "run", tiny_siglip, keep_days=2) as client:
        wait_until(lambda: len(client.get("/api/events?threshold=0").json()) == 1)
    assert names[1].removesuffix(".mp4") in open_run(tmp_path / "run").table()["video"][0].as_py()


def test_serve_failed_watcher_is_restarted(recorded_run, tiny_siglip, monkeypatch):
    monkeypatch.setattr(service, "RESTART_DELAY_S", 0.3)
    with run_server(recorded_run, tiny_siglip) as client:
        client.server.service.watcher._handle_error(OSError("the disk is full"))
        wait_until(lambda: client.get("/health").status_code == 503)
        wait_until(lambda: client.get("/health").status_code == 200)


def test_serve_command_kill_keeps_a_confirmed_mark_and_sigterm_exits_cleanly(tiny_siglip, tmp_path):
    run = tmp_path / "run"
    Scorer(tiny_siglip).score_into(run, write_clip(tmp_path / "a.mp4", 64))
    command = [sys.executable, "-m", "vadscore", "serve", run, "--port", "0"]
    for signal_number, mark, expected_status in (signal.SIGKILL, "true", -9), (signal.SIGTERM, "false", 0):
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, env=os.environ | {"VADSCORE_TOKEN": TOKEN}
        ) as process:
            try:
                banner = process.stderr.readline()
                base_url = next(word for word in banner.split() if word.startswith("http://127.0.0.1:"))
                headers = {"Authorization": f"Bearer {TOKEN}"}
                with httpx.Client(base_url=base_url, headers=headers, timeout=90, trust_env=False) as client:
                    event_id = client.get("api/events").json()[0]["id"]
                    assert client.put(f"api/events/{event_id}/mark", json={"mark": mark}).status_code == 200
            finally:
                process.send_signal(signal_number)
            stderr = banner + process.stderr.read()
        assert process.returncode == expected_status and TOKEN not in stderr and "Traceback" not in stderr
        assert find_events(run)[0].mark == mark


def test_serve_command_port_in_use_or_invalid_option_creates_no_run(webhook, tmp_path, monkeypatch):
    monkeypatch.setenv("VADSCORE_TOKEN", TOKEN)
    for options, message in (
        (["--port", webhook.server_port], "cannot listen on 127.0.0.1"),
        (["--port", 0, "--keep-days", 0], "keep_days"),
        (["--port", 0, "--public-url", "nvr.test"], "--public-url must begin with"),
        (["--port", 0, "--webhook", "nvr.test"], "the webhook must begin with"),
        (["--port", 0, "--site", tmp_path / "site.toml"], "site.toml"),
        (["--port", 0, tmp_path / "footage"], "footage: no such file"),
    ):
        result = run_cli("serve", tmp_path / "run", *options)
        assert result.returncode == 2 and message in result.stderr
    assert not (tmp_path / "run").exists()
