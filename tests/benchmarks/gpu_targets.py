"""The benchmarks of `scripts/gpu-checks`, each with its target on an H100. Models have random weights at real shapes.

Workloads are sized for a few seconds each. Every timed run goes through `Scorer.score_into`, after an untimed one.
"""

import json
import multiprocessing
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from vadscore.bench.latency import Timing, flops, measurements
from vadscore.bench.latency.synthetic_video import copy_synthetic_video, get_synthetic_video
from vadscore.bench.latency.trial import GPU_WARM_UP_UNITS, create_scorer
from vadscore.engine.images.describe import Describe
from vadscore.engine.images.detector import create_extractor
from vadscore.engine.images.probe import Probe
from vadscore.engine.scoring.settings import Settings
from vadscore.kernels.threads import resolve_thread_count
from vadscore.scores.series import FRAMES_PER_UNIT

INTERNVL = "internvl3.5-8b"
QWEN = "qwen3-vl-8b"
SMOLVLM = "smolvlm2-256m"
SIGLIP = "siglip2-large"
TINY_SHAPES = {INTERNVL: "tiny-internvl", QWEN: "tiny-qwen3_vl", SMOLVLM: "tiny-smolvlm", SIGLIP: "tiny-siglip"}
_MAX_WARM_UP_VIDEOS = 16


@dataclass(frozen=True)
class Metric:
    name: str
    value: float
    minimum: float = -np.inf
    maximum: float = np.inf

    @property
    def is_missed(self):
        return not self.minimum <= self.value <= self.maximum

    def __str__(self):
        bounds = (("at least", self.minimum), ("at most", self.maximum))
        target = "".join(f"{label} {bound:g}" for label, bound in bounds if np.isfinite(bound))
        return f"{self.name:42} {self.value:9.5g}  {target:14}"


@dataclass(frozen=True)
class Workload:
    unit_count: int
    copy_count: int
    size: tuple[int, int] = (320, 240)


@dataclass(frozen=True)
class Context:
    """What a step runs with. A dry run replaces its model and workloads with tiny ones on the CPU."""

    name: str
    shape: str
    options: dict
    workloads: tuple[Workload, ...]
    output_directory: Path
    temporary_directory: Path
    is_dry_run: bool

    @property
    def seconds(self):
        """The duration of a measurement that repeats until its time is up."""
        return 0.001 if self.is_dry_run else 1.5

    def create_scorer(self, **overrides):
        options = {"backend": "torch", "device": "cuda", **self.options, **overrides}
        if not self.is_dry_run:
            return create_scorer(Settings(self.shape, **options))
        backend = "transformers" if options["backend"] == "transformers" else "torch"
        options |= {"backend": backend, "device": "cpu", "precision": "fp32"}
        return create_scorer(Settings(TINY_SHAPES[self.shape], **options))

    def copy_videos(self, workload_index=0):
        workload = Workload(2, 1, (64, 48)) if self.is_dry_run else self.workloads[workload_index]
        directory = self.temporary_directory / str(workload_index)
        directory.mkdir(exist_ok=True)
        return copy_synthetic_video(directory, workload.size, workload.unit_count, workload.copy_count)

    def measure_throughput(self, scorer, videos, label="", fast=False, warm_up=True):
        if warm_up:
            measurements.measure_throughput(scorer, videos[:_MAX_WARM_UP_VIDEOS], fast)
        throughput = measurements.measure_throughput(scorer, videos, fast)
        (self.output_directory / f"{self.name}{label}.json").write_text(json.dumps(asdict(throughput), indent=2))
        stages = ", ".join(
            f"{stage} {1000 * value / throughput.units:.3f}" for stage, value in throughput.stages.items()
        )
        print(f"{self.name}{label}: {throughput.units} units at batch {throughput.batch}; ms a unit: {stages}")
        return throughput

    def measure_stock(self, video):
        """Return the units a second of stock transformers at batch size 1, and at their best."""
        scorer = self.create_scorer(backend="transformers", precision="bf16", decoder="pyav")
        throughputs = measurements.measure_stock_throughputs(scorer, video, self.seconds / 3)
        rates = [throughput.units_per_second for throughput in throughputs]
        return rates[0], max(rates)

    def measure_matrix_rate(self, scorer):
        config = scorer.runtime_config
        return flops.measure_matrix_rate(config.device, config.precision, self.seconds)[0]


def load_model(context):
    """Fill the caches with the model's first-run verdict and kernels."""
    context.create_scorer().load()


def encode_video(workload):
    get_synthetic_video(workload.size, workload.unit_count)


def measure_tower_rate(scorer, seconds):
    """Return the frames a second of a dual encoder's tower, from host memory to host memory."""
    tower = scorer.backend
    side = scorer.model.siglip.vision.image_size
    frames = list(np.random.default_rng(0).integers(0, 256, (tower.batch_size, side, side, 3), np.uint8))
    for _ in range(tower.runtime.warm_up_passes + 1):
        tower.encode(frames)
    start_time = time.perf_counter()
    wait_for_previous = tower.submit(frames)
    batch_count = 1
    while time.perf_counter() - start_time < seconds:
        wait_for_next = tower.submit(frames)
        wait_for_previous()
        wait_for_previous = wait_for_next
        batch_count += 1
    wait_for_previous()
    return batch_count * len(frames) / (time.perf_counter() - start_time)


def count_decoded_frames(path):
    with av.open(path) as container:
        container.streams.video[0].thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def measure_decoder_rate(videos):
    """Return the units a second of bare PyAV in one process a core, without colour conversion."""
    process_count = min(resolve_thread_count(), len(videos))
    with multiprocessing.get_context("fork").Pool(process_count) as pool:
        start_time = time.perf_counter()
        frame_count = sum(pool.map(count_decoded_frames, videos, chunksize=1))
        return frame_count / FRAMES_PER_UNIT / (time.perf_counter() - start_time)


def check_tower(context):
    scorer = context.create_scorer(skip_still=False, regions=False)
    videos = context.copy_videos()
    rate = measure_tower_rate(scorer, 2 * context.seconds)
    frame_flops, _ = flops.count_flops(
        scorer.runtime_config.checkpoint, measurements.get_video_prompt(scorer, videos[0])
    )
    yield Metric("the model alone, units a second", rate, minimum=2000)
    yield Metric("share of the matrix rate", rate * frame_flops / context.measure_matrix_rate(scorer))
    _, stock_rate = context.measure_stock(videos[0])
    yield Metric("the model alone, times stock at its best", rate / stock_rate)
    pipeline_rate = context.measure_throughput(scorer, videos).units_per_second
    yield Metric("file to scores, times stock at its best", pipeline_rate / stock_rate, minimum=2)


def check_pipeline(context):
    videos = context.copy_videos()
    decoder_rate = measure_decoder_rate(videos)  # It forks, so it precedes the first use of CUDA.
    yield Metric("bare decoders, units a second", decoder_rate)
    scorer = context.create_scorer(skip_still=False, regions=False)
    model_rate = measure_tower_rate(scorer, context.seconds)
    yield Metric("the model alone, units a second", model_rate)
    rate = context.measure_throughput(scorer, videos).units_per_second
    yield Metric("file to stored score, units a second", rate)
    yield Metric("% of the lesser of model and decoders", 100 * rate / min(model_rate, decoder_rate), minimum=80)


def check_substreams(context):
    scorer = context.create_scorer()
    videos = context.copy_videos()
    yield Metric("cameras at 30 frames a second", context.measure_throughput(scorer, videos).cameras, minimum=1000)
    yield Metric("cameras with --fast", context.measure_throughput(scorer, videos, "-fast", True, False).cameras)


def check_small_model(context):
    videos = context.copy_videos()
    rate = context.measure_throughput(context.create_scorer(), videos).units_per_second
    yield Metric("units a second", rate)
    stock_rate, best_stock_rate = context.measure_stock(videos[0])
    yield Metric("times stock at batch 1", rate / stock_rate, minimum=10)
    yield Metric("times stock at its best batch", rate / best_stock_rate, minimum=10)


def check_large_model(context, min_rate, max_latency_ms=np.inf):
    scorer = context.create_scorer()
    videos = context.copy_videos()
    throughput = context.measure_throughput(scorer, videos)
    yield Metric("units a second", throughput.units_per_second, minimum=min_rate)
    latencies = measurements.measure_latencies(scorer, videos[0], context.seconds, GPU_WARM_UP_UNITS)
    timing = Timing("torch", scorer.runtime_config.precision, 0, latencies, [throughput], None, None)
    yield Metric("latency p50, ms", timing.latency_ms(50), maximum=max_latency_ms)
    prompt = measurements.get_video_prompt(scorer, videos[0])
    flop_rate = flops.compute_flop_rate(scorer.runtime_config.checkpoint, prompt, throughput)
    yield Metric("share of the matrix rate", flop_rate / context.measure_matrix_rate(scorer))


def check_stock_model(context):
    stock_rate, best_stock_rate = context.measure_stock(context.copy_videos()[0])
    yield Metric("stock at batch 1, units a second", stock_rate)
    yield Metric("stock at its best, units a second", best_stock_rate)


def check_full_hd(context):
    """The first workload has a small size that gives the model the same tokens as 1080p."""
    scorer = context.create_scorer()
    small_videos, large_videos = (context.copy_videos(index) for index in range(2))
    token_counts = [
        len(measurements.get_video_prompt(scorer, videos[0]).tree.tokens) for videos in (small_videos, large_videos)
    ]
    yield Metric("difference in tokens", abs(token_counts[0] - token_counts[1]), maximum=0)
    small_rate = context.measure_throughput(scorer, small_videos, "-small").units_per_second
    large_rate = context.measure_throughput(scorer, large_videos, "-large", warm_up=False).units_per_second
    yield Metric("loss at 1080p, %", 100 * (1 - large_rate / small_rate), maximum=10)


def check_fast_cameras(context):
    scorer = context.create_scorer()
    every_unit = context.measure_throughput(scorer, context.copy_videos(0), "-every")
    fast = context.measure_throughput(scorer, context.copy_videos(1), "-fast", fast=True)
    yield Metric("cameras with FP8 and --fast", fast.cameras, minimum=200)
    yield Metric("--fast, times as fast", fast.units_per_second / every_unit.units_per_second, minimum=4)


def check_backend(context):
    yield Metric(
        "units a second", context.measure_throughput(context.create_scorer(), context.copy_videos()).units_per_second
    )


def check_images(context):
    """Random weights never end a description, so each has 80 tokens. The text encoder is not timed."""
    extractor = create_extractor(Probe(), context.create_scorer(questions=Probe().required_questions).settings)
    paths = [context.temporary_directory / f"{index}.jpg" for index in range(2 if context.is_dry_run else 160)]
    for path in paths:  # Unseeded, because descriptions are cached by content.
        Image.fromarray(np.random.default_rng().integers(0, 256, (360, 640, 3), np.uint8)).save(path)
    rates = {}
    # Probing captures its graphs on the third batch. Describing has none, and is slow.
    for method, warm_up_count, timed_count in (Probe(), 96, 64), (Describe(), 32, 32):
        extractor.extract_all(paths[:-1][:warm_up_count], method.extract_features)
        timed_paths = paths[1:][-timed_count:]
        start_time = time.perf_counter()
        extractor.extract_all(timed_paths, method.extract_features)
        rates[method.name] = len(timed_paths) / (time.perf_counter() - start_time)
        yield Metric(f"{method.name}, images a second", rates[method.name])
    yield Metric("probe, times as fast", rates["probe"] / rates["describe"], minimum=5)


BF16 = {"precision": "bf16"}
FP8 = {"precision": "fp8"}
FULL_HD = (1920, 1080)
SUBSTREAMS = Workload(104, 128)
INTERNVL_VIDEOS = Workload(32, 4)
QWEN_VIDEOS = Workload(64, 8)
SMOLVLM_VIDEOS = Workload(256, 8)

STEPS = {
    "siglip": (check_tower, SIGLIP, BF16, Workload(104, 16)),
    "pipeline": (check_pipeline, SIGLIP, BF16, SUBSTREAMS),
    "substreams": (check_substreams, SIGLIP, BF16, SUBSTREAMS),
    "qwen-bf16": (partial(check_large_model, min_rate=92, max_latency_ms=20), QWEN, BF16, QWEN_VIDEOS),
    "qwen-fp8": (partial(check_large_model, min_rate=145), QWEN, FP8, QWEN_VIDEOS),
    "internvl-bf16": (partial(check_large_model, min_rate=18, max_latency_ms=60), INTERNVL, BF16, INTERNVL_VIDEOS),
    "internvl-fp8": (partial(check_large_model, min_rate=29), INTERNVL, FP8, INTERNVL_VIDEOS),
    "smolvlm": (check_small_model, SMOLVLM, BF16, SMOLVLM_VIDEOS),
    "cameras": (check_fast_cameras, QWEN, FP8, QWEN_VIDEOS, Workload(320, 8)),
    "qwen-1080p": (check_full_hd, QWEN, BF16, Workload(48, 8, (640, 360)), Workload(48, 8, FULL_HD)),
    "internvl-1080p": (check_full_hd, INTERNVL, BF16, Workload(48, 4, (448, 448)), Workload(48, 4, FULL_HD)),
    "images": (check_images, QWEN, BF16),
    "qwen-stock": (check_stock_model, QWEN, BF16, QWEN_VIDEOS),
    "internvl-stock": (check_stock_model, INTERNVL, BF16, INTERNVL_VIDEOS),
    **{
        f"{name}-{backend}": (check_backend, shape, {"backend": backend, **options}, workload)
        for backend in ("onnx", "tensorrt")
        for name, shape, options, workload in (
            ("siglip", SIGLIP, {"skip_still": False, "regions": False}, SUBSTREAMS),
            ("smolvlm", SMOLVLM, {}, SMOLVLM_VIDEOS),
        )
    },
}
"""Each step's function, model shape, scorer options and workloads."""
