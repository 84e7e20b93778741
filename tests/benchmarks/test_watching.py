"""`watch` against a real RTSP server: memory, CPU time per camera, camera capacity, and alert latency."""

import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice

import av
import numpy as np
import psutil
import pytest

from tests.factories.videos import write_clip
from tests.servers import HttpServer, RtspServer, write_looped_clip
from vadscore import Scorer, open_run
from vadscore.engine.live import watch

MINUTES = float(os.environ.get("WATCH_MINUTES", 20))
UNITS_PER_CAMERA_SECOND = 30 / 16


def test_watch_long_run_keeps_memory_files_and_threads_constant(benchmark, tiny_siglip, tmp_path):
    """Three steady cameras, one whose stream ends every 20 s, one that returns 404, and a failing webhook."""
    long_clip = write_looped_clip(tmp_path / "long.mp4", 60 * MINUTES + 120)
    brief_stream = write_looped_clip(tmp_path / "brief.ts", 20).read_bytes()
    run = tmp_path / "run"
    with closing(RtspServer(long_clip)) as rtsp, closing(HttpServer({"/brief.ts": brief_stream})) as http:
        cameras = [f"steady{index}={rtsp.get_url(index)}" for index in range(3)]
        cameras += [f"brief={http.get_url('/brief.ts')}", f"absent={http.get_url('/absent')}"]
        options = ["--model", tiny_siglip, "--out", run, "--threshold", "0", "--webhook", http.get_url("/no")]
        process = subprocess.Popen([sys.executable, "-m", "vadscore", "watch", *cameras, *options])

        def sample_resources():
            while not list(run.glob("scores/*.parquet")):
                assert process.poll() is None
                time.sleep(1)
            usage = psutil.Process(process.pid)
            samples = []
            for _ in range(round(MINUTES * 6)):
                time.sleep(10)
                samples.append((usage.memory_info().rss / 1e6, usage.num_fds(), usage.num_threads()))
            return np.array(samples)

        try:
            samples = benchmark.pedantic(sample_resources, rounds=1)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
    quarter_medians = np.array([np.median(quarter, axis=0) for quarter in np.array_split(samples, 4)])
    benchmark.extra_info.update(
        zip(("megabytes", "open files", "threads"), quarter_medians.T.round(1).tolist(), strict=True),
        units=len(open_run(run).table()),
    )
    print(benchmark.extra_info, samples[::6, 0].round(1).tolist())
    assert quarter_medians[3, 0] < 1.03 * quarter_medians[1, 0]
    assert (quarter_medians[3, 1:] <= quarter_medians[1, 1:] + 2).all()


def decode_with_pyav(urls, stop, convert_to_rgb):
    def decode_stream(url):
        with av.open(url, options={"rtsp_transport": "tcp"}, timeout=10) as container:
            container.streams.video[0].cctx.thread_count = 1
            for frame in container.decode(video=0):
                if convert_to_rgb:
                    frame.reformat(format="rgb24", threads=1).to_ndarray()
                if stop.is_set():
                    return

    with ThreadPoolExecutor(len(urls)) as pool:
        list(pool.map(decode_stream, urls))


@pytest.mark.parametrize(
    ("reader", "camera_count", "size"),
    [
        *((reader, 32, (240, 320)) for reader in ("watch", "decode only", "every frame as RGB")),
        ("watch", 200, (48, 64)),
    ],
)
def test_watch_many_cameras_skips_no_unit(benchmark, tiny_siglip, tmp_path, reader, camera_count, size):
    """Reports the CPU time per second of a 30 fps camera with a tiny model, beside plain PyAV loops."""
    scorer = Scorer(tiny_siglip)
    stop = threading.Event()
    clip = write_looped_clip(tmp_path / "clip.mp4", 60, size=size)
    next(scorer.score(clip))
    with closing(RtspServer(clip)) as rtsp, ThreadPoolExecutor(1) as pool:
        urls = [rtsp.get_url(index) for index in range(camera_count)]
        if reader == "watch":
            future = pool.submit(watch, scorer, urls, tmp_path / "run", stop=stop)
        else:
            future = pool.submit(decode_with_pyav, urls, stop, "RGB" in reader)
        time.sleep(4 + camera_count / 40)
        cpu_start = time.process_time()
        benchmark.pedantic(time.sleep, [4], rounds=1)
        benchmark.extra_info["ms a camera-second"] = round(
            (time.process_time() - cpu_start) / 4 / camera_count * 1e3, 1
        )
        stop.set()
        result = future.result()
    print(reader, camera_count, benchmark.extra_info, result and (sum(count_units(result)), result.failures))
    assert not result or not (result.failures or any(result.skipped.values()))


def count_units(result):
    """Return each camera's number of rows."""
    return [scored_count + result.interpolated[name] for name, scored_count in result.scored.items()]


def write_camera_clip(source, path, first_frame=0, frame_count=540, step=1):
    """Encode every `step`th frame of a range of `source` at 640×360, as a camera's substream is encoded."""
    with av.open(source) as container:
        frames = islice(container.decode(video=0), first_frame, first_frame + frame_count, step)
        images = [frame.to_ndarray(width=640, height=360, format="rgb24") for frame in frames]
    return write_clip(path, images, fps=30 // step, options={"preset": "veryfast", "bf": "0", "g": "30"})


def record_latency(latencies, alert):
    """Append the seconds since the first frame of the unit that raised a `start` alert."""
    if alert.kind == "start":
        latencies.append(time.time() - alert.event.time.timestamp())


def test_watch_real_weights_at_80_percent_of_file_throughput_skips_no_unit(shared, tmp_path):
    busy_clip = write_camera_clip(shared / "clips" / "Fighting033_x264.mp4", tmp_path / "busy.mp4", first_frame=500)
    still_clip = write_camera_clip(shared / "footage" / "quiet" / "night_lane.mp4", tmp_path / "still.mp4")
    scorer = Scorer()
    scorer.load()
    copies = [shutil.copy(busy_clip, tmp_path / f"{index}.mp4") for index in range(2)]
    start_time = time.perf_counter()
    rate = scorer.score_into(tmp_path / "files", copies).units / (time.perf_counter() - start_time)
    camera_count = math.ceil(0.8 * rate / UNITS_PER_CAMERA_SECOND)
    load = camera_count * UNITS_PER_CAMERA_SECOND / rate
    print(f"\nscore: {rate:.1f} units a second; {camera_count} cameras are {load:.0%} of that")
    with closing(RtspServer(busy_clip)) as busy, closing(RtspServer(still_clip)) as still:
        for name, urls in (
            ("busy", [*map(busy.get_url, range(camera_count))]),
            ("still", [busy.get_url(), *map(still.get_url, range(15))]),
        ):
            latencies = []
            cpu_start = time.process_time()
            result = watch(scorer, urls, tmp_path / name, duration=16, on_alert=partial(record_latency, latencies))
            core_count = (time.process_time() - cpu_start) / 16
            skipped_count = sum(result.skipped.values())
            still_count = open_run(tmp_path / name).answers().still.sum()
            print(
                f"{len(urls)} cameras: {sum(count_units(result))} units, {still_count} still, {skipped_count} skipped"
            )
            print(f"{core_count:.2f} cores; the highest alert latency was {max(latencies):.2f} s")
            assert not (skipped_count or result.failures) and min(count_units(result)) >= 25


@pytest.mark.parametrize("step", [1, 6])
def test_watch_real_weights_alerts_within_3_seconds(shared, tmp_path, step):
    clip = write_camera_clip(shared / "clips" / "RoadAccidents133_x264.mp4", tmp_path / "a.mp4", 150, 300, step)
    latencies = []
    with closing(RtspServer(clip)) as rtsp:
        watch(
            Scorer(),
            {"road": rtsp.get_url()},
            tmp_path / "run",
            duration=8,
            on_alert=partial(record_latency, latencies),
        )
    print(f"\n{30 // step} frames a second: alerts after {np.round(latencies, 2)} s")
    assert latencies and max(latencies) < 3
