"""Timing a loaded scorer."""

import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from vadscore.bench.latency.results import Throughput
from vadscore.bench.latency.synthetic_video import loop_frames
from vadscore.engine.generative.backend import GraphBackend
from vadscore.engine.scorer import Scorer
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.windows import MAX_WINDOW_FRAMES, Prompt, Window
from vadscore.errors import InputError, VadscoreError
from vadscore.scores.run import open_run
from vadscore.scores.series import FRAMES_PER_UNIT

MAX_LATENCY_SAMPLES = 1000
MAX_STOCK_BATCH_SIZE = 64
_START_UP_UNITS = MAX_WINDOW_FRAMES // FRAMES_PER_UNIT + 1
"""From this unit on, no window reaches before the stream's start, so each unit has the same number of new frames."""
_STAGE_METHODS = {"submit": "vision", "encode_groups": "vision", "submit_language": "language"}
"""The methods of an image tower or a generative backend that start a graph, and the stage that each is."""


class _Call(NamedTuple):
    stage: str
    item_count: int
    get_start: Callable[[], float]
    get_end: Callable[[], float]


def measure_throughput(scorer: Scorer, videos: Sequence[Path], fast: bool = False) -> Throughput:
    """Time `Scorer.score_into` on a new run, with the model already loaded.

    Raises:
        InputError: A video cannot be scored.
    """
    backend = scorer.backend
    calls: list[_Call] = []
    pooling_times: list[float] = []
    with tempfile.TemporaryDirectory() as directory, ExitStack() as patches:
        record_time = _create_clock(scorer.runtime_config.device)
        for method_name, stage in _STAGE_METHODS.items():
            patches.enter_context(_wrap_method(backend, method_name, _create_timer(stage, record_time, calls)))
        if not isinstance(backend, GraphBackend):
            patches.enter_context(_wrap_method(scorer.model, "submit_windows", _create_pooling_timer(pooling_times)))
        start_time = time.perf_counter()
        failures = scorer.score_into(Path(directory, "run"), videos, fast).failures
        seconds = time.perf_counter() - start_time
        if failures:
            raise InputError(next(iter(failures.values())))
        run = open_run(Path(directory, "run"))
        table = run.table().select(["start_s", "end_s", "scored"]).to_pydict()
    stages: dict[str, float] = {}
    for call in calls:
        stages[call.stage] = stages.get(call.stage, 0.0) + call.get_end() - call.get_start()
    stages |= {"pooling": sum(pooling_times)} if pooling_times else {}
    store_s = max(seconds - calls[-1].get_end() - sum(pooling_times[-1:]), 0.0)
    group_size = get_video_prompt(scorer, videos[0]).sampling.group_size
    return Throughput(
        batch=max(call.item_count for call in calls if call.stage == calls[-1].stage),
        units=len(table["scored"]),
        scored_units=sum(table["scored"]),
        seconds=seconds,
        footage_seconds=sum(table["end_s"]) - sum(table["start_s"]),
        stages={"decode": max(seconds - store_s - sum(stages.values()), 0.0), **stages, "store": store_s},
        encoded_frames=group_size * sum(call.item_count for call in calls if call.stage == "vision"),
        decoder=", ".join(sorted({video.decoder for video in run.videos.values()})),
    )


def measure_stock_throughputs(scorer: Scorer, video: Path, seconds: float) -> list[Throughput]:
    """Time the model alone for `seconds` at batch size 1, 2, 4 and so on, for as long as that helps."""
    from vadscore.models.devices import is_out_of_memory

    throughputs: list[Throughput] = []
    batch_size = 1
    with closing(iterate_looped_windows(scorer, video)) as windows:
        while batch_size <= MAX_STOCK_BATCH_SIZE:
            try:
                if scorer.runtime_config.device != "cpu":  # A GPU is slow on its first pass of each shape.
                    _time_stock_batches(scorer, windows, batch_size, 0)
                throughput = _time_stock_batches(scorer, windows, batch_size, seconds)
            except (RuntimeError, VadscoreError) as error:
                if not throughputs or not is_out_of_memory(error):
                    raise
                break
            throughputs.append(throughput)
            rates = [measured.units_per_second for measured in throughputs]
            has_stalled = len(rates) > 2 and max(rates[-2:]) < 1.02 * max(rates[:-2])
            if has_stalled or (batch_size > 1 and batch_size / throughput.units_per_second > seconds):
                break
            batch_size *= 2
    return throughputs


def measure_latencies(scorer: Scorer, video: Path, seconds: float, warm_up_count: int) -> list[float]:
    """Time one unit after another of a running stream: converting its new frames, vision, language and readout."""
    backend = scorer.backend
    latencies: list[float] = []
    placeholder_tokens = None
    with closing(iterate_looped_windows(scorer, video)) as windows:
        for window in islice(windows, _START_UP_UNITS):
            if isinstance(backend, GraphBackend):
                # A pass takes equally long on any tokens, so one group's replace all those before the timing.
                if placeholder_tokens is None:
                    placeholder_tokens = backend.encode_groups([window.groups[0].load_pixels()])[0]
                backend.visual_tokens.update(dict.fromkeys(window.groups, placeholder_tokens))
            else:
                window.load_pixels()
        while len(latencies) < warm_up_count + MAX_LATENCY_SAMPLES and sum(latencies[warm_up_count:]) < seconds:
            window = next(windows)
            start_time = time.perf_counter()
            scorer.score_windows([window])[0].score()
            latencies.append(time.perf_counter() - start_time)
    return latencies[warm_up_count:]


def iterate_looped_windows(scorer: Scorer, video: Path) -> Generator[Window[Any], None, None]:
    """Yield the windows of `video`, repeated without end."""
    with closing(open_video(video)) as video_source:
        sampler = scorer.create_sampler(video_source)
    with closing(loop_frames(video, scorer.settings.decoder, scorer.runtime_config.device)) as frames:
        yield from sampler.iterate_windows(frames)


def get_video_prompt(scorer: Scorer, video: Path) -> Prompt:
    with closing(open_video(video)) as video_source:
        return scorer.create_sampler(video_source).prompt


def _time_stock_batches(scorer: Scorer, windows: Iterator[Window[Any]], batch_size: int, seconds: float) -> Throughput:
    """Score whole batches until they have taken `seconds`. Decoding and resizing are not timed."""
    scorer.load()
    unit_count = 0
    frame_count = 0
    elapsed_s = 0.0
    video_s = 0.0
    while not unit_count or elapsed_s < seconds:
        batch = list(islice(windows, batch_size))
        frame_count += sum(len(window.load_pixels()) for window in batch)
        start_time = time.perf_counter()
        scorer.model.submit_windows(batch, batch_size)()
        elapsed_s += time.perf_counter() - start_time
        unit_count += batch_size
        video_s += batch[-1].span.end_s - batch[0].span.start_s
    stages = {"decode": 0.0, "whole model": elapsed_s, "store": 0.0}
    return Throughput(batch_size, unit_count, unit_count, elapsed_s, video_s, stages, frame_count, "pyav")


def _create_clock(device: str) -> Callable[[], Callable[[], float]]:
    """Return a function that records the present time on `device`. Its result reads the seconds since this call.

    A GPU records an event, because waiting for the device would change what is being measured.
    """
    if device == "cpu":
        origin = time.perf_counter()
        return lambda: partial(float, time.perf_counter() - origin)
    import torch

    def record_event() -> Any:
        return torch.cuda.default_stream(device).record_event(torch.cuda.Event(enable_timing=True))

    def record_time() -> Callable[[], float]:
        event = record_event()
        return lambda: origin_event.elapsed_time(event) / 1000

    torch.cuda.synchronize(device)
    origin_event = record_event()
    return record_time


def _create_timer(stage: str, record_time: Callable[[], Callable[[], float]], calls: list[_Call]) -> Callable[..., Any]:
    def call_timed(method: Callable[..., Any], items: Sequence[Any], *arguments: Any) -> Any:
        get_start = record_time()
        result = method(items, *arguments)
        calls.append(_Call(stage, len(items), get_start, record_time()))
        return result

    return call_timed


def _create_pooling_timer(pooling_times: list[float]) -> Callable[..., Any]:
    """Pooling follows the wait for a batch. CPU time is measured, so that the wait does not count."""

    def submit_timed(submit_windows: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        wait_for_units = submit_windows(*arguments)

        def wait_timed() -> Any:
            start_time = time.thread_time()
            units = wait_for_units()
            pooling_times.append(time.thread_time() - start_time)
            return units

        return wait_timed

    return submit_timed


@contextmanager
def _wrap_method(owner: object, method_name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Route calls of the method, if `owner` has it, through `wrapper(method, *arguments)`."""
    if not hasattr(owner, method_name):
        yield
        return
    setattr(owner, method_name, partial(wrapper, getattr(owner, method_name)))
    try:
        yield
    finally:
        delattr(owner, method_name)
