"""Running a benchmark: the workload, each backend in fresh processes, and the device's peak matrix rate."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vadscore.bench.latency import flops
from vadscore.bench.latency.measurements import get_video_prompt
from vadscore.bench.latency.results import Benchmark, Timing
from vadscore.bench.latency.synthetic_video import copy_synthetic_video
from vadscore.bench.latency.trial import Trial, create_scorer, get_used_gpu_bytes, run_in_subprocess
from vadscore.engine.scoring.inputs import find_videos
from vadscore.engine.scoring.settings import Settings
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.windows import Prompt
from vadscore.errors import UsageError
from vadscore.messages import format_count
from vadscore.models.cache import get_library_versions
from vadscore.models.kinds import DUAL_ENCODER, GENERATIVE
from vadscore.models.precisions import PRECISIONS

MAX_SIDE = 4096
MAX_UNITS = 10_000
MAX_COPIES = 256
MAX_SECONDS = 3600
_DEFAULT_WORKLOAD = {"cpu": (12, 1), "cuda": (128, 8)}
"""The synthetic video's unit count and number of copies, by device type."""
_FAST_UNIT_FACTOR = 5
_UNIT_FACTORS = {DUAL_ENCODER: 8, GENERATIVE: 1}
_LIBRARIES = ("vadscore", "torch", "transformers", "onnxruntime", "onnxruntime-gpu", "tensorrt", "av")

log = logging.getLogger(__name__)


def benchmark(
    model: str | Path | None = None,
    backends: Sequence[str] = (),
    *,
    videos: str | Path | Iterable[str | Path] = (),
    size: tuple[int, int] | None = None,
    units: int | None = None,
    copies: int | None = None,
    fast: bool = False,
    stock: bool = True,
    seconds: float = 8,
    **options: Any,
) -> Benchmark:
    """Measure the throughput, latency and memory of backends, beside stock transformers.

    Args:
        model: A Hugging Face ID, a directory, or the name of a shape, which gets random weights.
        backends: The backends to measure, each in its own process. Default: the one that `Scorer` would select.
        videos: Files or directories to score. Default: copies of a synthetic video.
        size: The synthetic video's width and height.
        units: The synthetic video's length in units.
        copies: The number of copies of the synthetic video.
        fast: Whether to measure throughput as `score --fast` runs.
        stock: Whether to measure stock transformers too.
        seconds: The time spent on each backend's latency, and on each batch size of stock transformers.
        **options: Options of `Scorer`.

    Returns:
        One timing for each backend, with stock transformers last.

    Raises:
        UsageError: An argument is out of range, or the options do not fit together.
        InputError: A video cannot be scored.
    """
    inputs = [videos] if isinstance(videos, str | Path) else list(videos)
    _validate_workload(bool(inputs), size, units, copies, seconds)
    paths = [Path(video.path) for video in find_videos(inputs).inputs]
    backend_settings = _resolve_backend_settings(Settings(model, **options), backends, stock)
    scorer = create_scorer(backend_settings[0])
    device = scorer.runtime_config.device
    checkpoint = scorer.runtime_config.checkpoint

    with tempfile.TemporaryDirectory() as directory:
        if not paths:
            default_units, default_copies = _DEFAULT_WORKLOAD[device.partition(":")[0]]
            units = units or default_units * (_FAST_UNIT_FACTOR if fast else 1) * _UNIT_FACTORS[checkpoint.kind]
            paths = copy_synthetic_video(Path(directory), size or (320, 240), units, copies or default_copies)
        prompt = get_video_prompt(scorer, paths[0])
        with closing(open_video(paths[0])) as video_source:
            height, width = video_source.size
            video_format = f"{width}×{height} at {video_source.fps:.4g} fps"
        trials = [Trial(settings, list(map(str, paths)), fast, seconds) for settings in backend_settings]
        timings = [_measure_backend(trial, prompt) for trial in trials]
    workload = format_count(len(paths), "video") + ("" if inputs else f" of {units} units, synthetic")
    return Benchmark(
        checkpoint.name,
        flops.get_device_name(device),
        f"{workload}; {'the first is ' if inputs and len(paths) > 1 else ''}{video_format}",
        [question.name for question in scorer.questions],
        scorer.metadata.sampling,
        flops.count_tokens(checkpoint, prompt),
        fast,
        dict(get_library_versions(*_LIBRARIES)),
        timings,
    )


def _resolve_backend_settings(settings: Settings, backends: Sequence[str], stock: bool) -> list[Settings]:
    """Return each trial's settings with every default resolved, so that an invalid one fails before any timing."""
    scorer = create_scorer(replace(settings, backend=None, precision=None) if backends else settings)
    checkpoint = scorer.runtime_config.checkpoint
    for question in scorer.questions:
        if question.order == "explanation-first":
            raise UsageError(f"question {question.name!r} explains first, and a benchmark times one pass a unit")
    # The mass check would enlarge the first batch. Skipped units and crops would not measure the model per unit.
    settings = replace(
        settings,
        model=settings.model or checkpoint.name,
        skip_still=False,
        regions=False,
        ask=(),
        scales=(),
        question=None,
        questions=scorer.questions,
        min_mass=0 if checkpoint.kind is GENERATIVE else None,
    )
    if stock and not find_spec("transformers"):
        log.warning('Stock transformers is left out. To compare with it: pip install "vadscore[vlm]"')
        stock = False
    names: list[str | None] = [backends] if isinstance(backends, str) else list(dict.fromkeys(backends))
    names = names or [settings.backend]
    resolved = []
    for name in names:
        if name != "transformers":
            config = create_scorer(replace(settings, backend=name)).runtime_config
            resolved.append(replace(settings, backend=config.backend, precision=config.precision, device=config.device))
    optimised = [candidate for candidate in resolved if candidate.backend != "transformers"]
    if not stock and len(optimised) == len(names):
        return optimised
    stock_settings = resolved[0] if resolved else settings
    if optimised:  # Stock transformers is never quantised. It runs in the type of the first backend's other layers.
        dtype = PRECISIONS[str(stock_settings.precision)].dtype
        precision = next(name for name, candidate in PRECISIONS.items() if candidate.dtype == dtype)
        stock_settings = replace(stock_settings, precision=precision)
    # Its processor takes frames on the host.
    return [*optimised, replace(stock_settings, backend="transformers", decoder="pyav", batch_size=1)]


def _measure_backend(trial: Trial, prompt: Prompt) -> Timing:
    config = create_scorer(trial.settings).runtime_config
    log.info("Measuring %s", config)
    if config.backend == "transformers":
        return _measure_trial(trial, config.device)
    matrix_rate, matrix_type = flops.measure_matrix_rate(config.device, config.precision, min(trial.seconds / 4, 2))
    first_start_s = run_in_subprocess(replace(trial, start_only=True)).cold_start_s
    timing = _measure_trial(trial, config.device)
    flop_rate = flops.compute_flop_rate(config.checkpoint, prompt, timing.best)
    return replace(
        timing, first_start_s=first_start_s, flops=flop_rate, matrix_rate=matrix_rate, matrix_type=matrix_type
    )


def _measure_trial(trial: Trial, device: str) -> Timing:
    if device == "cpu":
        return run_in_subprocess(trial)
    import torch

    torch.cuda.reset_peak_memory_stats(device)
    baseline_bytes = get_used_gpu_bytes(device)
    timing = run_in_subprocess(trial)
    return replace(timing, peak_gpu_bytes=(timing.peak_gpu_bytes or baseline_bytes) - baseline_bytes)


def _validate_workload(
    has_videos: bool, size: tuple[int, int] | None, units: int | None, copies: int | None, seconds: float
) -> None:
    if has_videos and (size, units, copies) != (None, None, None):
        raise UsageError("size, units and copies describe the synthetic video; leave them out when videos are given")
    if size is not None and not all(32 <= side <= MAX_SIDE and side % 2 == 0 for side in size):
        raise UsageError(f"width and height must be even numbers from 32 to {MAX_SIDE}, got {size[0]}×{size[1]}")
    for name, value, maximum in (("units", units, MAX_UNITS), ("copies", copies, MAX_COPIES)):
        if value is not None and not 1 <= value <= maximum:
            raise UsageError(f"{name} must be from 1 to {maximum}, got {value}")
    if not 0 < seconds <= MAX_SECONDS:
        raise UsageError(f"seconds must be above 0 and at most {MAX_SECONDS}, got {seconds}")
