"""A real Ray cluster on loopback, shared by this file's tests."""

import ipaddress
import socket
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from tests.commands import run_cli
from tests.factories.nights import write_frigate
from tests.factories.videos import write_clip, write_truncated
from tests.servers import write_looped_clip
from vadscore import Scorer, VadscoreError, open_run, search
from vadscore.engine.cluster import Cluster
from vadscore.engine.cluster.nodes import connect_to_ray, plan_workers
from vadscore.engine.cluster.shards import MAX_ATTEMPTS, PendingVideos, split_into_shards
from vadscore.engine.scoring.inputs import find_videos
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Ended, Failed, Scored
from vadscore.engine.scoring.resume import score_missing_units
from vadscore.engine.scoring.settings import Settings
from vadscore.store.records import Video

OPTIONS = {"scales": ["yes-no", "0-5"], "min_mass": 0, "device": "cpu"}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    write_looped_clip(directory / "long.mp4", 400)
    for seed in range(5):
        write_clip(directory / f"clip{seed}.mp4", 20 + 50 * seed, seed=seed)
    return directory


@pytest.fixture(scope="module")
def local_scorer(tiny_model):
    return Scorer(tiny_model, **OPTIONS)


@pytest.fixture(scope="module")
def ray():
    with connect_to_ray("local") as ray:
        yield ray


@pytest.fixture
def cluster(ray, tiny_model):
    with Cluster("local", tiny_model, workers=2, **OPTIONS) as cluster:
        yield cluster


def assert_runs_equal(run_path, expected_path):
    run = open_run(run_path)
    expected = open_run(expected_path)
    assert run.card == expected.card
    assert run.videos == expected.videos
    for question in expected.card.questions:
        actual_answers = run.answers(question.name)
        expected_answers = expected.answers(question.name)
        for column in "offsets", "unit", "start", "end", "start_s", "scored", "loglik":
            np.testing.assert_array_equal(getattr(actual_answers, column), getattr(expected_answers, column))
    # Reading a run would hide a duplicate row, so rows are counted on disk.
    rows = pq.read_table(run.path / "scores", columns=["video", "question", "unit"]).to_pylist()
    assert len(rows) == len({tuple(row.values()) for row in rows})


def list_ray_processes():
    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "ray" in (command := " ".join(process.cmdline())):
                processes.append((process, command))
    return processes


@pytest.mark.parametrize("fast", [False, True])
def test_score_jobs_worker_killed_mid_video_loses_and_duplicates_nothing(
    cluster, local_scorer, videos, tmp_path, caplog, fast
):
    expected = local_scorer.score_into(tmp_path / "local", videos, fast)
    step_counts = Counter()

    def score_and_kill(jobs):
        for step in cluster.score_jobs(jobs):
            if isinstance(step, Scored):
                step_counts[step.video.name, step.unit.unit] += 1
                if (step.video.name, step.unit.unit) == ("long", 20):
                    for process, command in list_ray_processes():
                        if command.startswith("ray::_Worker.score"):
                            process.kill()
            yield step

    assert (
        score_missing_units(tmp_path / "ray", find_videos([videos]), cluster.metadata, score_and_kill, fast) == expected
    )
    assert "A Ray worker died" in caplog.text
    assert set(step_counts.values()) == {1}
    assert_runs_equal(tmp_path / "ray", tmp_path / "local")


def test_score_command_completes_fast_run_and_names_bad_files(ray, tiny_model, local_scorer, tmp_path):
    videos = write_clip(tmp_path / "videos" / "good.mp4", 200).parent
    write_truncated(videos / "cut.mp4")
    (videos / "text.mp4").write_text("no video")
    local_scorer.score_into(tmp_path / "local", videos)
    local_scorer.score_into(tmp_path / "ray", videos, fast=True)
    options = ["--model", tiny_model, "--scale", "yes-no", "--scale", "0-5", "--min-mass", 0, "--device", "cpu"]
    result = run_cli("score", videos, "--out", tmp_path / "ray", "--ray", "local", *options)
    assert result.returncode == 1
    assert "on cpu, in 1 Ray worker" in result.stderr
    assert "text.mp4: is not a video file" in result.stderr and "cut.mp4 is incomplete" in result.stderr
    assert_runs_equal(tmp_path / "ray", tmp_path / "local")


def test_score_into_dual_encoder_matches_single_process(ray, tiny_siglip, tmp_path):
    videos = write_frigate(tmp_path / "videos", "gate", 3, seconds=4, incidents=[(3, 6)])
    Scorer(tiny_siglip, device="cpu").score_into(tmp_path / "local", videos)
    with Cluster("local", tiny_siglip, workers=2, device="cpu") as cluster:
        cluster.score_into(tmp_path / "ray", videos)
    assert_runs_equal(tmp_path / "ray", tmp_path / "local")
    actual, expected = (search(tmp_path / name, ask="a square").table() for name in ("ray", "local"))
    assert actual.equals(expected) and 0 < sum(actual["still"].to_pylist()) < len(actual)


def test_cluster_worker_error_has_no_traceback(ray, tmp_path):
    with pytest.raises(VadscoreError, match="not a checkpoint") as raised, Cluster("local", tmp_path):
        pass
    assert "Traceback" not in str(raised.value)


def test_score_jobs_worker_with_other_detector_raises(cluster, videos):
    cluster.metadata = replace(cluster.metadata, precision="bf16")
    with pytest.raises(VadscoreError, match="not one detector: precision bf16, not fp32"):
        next(cluster.score_jobs([Job(Video("long", str(videos / "long.mp4")))]))


def test_local_cluster_listens_on_loopback_without_api_server(ray):
    processes = list_ray_processes()
    assert any("raylet" in command for _, command in processes)
    assert not any("dashboard/dashboard.py" in command for _, command in processes)
    addresses = set()
    for process in [psutil.Process(), *(process for process, _ in processes)]:
        with suppress(psutil.NoSuchProcess):
            addresses |= {entry.laddr.ip for entry in process.net_connections() if entry.status == "LISTEN"}
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)


def test_score_command_without_ray_names_the_extra(monkeypatch, videos, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = run_cli("score", videos, "--out", tmp_path / "run", "--ray", "local")
    assert result.returncode == 2
    assert 'pip install "vadscore[ray]"' in result.stderr
    assert not (tmp_path / "run").exists()


def test_score_command_invalid_options_fail_before_ray_starts(monkeypatch, videos, tmp_path):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        for options, message in [
            (["--ray", f"127.0.0.1:{unlistening_socket.getsockname()[1]}"], "cannot connect to Ray at 127.0.0.1"),
            (["--ray", "ray://127.0.0.1:1"], "HOST:PORT"),
            (["--ray", "local", "--workers", 0], "workers must be from 1 to"),
            (["--ray", "local", "--device", "cuda:1"], "CUDA_VISIBLE_DEVICES"),
            (["--workers", 2], "requires --ray"),
        ]:
            result = run_cli("score", videos, "--out", tmp_path / "run", *options)
            assert result.returncode == 2 and message in result.stderr


def test_plan_workers_follows_cluster_resources():
    nodes = [{"CPU": 4}, {"CPU": 16, "GPU": 4}, {"CPU": 32, "GPU": 1}]
    assert plan_workers(nodes, Settings(), None) == (5, {"num_gpus": 1, "num_cpus": 4})
    assert plan_workers(nodes, Settings(device="cpu"), None) == (3, {"num_gpus": 0, "num_cpus": 4})
    assert plan_workers(nodes, Settings(precision="int8"), 6) == (6, {"num_gpus": 0, "num_cpus": 2})
    assert plan_workers([{"CPU": 2}], Settings(), 3) == (3, {"num_gpus": 0, "num_cpus": 0.666})
    with pytest.raises(VadscoreError, match="5 GPUs, too few"):
        plan_workers(nodes, Settings(), 6)
    with pytest.raises(VadscoreError, match="no GPU"):
        plan_workers(nodes[:1], Settings(device="cuda"), None)


def create_jobs(directory, sizes):
    for index, size in enumerate(sizes):
        (directory / str(index)).write_bytes(bytes(size))
    return [Job(Video(str(index), str(directory / str(index)))) for index in range(len(sizes))]


def test_split_into_shards_covers_each_video_once_and_balances_load(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 1000, 400)
    shards = split_into_shards(create_jobs(tmp_path, sizes), 4)
    assert sorted(int(job.video.name) for shard in shards for job in shard) == list(range(400))
    assert len(shards) < 30
    loads = np.zeros(4)
    for shard in shards:
        loads[loads.argmin()] += sum(sizes[int(job.video.name)] for job in shard)
    assert loads.max() < 1.05 * loads.mean()


def test_split_into_shards_keeps_consecutive_files_together_and_in_order():
    start_times = [0, 10, 20, 1000, 1010]
    videos = [Video(f"{camera}{time}", "", camera=camera, start_time=time) for time in start_times for camera in "ab"]
    shards = split_into_shards(list(map(Job, videos)), 8, link_files=True)
    names = sorted(" ".join(job.video.name for job in shard) for shard in shards)
    assert names == ["a0 a10 a20", "a1000 a1010", "b0 b10 b20", "b1000 b1010"]


def test_reassign_shard_video_that_kills_workers_fails_alone(tmp_path):
    jobs = create_jobs(tmp_path, [1, 1, 1])
    pending_videos = PendingVideos(jobs)
    waiting = [jobs]
    steps = []
    death_count = 0
    while pending_videos:
        shard = waiting.pop()
        if any(job.video.name == "1" for job in shard):
            reassigned, failed = pending_videos.reassign_shard(shard, worker_count=1)
            waiting += reassigned
            steps += failed
            death_count += 1
        else:
            steps += pending_videos.filter_new_steps(Ended(job.video) for job in shard)
    assert {step.video.name: type(step) for step in steps} == {"0": Ended, "1": Failed, "2": Ended}
    assert death_count == MAX_ATTEMPTS


def test_reassign_shard_repeated_deaths_without_progress_raise(tmp_path):
    jobs = create_jobs(tmp_path, [1] * 50)
    pending_videos = PendingVideos(jobs)
    with pytest.raises(VadscoreError, match="keep dying"):
        for job in jobs:
            pending_videos.reassign_shard([job], worker_count=2)
