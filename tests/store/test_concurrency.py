import multiprocessing
import random
import time
from contextlib import closing

import pandas as pd
import pytest
from filelock import FileLock

from tests.factories.runs import make_metadata, make_unit, write_run
from tests.servers import HttpServer
from tests.store import workers
from tests.store.faults import Killed
from tests.store.workers import FILE_INTERVAL_S, UNITS_PER_FILE, generate_steps, score_directory, write_recordings
from vadscore import ConflictError, Question, open_run
from vadscore.store import locks
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter


def test_score_during_another_score_defers_its_videos_and_avoids_its_names(tmp_path):
    run = tmp_path / "run"
    gate = write_recordings(tmp_path / "gate", 2)
    yard = write_recordings(tmp_path / "yard", 2)
    results = []

    def score_with_interruption(jobs):
        results.extend(score_directory(run, directory) for directory in (gate, yard))
        yield from generate_steps(jobs)

    first = score_directory(run, gate, score_with_interruption)
    assert (results[0].units, results[0].deferred) == (0, tuple(map(str, sorted(gate.iterdir()))))
    assert first.units == results[1].units == 2 * UNITS_PER_FILE
    assert set(open_run(run).videos) == {*first.videos, *results[1].videos} and len(open_run(run).videos) == 4
    assert score_directory(run, gate).units == 0 and not list(run.glob(".claims-*"))


def test_claim_video_of_another_writer_raises_until_released(tmp_path):
    with RunWriter(tmp_path, make_metadata()) as first, RunWriter(tmp_path, make_metadata()) as second:
        video_id = first.claim_video("door")
        with pytest.raises(ConflictError, match="another process is writing 'door'"):
            second.claim_video("door")
        first.append_unit(Video("door", "rtsp://host", start_time=0.0), make_unit(0))
        first.release_video("door")
        assert second.claim_video("door") == video_id == open_run(tmp_path).videos["door"].id
        assert second.read_last_span("door").unit == 0


def test_flush_after_another_writer_emptied_run_does_not_reuse_file_name(tmp_path):
    with RunWriter(write_run(tmp_path, {"old": [0.5]})) as idle:
        with RunWriter(tmp_path) as writer:
            writer.remove_video("old")
        write_run(tmp_path, {"new": [0.5]})
        with idle.plan_changes():
            assert list(idle.videos) == ["new"]


def test_run_writer_failing_beside_another_writer_keeps_shared_metadata(tmp_path):
    metadata = make_metadata([Question("new", "?")])
    with RunWriter(tmp_path, metadata):
        pass
    second = RunWriter(tmp_path, make_metadata())
    with pytest.raises(Killed), RunWriter(tmp_path, make_metadata()):
        second.__enter__()
        raise Killed
    second.__exit__(None)
    assert [question.name for question in open_run(tmp_path).card.questions] == ["new", "yes-no"]


def test_run_writer_while_earlier_release_holds_lock_raises_conflict(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "COMMIT_TIMEOUT_S", 0.01)
    with (
        FileLock(write_run(tmp_path, {"clip": [0.5]}) / ".lock"),
        pytest.raises(ConflictError, match="another process"),
    ):
        RunWriter(tmp_path).__enter__()


def read_units(run):
    snapshot = open_run(run)
    answers = snapshot.answers()
    sources = [snapshot.videos[answers.videos[index]].source for index in answers.get_video_indices()]
    return set(zip(sources, answers.unit.tolist(), strict=True))


def run_with_random_kills(directory, server, seed, file_count):
    """Run four writers, `forget` and `events --new`, and kill one at random intervals. Returns the number of kills."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([workers.__name__, "vadscore.engine.search", "vadscore.events.webhook"])
    generator = random.Random(seed)
    run = directory / "run"
    with RunWriter(run, make_metadata()):
        pass
    gate = write_recordings(directory / "gate", file_count)
    yard = write_recordings(directory / "yard", file_count)
    live_unit_count = 2 * FILE_INTERVAL_S * file_count
    cutoff_s = FILE_INTERVAL_S * (file_count // 3)
    tasks = [
        (workers.score_slowly, run, gate),
        (workers.score_slowly, run, gate),
        (workers.score_slowly, run, yard),
        (workers.watch_camera, run, live_unit_count),
        (workers.forget_before, run, cutoff_s),
        (workers.deliver_events, run, server.get_url("/alerts")),
    ]
    expected = {
        (str(path), unit)
        for camera in (gate, yard)
        for path in sorted(camera.iterdir())[file_count // 3 :]
        for unit in range(UNITS_PER_FILE)
    }
    expected |= {("rtsp://host", unit) for unit in range(2 * cutoff_s, live_unit_count)}

    def start_task(task):
        process = context.Process(target=workers.run_with_small_commits, args=task)
        process.start()
        return process

    processes = [start_task(task) for task in tasks]
    committed = set()
    kill_counts = [0] * len(tasks)
    interval_s = 0.1
    try:
        while committed != expected:
            time.sleep(generator.uniform(0, interval_s))
            interval_s *= 1.02  # On a slow machine too, the writers must get far enough to finish.
            victim = generator.choice(processes)
            victim.kill()
            victim.join()
            kill_counts[processes.index(victim)] += victim.exitcode == -9
            for index, process in enumerate(processes):
                if process.exitcode is not None:
                    assert process.exitcode in (0, -9)
                    processes[index] = start_task(tasks[index])
            visible = read_units(run) & expected
            assert visible >= committed
            committed = visible
    finally:
        kill_counts[-1] += 1
        for process in processes:
            process.kill()
            process.join()
    for function, *arguments in tasks:
        function(*arguments)
    assert read_units(run) == expected and open_run(run).incomplete() == {}
    assert len(pd.read_parquet(run / "scores")) == len(expected)
    assert not [*run.rglob("*.unfinished"), *run.glob(".claims-*")]
    assert_delivered_once(run, server.posted, expected, max_repeats=kill_counts[-1])
    return sum(kill_counts)


def assert_delivered_once(run, posts, expected_units, max_repeats):
    """Every event arrived under one ID. Only a kill between a post and its record may repeat a post."""
    names = {video.source: name for name, video in open_run(run).videos.items()}
    expected = {
        (names[source], unit // UNITS_PER_FILE)
        for source, unit in expected_units
        if unit % UNITS_PER_FILE == workers.EVENT_UNITS[-1]
    }
    delivered = {(post["video"], int(2 * post["start_s"]) // UNITS_PER_FILE, post["id"]) for post in posts}
    assert len(delivered) == len({event[:2] for event in delivered}) == len({event[2] for event in delivered})
    assert {event[:2] for event in delivered} >= expected
    assert len(posts) - len(delivered) <= max_repeats


def test_four_writers_and_forget_killed_at_random_lose_and_duplicate_nothing(tmp_path):
    with closing(HttpServer({"/alerts": b""})) as server:
        assert run_with_random_kills(tmp_path, server, seed=0, file_count=6) >= 3
