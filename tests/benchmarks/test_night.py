"""A still night, beside FFmpeg's bare decoding and DVR-Scan, which is found on the PATH or in `DVR_SCAN`."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest

from tests.benchmarks.measurement import measure_command
from tests.benchmarks.night import SECONDS, make_night, repeat_night
from vadscore import Scorer, find_events, open_run

REPEAT_COUNT = 3


def time_command(*command):
    start_time = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.perf_counter() - start_time


def time_dvr_scan(path):
    """With its cheaper subtractor, at 320×180 and three frames a second, where it still finds each incident."""
    program = os.environ.get("DVR_SCAN") or shutil.which("dvr-scan") or pytest.skip("needs dvr-scan")
    options = "--scan-only --quiet --bg-subtractor CNT --downscale-factor 6 --frame-skip 4"
    return time_command(program, "-i", path, *options.split())


@pytest.fixture(scope="module")
def night(shared, tmp_path_factory):
    Scorer().load()  # The export and the first-run check are not timed.
    return repeat_night(make_night(shared), REPEAT_COUNT, tmp_path_factory.mktemp("night"))


@pytest.fixture(scope="module")
def ffmpeg_s(night):
    seconds = time_command("ffmpeg", "-v", "error", "-i", night.whole, "-an", "-f", "null", "-")
    print(f"\nFFmpeg: {seconds:.2f} s for {REPEAT_COUNT * SECONDS} s of video")
    return seconds


def time_scoring(night, videos, run_directory, *options):
    """Return the seconds of `vadscore score`, start-up included, after checking that it finds every incident."""
    seconds, _ = measure_command("score", videos, "--out", run_directory, *options)
    run = open_run(run_directory)
    intervals = []
    for event in find_events(run, top=len(night.incidents)):
        offset_s = 10 * sorted(run.videos).index(event.video)
        intervals.append((offset_s + event.start_s, offset_s + event.end_s))
    rows = run.table().to_pandas()
    encoded_count = (rows.scored & ~rows.still & ~rows.interpolated).sum()
    print(f"\n{videos.name} {options}: {seconds:.2f} s, {encoded_count} of {len(rows)} units encoded")
    print(np.round(sorted(intervals), 1).tolist())
    for incident, (start_s, end_s) in zip(night.incidents, sorted(intervals), strict=True):
        assert incident.start_s - 2 < start_s < incident.end_s and incident.start_s < end_s < incident.end_s + 3
    return seconds


def test_score_short_files_match_ffmpeg_and_one_file(night, ffmpeg_s, tmp_path):
    parts_s = time_scoring(night, night.parts, tmp_path / "parts", "--no-regions")
    whole_s = time_scoring(night, night.whole, tmp_path / "whole", "--no-regions")
    regions_s = time_scoring(night, night.parts, tmp_path / "regions")
    assert parts_s <= ffmpeg_s and parts_s <= 1.3 * whole_s and regions_s <= 1.1 * parts_s


def test_score_fast_beats_ffmpeg_and_dvr_scan(night, ffmpeg_s, tmp_path):
    parts_s = time_scoring(night, night.parts, tmp_path / "parts", "--fast", "--no-regions")
    time_scoring(night, night.parts, tmp_path / "regions", "--fast")
    dvr_scan_s = time_dvr_scan(night.whole)
    print(f"DVR-Scan: {dvr_scan_s:.2f} s")
    assert ffmpeg_s / parts_s >= 2.5 and dvr_scan_s / parts_s >= 2
