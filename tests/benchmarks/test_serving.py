"""`serve` in its own process: upload throughput, the latency of an image, and a soak with cameras and clients."""

import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image

from tests.benchmarks.test_watching import write_camera_clip
from tests.factories.videos import render_frame, write_clip
from tests.server.helpers import TOKEN, open_alert_stream
from tests.servers import HttpServer, RtspServer, wait_until, write_looped_clip
from vadscore import Scorer
from vadscore.store.json_lines import read_json_lines

SOAK_MINUTES = float(os.environ.get("SOAK_MINUTES", 60))
CLIENT_COUNT = 16


@contextmanager
def run_serve_command(run, *options):
    """Yield a client of a ready server. Its attribute `process` is the server's."""
    command = [sys.executable, "-m", "vadscore", "serve", run, "--port", "0", *options]
    log_path = run.with_suffix(".log")
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, stderr=log, env=os.environ | {"VADSCORE_TOKEN": TOKEN}) as process,
    ):
        try:
            wait_until(lambda: " with the token" in log_path.read_text())
            base_url = next(word for word in log_path.read_text().split() if word.startswith("http://127.0.0.1:"))
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with httpx.Client(base_url=base_url, headers=headers, timeout=300, trust_env=False) as client:
                client.process = psutil.Process(process.pid)
                wait_until(lambda: client.get("/health").is_success, 600)
                yield client
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 and "Traceback" not in log_path.read_text()


def post_concurrently(client, content):
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        return list(pool.map(lambda _: client.post("/api/score", content=content).json()["units"], range(CLIENT_COUNT)))


def test_serve_sixteen_clients_get_90_percent_of_file_throughput(shared, tmp_path):
    clip = write_camera_clip(shared / "clips" / "Fighting033_x264.mp4", tmp_path / "a.mp4", 500, 64)
    copies = [shutil.copy(clip, tmp_path / f"copy-{index}.mp4") for index in range(CLIENT_COUNT)]
    scorer = Scorer()
    expected_scores = [unit.score() for unit in scorer.score(clip)]
    start_time = time.perf_counter()
    scorer.score_into(tmp_path / "files", copies)
    file_duration_s = time.perf_counter() - start_time
    with run_serve_command(tmp_path / "run") as client:
        client.post("/api/score", content=clip.read_bytes())
        start_time = time.perf_counter()
        results = post_concurrently(client, clip.read_bytes())
        ratio = file_duration_s / (time.perf_counter() - start_time)
    print(f"\n{CLIENT_COUNT} clients have {ratio:.0%} of the throughput of score, which took {file_duration_s:.1f} s")
    assert all([unit["score"] for unit in units] == pytest.approx(expected_scores, rel=1e-3) for units in results)
    assert ratio >= 0.9


def test_serve_live_alert_beside_sixteen_clients_comes_within_3_seconds(shared, tmp_path):
    camera_clip = write_camera_clip(shared / "clips" / "Fighting033_x264.mp4", tmp_path / "camera.mp4", 500)
    content = write_camera_clip(camera_clip, tmp_path / "a.mp4", 0, 128).read_bytes()
    (site := tmp_path / "site.toml").write_text("[none]\n")
    with (
        closing(RtspServer(camera_clip)) as rtsp,
        run_serve_command(tmp_path / "run", "--site", site) as client,
        open_alert_stream(client) as alerts,
        ThreadPoolExecutor(1) as pool,
    ):
        uploads = pool.submit(post_concurrently, client, content)
        site.write_text(f'[road]\nurl = "{rtsp.get_url()}"\nthreshold = 0\n')
        _, alert = next(alerts)
        latency_s = time.time() - datetime.fromisoformat(alert["time"]).timestamp()
        assert not uploads.done()
    print(f"\nthe alert came after {latency_s:.2f} s")
    assert latency_s < 3


def test_serve_one_image_takes_at_most_10_ms_more_than_the_scorer(tiny_siglip, tmp_path):
    def measure_median_ms(function):
        durations = []
        for _ in range(50):
            start_time = time.perf_counter()
            function()
            durations.append(time.perf_counter() - start_time)
        return 1e3 * np.median(durations)

    jpeg = io.BytesIO()
    Image.fromarray(render_frame(0)).resize((640, 360)).save(jpeg, "JPEG")
    pixels = np.asarray(Image.open(jpeg))
    scorer = Scorer(tiny_siglip)
    direct_ms = measure_median_ms(lambda: list(scorer.score(pixels)))
    with run_serve_command(tmp_path / "run", "--model", tiny_siglip) as client:
        request_ms = measure_median_ms(lambda: client.post("/api/score", content=jpeg.getvalue()).raise_for_status())
    print(f"\na request takes {request_ms:.1f} ms; the scorer on decoded pixels takes {direct_ms:.1f} ms")
    assert request_ms - direct_ms <= 10


def test_serve_soak_keeps_memory_flat_and_loses_no_alert(tiny_siglip, tmp_path):
    """Twelve steady cameras, four whose streams end every 10 s, and a client that uploads, lists and marks."""
    long_clip = write_looped_clip(tmp_path / "long.mp4", 60 * SOAK_MINUTES + 120)
    routes = {"/brief.ts": write_looped_clip(tmp_path / "brief.ts", 10).read_bytes(), "/alerts": b""}
    upload = write_clip(tmp_path / "upload.mp4", 64).read_bytes()
    threshold = np.quantile([unit.score() for unit in Scorer(tiny_siglip).score(tmp_path / "brief.ts")], 0.9)
    run = tmp_path / "run"
    streamed = []
    samples = []
    with closing(RtspServer(long_clip)) as rtsp, closing(HttpServer(routes)) as http:
        urls = [*map(rtsp.get_url, range(12)), *[http.get_url("/brief.ts")] * 4]
        (site := tmp_path / "site.toml").write_text("[none]\n")
        options = ["--model", tiny_siglip, "--site", site, "--webhook", http.get_url("/alerts"), "--clip-quota", "5"]
        with run_serve_command(run, *options) as client, open_alert_stream(client) as alerts:
            reader = threading.Thread(target=lambda: streamed.extend(payload for _, payload in alerts))
            reader.start()
            tables = (f'[camera{index}]\nurl = "{url}"\nthreshold = {threshold}\n' for index, url in enumerate(urls))
            site.write_text("".join(tables))
            deadline = time.monotonic() + 60 * SOAK_MINUTES
            while time.monotonic() < deadline:
                time.sleep(2)
                client.post("/api/score", content=upload).raise_for_status()
                since = datetime.fromtimestamp(time.time() - 60).isoformat()
                events = client.get("/api/events", params={"since": since})
                for event in events.json()[:1] if events.is_success else ():
                    client.put(f"/api/events/{event['id']}/mark", json={"mark": "false"}).raise_for_status()
                for path in "/api/cameras", "/metrics":
                    client.get(path).raise_for_status()
                process = client.process
                samples.append((process.memory_info().rss / 1e6, process.num_fds(), process.num_threads()))
            site.write_text("[none]\n")
            wait_until(
                lambda: {camera["state"] for camera in client.get("/api/cameras").json().values()} == {"stopped"}
            )
            wait_until(lambda: client.get("/health").is_success)
            client.process.terminate()
            reader.join()
    medians = np.array([np.median(quarter, axis=0) for quarter in np.array_split(np.array(samples), 4)])
    stored = [(payload["id"], payload["alert"]) for payload in read_json_lines(run / "alerts.jsonl")]
    print(f"\n{len(stored)} alerts; megabytes, files and threads by quarter: {medians.T.round(1).tolist()}")
    assert len(stored) >= 32
    for received in streamed, http.posted:
        assert [(payload["id"], payload["alert"]) for payload in received] == stored
    assert medians[3, 0] < 1.03 * medians[1, 0] and (medians[3, 1:] <= medians[1, 1:] + 4).all()
