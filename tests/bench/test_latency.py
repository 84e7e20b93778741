import json
import time

import pytest
import torch

from tests.benchmarks import gpu_targets
from tests.commands import run_cli
from tests.factories.nights import write_yard
from tests.factories.videos import write_clip
from vadscore import Scorer
from vadscore.bench.latency import Timing, benchmark, flops, measurements, runner, trial
from vadscore.bench.latency.synthetic_video import get_synthetic_video
from vadscore.engine.generative.stock import StockBackend
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.video.decoders import open_video
from vadscore.errors import VadscoreError
from vadscore.models.shapes import random_checkpoint

QUICK_OPTIONS = [
    "--model",
    "tiny-internvl",
    "--backend",
    "torch",
    "--device",
    "cpu",
    "--seconds",
    "0.02",
    "--units",
    "6",
]


@pytest.fixture
def in_process(monkeypatch):
    """Run trials in this process, which saves the imports of a fresh one."""
    monkeypatch.setattr(runner, "run_in_subprocess", lambda request: trial.run_trial(request, time.time()))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "clip.mp4", 20 * 16, fps=24)


def create_tiny_scorer(**options):
    return Scorer(random_checkpoint("tiny-internvl"), **{"backend": "torch", "device": "cpu", "min_mass": 0} | options)


def test_measure_throughput_counts_start_up_frames_and_all_time(clip):
    result = measurements.measure_throughput(create_tiny_scorer(), [clip])
    assert (result.units, result.scored_units, result.encoded_frames) == (
        20,
        20,
        22,
    )  # with the first and the last frame
    assert result.cameras == pytest.approx(result.units_per_second / (24 / 16))
    assert list(result.stages) == ["decode", "vision", "language", "store"] and min(result.stages.values()) > 0
    assert sum(result.stages.values()) == pytest.approx(result.seconds)


def test_measure_throughput_fast_counts_interpolated_units_separately(clip):
    result = measurements.measure_throughput(create_tiny_scorer(), [clip], fast=True)
    assert result.units == 20 and 4 <= result.scored_units <= 8


def test_measure_stock_throughputs_times_whole_batches(clip):
    first, second = measurements.measure_stock_throughputs(create_tiny_scorer(backend="transformers"), clip, 0)
    assert (first.batch, first.units, second.batch, second.units, second.encoded_frames) == (1, 1, 2, 2, 16)
    assert second.cameras == pytest.approx(second.units_per_second / (24 / 16))


@pytest.mark.parametrize(("sampling", "new_frames"), [("grid", 1), ("even", 4)])
def test_measure_latencies_times_mid_stream_units(tmp_path, monkeypatch, sampling, new_frames):
    scorer = create_tiny_scorer(sampling=sampling)
    sizes = []
    encode = scorer.backend.encode_groups
    monkeypatch.setattr(scorer.backend, "encode_groups", lambda groups: sizes.append(len(groups)) or encode(groups))
    monkeypatch.setattr(measurements, "MAX_LATENCY_SAMPLES", 5)
    assert len(measurements.measure_latencies(scorer, write_clip(tmp_path / "short.mp4", 40), 60, warm_up_count=2)) == 5
    assert sizes[1:] == [new_frames] * 7


def test_latency_ms_uses_nearest_rank():
    timing = Timing("torch", "fp32", 1, [milliseconds / 1000 for milliseconds in range(200, 0, -1)], [], None, None)
    assert [round(timing.latency_ms(percentile)) for percentile in (50, 95, 99)] == [100, 190, 198]


def test_count_flops_matches_formula(clip):
    scorer = create_tiny_scorer()
    prompt = measurements.get_video_prompt(scorer, clip)
    tokens = len(prompt.tree.tokens)
    vocabulary = scorer.runtime_config.checkpoint.family.config.text_config.vocab_size
    qkv = 64 * (4 + 2 + 2) * 32
    rest = 128 * 64 + 3 * 64 * 96
    linear = 2 * (tokens * (2 * qkv + rest) + rest + 64 * vocabulary)
    attention = 4 * 128 * ((tokens - 1) ** 2 / 2 + 2 * tokens)
    assert flops.count_flops(scorer.runtime_config.checkpoint, prompt)[1] == linear + attention


def test_get_synthetic_video_has_requested_size_and_length():
    video_source = open_video(get_synthetic_video((64, 36), 27))
    assert (video_source.size, video_source.fps, sum(1 for _ in video_source.frames())) == (
        (36, 64),
        30,
        27 * 16,
    )


def test_bench_writes_json_table_and_plot(in_process, tmp_path):
    result = run_cli("bench", *QUICK_OPTIONS, "--json", "--plot", tmp_path / "speed.svg")
    timing, stock = json.loads(result.stdout)["timings"]
    assert (timing["backend"], stock["backend"], stock["throughputs"][0]["batch"]) == ("torch", "transformers", 1)
    assert timing["times_stock"]["best_batch"] == pytest.approx(timing["units_per_second"] / stock["units_per_second"])
    assert timing["times_stock"]["batch_1"] >= timing["times_stock"]["best_batch"]
    assert timing["matrix_share"] > 0 and timing["first_start_s"] > 0 and timing["throughputs"][0]["units"] == 6
    assert "<svg" in (tmp_path / "speed.svg").read_text()
    table = run_cli("bench", *QUICK_OPTIONS, "--fast", "--no-stock").stdout
    assert "cameras in real time" in table and "of those, scored" in table and "transformers" not in table


def test_benchmark_dual_encoder_times_every_unit(in_process, tmp_path):
    still = write_yard(tmp_path / "still.mp4", seconds=4, fps=24)
    timing, stock = benchmark("tiny-siglip", videos=still, seconds=1e-6, device="cpu").timings
    assert (timing.precision, timing.best.units, timing.best.encoded_frames) == ("int8", 6, 6)
    assert list(timing.best.stages) == ["decode", "vision", "pooling", "store"] and timing.matrix_share > 0
    assert (stock.precision, stock.throughputs[0].units) == ("fp32", 1) and stock.latency_ms(50) > 0


def test_benchmark_user_video_runs_in_fresh_process(clip):
    result = benchmark("tiny-internvl", ["transformers"], videos=clip, seconds=0.01, device="cpu", scales=["0-5"])
    (timing,) = result.timings
    assert (result.questions, result.footage) == (["0-5"], "1 video; 64×48 at 24 fps")
    assert timing.cold_start_s > timing.latencies_s[0] > 0 and timing.peak_host_bytes > 100e6


def test_run_in_subprocess_keeps_error_message(tmp_path, clip):
    with pytest.raises(VadscoreError, match=r"unknown model .* not a checkpoint"):
        trial.run_in_subprocess(trial.Trial(Settings(tmp_path), [str(clip)], False, 1))


def test_measure_stock_throughputs_stops_when_out_of_memory(clip, monkeypatch):
    score = StockBackend.score_windows

    def fail_above_one_unit(self, windows):
        if len(windows) > 1:
            raise torch.OutOfMemoryError
        return score(self, windows)

    monkeypatch.setattr(StockBackend, "score_windows", fail_above_one_unit)
    result = measurements.measure_stock_throughputs(create_tiny_scorer(backend="transformers"), clip, 0.01)
    assert [throughput.batch for throughput in result] == [1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--size", "big"], "such as 1920x1080"),
        (["--size", "321x240"], "even numbers"),
        (["--units", "0"], "units must be from 1"),
        (["--seconds", "nan"], "seconds must be above 0"),
        (["--backend", "jax"], "choose from onnx"),
        (["--backend", "tensorrt"], "needs an NVIDIA GPU"),
        (["--precision", "fp8"], "fp8 needs torch on cuda"),
        (["--plot", "speed.gif"], ".png"),
        (["--video", __file__], "leave them out"),
    ],
)
def test_bench_invalid_option_fails_before_measuring(arguments, message):
    result = run_cli("bench", *QUICK_OPTIONS, *arguments)
    assert result.returncode == 2 and message in result.stderr and "Measuring" not in result.stderr


def test_bench_unreadable_video_is_named_before_measuring():
    result = run_cli("bench", *QUICK_OPTIONS[:6], "--video", __file__)
    assert result.returncode == 2 and __file__ in result.stderr and "Measuring" not in result.stderr


@pytest.mark.parametrize(
    ("name", "target"), [("internvl-bf16", "at most 60"), ("cameras", "at least 200"), ("siglip", "at least 2000")]
)
def test_gpu_checks_step_dry_run_yields_its_target(name, target, tmp_path):
    check, shape, options, *workloads = gpu_targets.STEPS[name]
    context = gpu_targets.Context(name, shape, options, tuple(workloads), tmp_path, tmp_path, is_dry_run=True)
    metrics = list(check(context))
    assert any(target in str(metric) for metric in metrics) and all(metric.value > 0 for metric in metrics)


def test_metric_outside_bounds_is_missed():
    assert gpu_targets.Metric("", 17, minimum=18).is_missed and gpu_targets.Metric("", float("nan")).is_missed
    assert not gpu_targets.Metric("", 60, maximum=60).is_missed
