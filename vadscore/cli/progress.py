"""The progress bar of `score`."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from vadscore.cli.console import print_message, stderr_console
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Opened, Scored, Step
from vadscore.engine.scoring.resume import ScoreJobs
from vadscore.engine.scoring.sampling import estimate_unit_count, get_sampling_rate
from vadscore.engine.video.decoders import open_video
from vadscore.errors import InputError
from vadscore.messages import escape_control_characters, format_count
from vadscore.store.metadata import DetectorMetadata

_HEADER_TIMEOUT_S = 0.1
_REDRAW_INTERVAL_S = 0.1
_LOG_INTERVAL_S = 30.0
"""Applies if stderr is not a terminal."""


class _ProgressCounter:
    """Counts finished and remaining units. Those of a video whose header was not read are estimated from its size."""

    def __init__(self, jobs: Sequence[Job], metadata: DetectorMetadata) -> None:
        self.finished_count = 0
        self._file_sizes = {job.video.name: _get_file_size(job.video.source) for job in jobs}
        self._stored_counts = {job.video.name: len(job.stored) for job in jobs}
        self._remaining_counts: dict[str, int] = {}
        self._unopened_bytes = sum(self._file_sizes.values())
        self._opened_bytes = 0
        self._opened_unit_count = 0
        self._first_batch_time: float | None = None
        self._first_batch_count = 0
        deadline = time.monotonic() + _HEADER_TIMEOUT_S
        for job in jobs[1:]:
            if time.monotonic() > deadline:
                break
            with suppress(InputError), closing(open_video(Path(job.video.source), "pyav")) as video_source:
                fps = get_sampling_rate(video_source.fps, metadata.fps, metadata.sample_by_time)
                self.record_step(Opened(job.video, estimate_unit_count(video_source, fps)))

    def record_step(self, step: Step) -> None:
        name = step.video.name
        if isinstance(step, Scored):
            self.finished_count += 1
            self._remaining_counts[name] = max(self._remaining_counts.get(name, 0) - 1, 0)
            # The rate excludes the first batch, whose duration is mostly the model's loading time.
            if self._first_batch_time is None:
                self._first_batch_time = time.monotonic()
            if not self._first_batch_count or time.monotonic() - self._first_batch_time < 0.05:
                self._first_batch_count = self.finished_count
            return
        if isinstance(step, Opened) and name in self._remaining_counts:
            return
        file_size = self._file_sizes.pop(name, 0)
        self._unopened_bytes -= file_size
        self._remaining_counts.pop(name, None)
        if isinstance(step, Opened) and step.expected_units:
            self._opened_bytes += file_size
            self._opened_unit_count += step.expected_units
            self._remaining_counts[name] = max(step.expected_units - self._stored_counts[name], 0)

    @property
    def total_count(self) -> int:
        unopened_count = self._unopened_bytes * self._opened_unit_count // max(self._opened_bytes, 1)
        return self.finished_count + sum(self._remaining_counts.values()) + unopened_count

    @property
    def rate(self) -> float | None:
        """Units per second, or None until a batch after the first has finished."""
        if self._first_batch_time is None or self.finished_count == self._first_batch_count:
            return None
        return (self.finished_count - self._first_batch_count) / (time.monotonic() - self._first_batch_time)

    def format_status(self) -> str:
        if not (rate := self.rate):
            return "starting"
        remaining_time = timedelta(seconds=round((self.total_count - self.finished_count) / rate))
        return f"{rate:.2f} units/s, {remaining_time} left"


def add_progress_bar(score_jobs: ScoreJobs, runtime_description: str, metadata: DetectorMetadata) -> ScoreJobs:
    """Wrap `score_jobs` to show its progress. `runtime_description` is printed once for each decoder in use."""

    def score_with_progress(jobs: Sequence[Job]) -> Generator[Step, None, None]:
        counter = _ProgressCounter(jobs, metadata)
        decoders = set()
        last_log_time = time.monotonic()
        last_draw_time = 0.0
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}"),
            console=stderr_console,
            transient=True,
            disable=not stderr_console.is_terminal,
        )
        with bar, closing(score_jobs(jobs)) as steps:
            task = bar.add_task("", total=None, status=counter.format_status())
            for step in steps:
                counter.record_step(step)
                if isinstance(step, Opened) and step.video.decoder not in decoders:
                    print_message(f"{runtime_description}, decoding with {step.video.decoder}")
                    decoders.add(step.video.decoder)
                if time.monotonic() - last_draw_time > _REDRAW_INTERVAL_S:
                    last_draw_time = time.monotonic()
                    bar.update(
                        task,
                        description=escape_control_characters(step.video.name[-32:]),
                        completed=counter.finished_count,
                        total=counter.total_count,
                        status=counter.format_status(),
                    )
                if not stderr_console.is_terminal and time.monotonic() - last_log_time > _LOG_INTERVAL_S:
                    last_log_time = time.monotonic()
                    print_message(f"{counter.finished_count}/{counter.total_count} units, {counter.format_status()}")
                yield step
        if counter.finished_count:
            rate_suffix = f" at {counter.rate:.2f} units/s" if counter.rate else ""
            print_message(f"Added {format_count(counter.finished_count, 'unit')}{rate_suffix}")

    return score_with_progress


def _get_file_size(source: str) -> int:
    return Path(source).stat().st_size if Path(source).is_file() else 0
