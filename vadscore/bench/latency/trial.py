"""Measuring one backend in a fresh process, so that its start-up time and peak memory are its own.

This module is also that process's program. It reads a trial as JSON, and writes the timing to a file.
"""

import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vadscore.bench.latency.measurements import measure_latencies, measure_stock_throughputs, measure_throughput
from vadscore.bench.latency.results import Throughput, Timing
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import VadscoreError
from vadscore.models.kinds import GENERATIVE
from vadscore.models.shapes import SHAPES, random_checkpoint
from vadscore.store.questions import Question

GPU_WARM_UP_UNITS = 8
"""Units whose latency is discarded. They compile kernels and capture the graphs of batch size 1."""


@dataclass(frozen=True)
class Trial:
    settings: Settings
    """With backend, precision, device and questions resolved."""
    videos: list[str]
    fast: bool
    seconds: float
    """The approximate duration of the latency measurement, and of each batch size of stock transformers."""
    start_only: bool = False


def create_scorer(settings: Settings) -> Scorer:
    """Create a scorer. `settings.model` may also name a shape, unless a directory of that name exists."""
    if isinstance(settings.model, str) and settings.model in SHAPES and not Path(settings.model).is_dir():
        checkpoint = random_checkpoint(settings.model)
        settings = replace(settings, model=checkpoint, min_mass=0 if checkpoint.kind is GENERATIVE else None)
    return Scorer.from_settings(settings)


def run_in_subprocess(trial: Trial) -> Timing:
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result.json")
        request = {**asdict(trial), "start_time": time.time(), "result_path": result_path}
        # -P and this process's path keep the child from importing modules from the user's working directory.
        environment = {"TRANSFORMERS_VERBOSITY": "error", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve_trial; serve_trial()"]
        process = subprocess.run(command, input=json.dumps(request, default=str), text=True, env=environment, stdout=2)
        if not result_path.exists():
            raise VadscoreError(
                f"the process that measured the {trial.settings.backend} backend ended with status {process.returncode}"
                + ("; the system may have killed it for lack of memory" if process.returncode == -9 else "")
            )
        result = json.loads(result_path.read_bytes())
    if "error" in result:
        raise VadscoreError(result["error"])
    return Timing(**{**result, "throughputs": [Throughput(**fields) for fields in result["throughputs"]]})


def serve_trial() -> None:
    logging.basicConfig(format="%(message)s")
    request = json.load(sys.stdin)
    start_time = request.pop("start_time")
    result_path = Path(request.pop("result_path"))
    settings = request.pop("settings")
    questions = [Question(**fields) for fields in settings.pop("questions")]
    result: dict[str, Any]
    try:
        result = asdict(run_trial(Trial(Settings(**settings, questions=questions), **request), start_time))
    except (VadscoreError, OSError) as error:
        result = {"error": str(error)}
    result_path.write_text(json.dumps(result))


def run_trial(trial: Trial, start_time: float) -> Timing:
    """Measure in this process. `start_time` is the Unix time from which the cold start counts."""
    scorer = create_scorer(trial.settings)
    config = scorer.runtime_config
    videos = [Path(video) for video in trial.videos]
    with closing(scorer.score(videos[0])) as units:  # type: ignore[type-var]
        next(units)
        timing = Timing(config.backend, config.precision, time.time() - start_time, [], [], None, None)
    if trial.start_only:
        return timing
    is_on_gpu = config.device != "cpu"
    if config.backend == "transformers":
        throughputs = measure_stock_throughputs(scorer, videos[0], trial.seconds)
    else:
        if is_on_gpu:  # An untimed run captures the graphs of these videos' frequent shapes.
            measure_throughput(scorer, videos, trial.fast)
        throughputs = [measure_throughput(scorer, videos, trial.fast)]
    if config.backend == "transformers" and throughputs[0].units == 1:
        # One unit used up `seconds`. Stock transformers keeps nothing between units, so that unit is typical.
        latencies = [throughputs[0].seconds]
    else:
        latencies = measure_latencies(scorer, videos[0], trial.seconds, GPU_WARM_UP_UNITS if is_on_gpu else 0)
    return replace(
        timing,
        latencies_s=latencies,
        throughputs=throughputs,
        peak_host_bytes=_get_peak_host_bytes(),
        peak_gpu_bytes=get_used_gpu_bytes(config.device) if is_on_gpu else None,
    )


def get_used_gpu_bytes(device: str) -> int:
    """Return the memory that all processes hold on `device`, with this process's PyTorch counted at its peak."""
    import torch

    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return total_bytes - free_bytes + torch.cuda.max_memory_reserved(device) - torch.cuda.memory_reserved(device)


def _get_peak_host_bytes() -> int | None:
    """On Linux `getrusage` would report the parent's peak, which a new process inherits."""
    if sys.platform == "linux":
        match = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(match[1]) * 1024 if match else None
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
