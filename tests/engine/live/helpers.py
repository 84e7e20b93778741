"""Running `watch` concurrently with a test, and inspecting its run."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import pyarrow.parquet as pq

from tests.servers import wait_until
from vadscore import open_run
from vadscore.engine.live import read_gaps, watch

LONG_TIMEOUTS = {"max_lag": 600, "timeout": 60}
FPS = 120
"""Test clips play at this rate and are sampled by frame index, so that units arrive four times as fast."""
NATIVE_FPS_RANGE = (23, FPS)
NO_B_FRAMES = {"bf": "0", "g": "30"}
COMMAND = [
    sys.executable,
    "-c",
    f"import vadscore.engine.scoring.sampling as s; s.NATIVE_FPS_RANGE = {NATIVE_FPS_RANGE}; import vadscore.__main__",
]


@contextmanager
def run_watch(scorer, cameras, run, **options):
    """Yield the future of a `watch` call that lasts for the block."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(watch, scorer, cameras, run, stop=stop, **LONG_TIMEOUTS | options)
        try:
            yield future
        finally:
            stop.set()
            future.result()


def read_rows(run, name):
    rows = open_run(run).table().to_pylist() if (run / "detector.json").exists() else []
    return [row for row in rows if row["video"] == name]


def wait_for_rows(run, names, row_count):
    wait_until(lambda: all(len(read_rows(run, name)) >= row_count for name in names))


def wait_for_row_after(run, name, unix_time):
    wait_until(
        lambda: (
            (rows := read_rows(run, name)) and open_run(run).videos[name].start_time + rows[-1]["start_s"] > unix_time
        )
    )


def filter_gaps(run, name, cause):
    return [gap for gap in read_gaps(run, camera=name) if gap.cause == cause]


def get_ended_events(alerts):
    """Return the events of the `end` alerts without their pictures, as `find_events` returns them."""
    return {replace(alert.event, picture=None) for alert in alerts if alert.kind == "end"}


def assert_timeline_covered(run, name, min_time, max_time):
    """Assert that rows and gaps tile the camera's time within the bounds, and that frame indices increase."""
    start_time = open_run(run).videos[name].start_time
    rows = read_rows(run, name)
    intervals = [(start_time + row["start_s"], start_time + row["end_s"]) for row in rows]
    intervals = sorted(intervals + [(gap.start, gap.end) for gap in read_gaps(run, camera=name)])
    assert all(abs(previous[1] - following[0]) < 0.003 for previous, following in pairwise(intervals))
    assert min_time <= intervals[0][0] and intervals[-1][1] <= max_time + 0.1
    assert all(previous["end"] <= following["start"] for previous, following in pairwise(rows))
    stored_rows = pq.read_table(run / "scores", filters=[("video", "=", name)]).to_pylist()
    assert len(stored_rows) == len(rows) * len(open_run(run).card.questions)
    assert all(row["start"] == 16 * row["unit"] for row in stored_rows)
    assert all(abs(row["time"].timestamp() - start_time - row["start_s"]) < 0.002 for row in stored_rows)
