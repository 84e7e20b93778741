"""Storing and searching a million units, and ten days of three cameras: pytest tests/benchmarks/test_large_runs.py -s

The runs are synthetic, with the default model's metadata. They are kept in the directory LARGE_RUNS if that is set.
"""

import os
import secrets
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.benchmarks.measurement import measure_command
from tests.factories.embeddings import INCIDENT
from tests.factories.runs import make_metadata, make_rows
from vadscore import Scorer, find_events
from vadscore.engine.scoring.cameras import CameraResolver
from vadscore.kernels.readouts import log_softmax
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.server.library import EventLibrary
from vadscore.store.background import BackgroundWriter
from vadscore.store.files import read_file_signature
from vadscore.store.records import Region, Scene, ScoredUnit, Video
from vadscore.store.scene_columns import encode_scenes
from vadscore.store.writer import RunWriter

START_TIME = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
NIGHT = "--since", "2027-01-08T20:00Z", "--until", "2027-01-09T06:00Z"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    Scorer().load()
    return Path(os.environ.get("LARGE_RUNS") or tmp_path_factory.mktemp("large"))


def make_random_rows(metadata, unit_count, seed, has_embeddings):
    random = np.random.default_rng(seed)
    logits = random.normal(size=(unit_count, 10)) + 8 * np.eye(10)[0] + random.normal(size=(unit_count, 1))
    embeddings = quantize_embeddings(random.standard_normal((unit_count, 768), np.float32)) if has_embeddings else None
    return make_rows(metadata.questions[0], log_softmax(logits), embeddings=embeddings)


def test_background_writer_at_5000_units_a_commit(tmp_path):
    loglik = {INCIDENT: np.zeros(10, np.float32)}
    embedding = np.ones(768, np.int16)
    units = [ScoredUnit(n, 16 * n, 16 * n + 16, n, n + 1, loglik, motion=0.1, embedding=embedding) for n in range(500)]
    start = time.process_time()
    with RunWriter(tmp_path, make_metadata([INCIDENT]), np.inf) as writer, BackgroundWriter(writer) as background:
        for index in range(100):
            video = Video(f"{index}", f"/{index}.mp4")
            for unit in units:
                background.submit(writer.append_unit, video, unit)
            if index % 10 == 9:
                background.submit(writer.flush)
    milliseconds = 1000 * (time.process_time() - start) / 50_000
    print(f"\n{milliseconds:.4f} ms of CPU time a unit, with Parquet encoding and merging")
    assert milliseconds <= 0.03


@pytest.mark.parametrize(("unit_count", "target_s"), [(100_000, 2), (1_000_000, 5)])
def test_events_with_new_phrase(directory, unit_count, target_s):
    run = directory / str(unit_count)
    metadata = Scorer().metadata
    if not run.exists():
        with RunWriter(run, metadata, flush_interval_s=np.inf) as writer:
            for index in range(unit_count // 1000):
                video = Video(f"{index:04}", f"/{index}.mp4", fps=30, frame_count=16_000)
                writer.append_rows(video, make_random_rows(metadata, 1000, index, has_embeddings=True))
    seconds, megabytes = measure_command("events", run, "--ask", f"a van with the number {secrets.randbelow(10**6)}")
    print(f"\n{unit_count:,} units: {seconds:.2f} s, {megabytes:.0f} MB")
    assert seconds <= target_s and megabytes <= 1500


@pytest.fixture(scope="module")
def ten_days(directory):
    run = directory / "ten-days"
    recordings = directory / "recordings"
    metadata = Scorer().metadata
    resolver = CameraResolver()
    if not run.exists():
        rows = [make_random_rows(metadata, 19, seed, has_embeddings=False) for seed in range(997)]
        with RunWriter(run, metadata, flush_interval_s=np.inf) as writer:
            for index in range(250_000):
                start = datetime.fromtimestamp(START_TIME + index // 3 * 10, UTC)
                name = f"{start:%Y-%m-%d/%H}/{('door', 'gate', 'yard')[index % 3]}/{start:%M.%S}"
                path = recordings / f"{name}.mp4"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                signature = read_file_signature(path)
                video = Video(name, str(path), secrets.token_hex(32), signature, 30, 1080, 1920, "pyav", "cpu", 304)
                writer.append_rows(resolver.resolve_video(video), rows[index % 997])
    return run, recordings


@pytest.mark.parametrize(("command", "target_s"), [("score", 10), ("events", 3), ("report", 3)])
def test_command_on_250_000_files(ten_days, tmp_path, command, target_s):
    run, recordings = ten_days
    arguments = {
        "score": [recordings, "--out", run],
        "events": [run, *NIGHT],
        "report": [run, *NIGHT, "--out", tmp_path, "--previews", 0],
    }
    seconds, megabytes = measure_command(command, *arguments[command])
    print(f"\n{command}: {seconds:.2f} s, {megabytes:.0f} MB; {len(list(run.glob('scores/*')))} files in the run")
    assert seconds <= target_s and megabytes <= 1000


@pytest.fixture(scope="module")
def million_crops(directory):
    """A million moving units of four cameras. Each has three regions, and one of them has a crop."""
    run = directory / "crops"
    metadata = replace(Scorer().metadata, regions=True)
    if not run.exists():
        random = np.random.default_rng(0)
        crops = quantize_embeddings(random.standard_normal((1000, 768), np.float32))
        scenes = [
            Scene(tuple(Region(n + age, (0.1, 0.1, 0.2, 0.3), embedding=None if age < 2 else crop) for age in range(3)))
            for n, crop in enumerate(crops)
        ]
        scene_columns = encode_scenes(scenes)
        tables = [make_random_rows(metadata, 1000, seed, has_embeddings=True) for seed in range(7)]
        with RunWriter(run, metadata, flush_interval_s=np.inf) as writer:
            for index in range(1000):
                rows = tables[index % 7]
                rows = pa.table({name: scene_columns.get(name, rows[name]) for name in rows.column_names})
                camera = f"camera{index % 4}"
                start_time = START_TIME + index // 4 * 16_000 / 30
                video = Video(f"{camera}/{index:04}", f"/{index}.mp4", fps=30, frame_count=16_000, camera=camera)
                writer.append_rows(replace(video, start_time=start_time, time_source="test", camera_id=camera), rows)
    find_events(run, ask="a van", top=1)
    return run


def test_events_with_new_phrase_on_million_crops(million_crops):
    seconds, megabytes = measure_command("events", million_crops, "--ask", f"a van, number {secrets.randbelow(10**6)}")
    print(f"\n{seconds:.2f} s, {megabytes:.0f} MB")
    assert seconds <= 5 and megabytes <= 1500


def test_warm_queries_on_million_crops(million_crops):
    def measure_query(**options):
        start = time.perf_counter()
        assert library.list_events(top=50, **options)
        return time.perf_counter() - start

    with closing(EventLibrary(million_crops)) as library:
        measure_query(ask=f"a van, number {secrets.randbelow(10**6)}")
        measure_query()
        page_s = measure_query()
        filtered_page_s = measure_query(camera="camera1")
        phrase_s = min(measure_query(ask=f"a van, number {secrets.randbelow(10**6)}") for _ in range(2))
    print(f"\npage {page_s:.3f} s, with a new filter {filtered_page_s:.3f} s, new phrase {phrase_s:.2f} s")
    assert max(page_s, filtered_page_s) <= 0.2 and phrase_s <= 1
