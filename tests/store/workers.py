"""Writers without a model or a decoder, for tests that run them side by side."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tests.commands import run_cli
from tests.factories.runs import make_metadata, make_unit
from vadscore.engine.scoring.inputs import find_videos
from vadscore.engine.scoring.progress import Ended, Opened, Scored
from vadscore.engine.scoring.resume import score_missing_units
from vadscore.store import index, writer
from vadscore.store.files import compute_digest, read_file_signature
from vadscore.store.records import Video
from vadscore.store.retention import forget

START_TIME = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
FILE_INTERVAL_S = 10
UNITS_PER_FILE = 16
EVENT_UNITS = (6, 7, 8)
"""Within each file, and within each `UNITS_PER_FILE` units of the live camera."""


def get_unit_score(unit_index):
    return 0.99 if unit_index % UNITS_PER_FILE in EVENT_UNITS else 0.01


def write_recordings(directory, file_count):
    directory.mkdir(parents=True)
    for file_index in range(file_count):
        start = datetime.fromtimestamp(START_TIME + FILE_INTERVAL_S * file_index, UTC)
        (directory / f"{start:%Y%m%dT%H%M%S}Z.mp4").write_text(f"{directory.name} {file_index}")
    return directory


def generate_steps(jobs, delay_s=0.0):
    for job in jobs:
        source = job.video.source
        video = replace(job.video, file_signature=read_file_signature(source), digest=compute_digest(source), fps=32.0)
        yield Opened(video, UNITS_PER_FILE)
        for unit_index in range(UNITS_PER_FILE):
            if unit_index not in job.stored:
                time.sleep(delay_s)
                yield Scored(video, make_unit(unit_index, get_unit_score(unit_index)))
        yield Ended(replace(video, frame_count=16 * UNITS_PER_FILE))


def score_directory(run, directory, score_jobs=generate_steps):
    return score_missing_units(Path(run), find_videos(directory), make_metadata(), score_jobs)


def score_slowly(run, directory):
    score_directory(run, directory, lambda jobs: generate_steps(jobs, delay_s=0.004))


def watch_camera(run, unit_count):
    with writer.RunWriter(run, make_metadata()) as run_writer:
        video = Video("live", "rtsp://host", start_time=START_TIME, camera="live", id=run_writer.claim_video("live"))
        last_span = run_writer.read_last_span("live") if "live" in run_writer.videos else None
        for unit_index in range(last_span.unit + 1 if last_span else 0, unit_count):
            time.sleep(0.004)
            run_writer.append_unit(video, make_unit(unit_index, get_unit_score(unit_index)))


def forget_before(run, elapsed_s):
    forget(run, before=datetime.fromtimestamp(START_TIME + elapsed_s, UTC))


def deliver_events(run, webhook):
    result = run_cli("events", run, "--new", "--threshold", 0.5, "--merge", 1, "--webhook", webhook)
    assert result.returncode == 0, result.stderr


def run_with_small_commits(function, *arguments):
    """Commit every few units, and merge up to a small size, so that most kills interrupt a video or a merge."""
    writer.MAX_SEGMENT_ROWS = 5
    index.MAX_SEGMENT_ROWS = 100
    function(*arguments)
