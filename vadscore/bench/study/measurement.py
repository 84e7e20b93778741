"""Planning and measuring the conditions of one generative model's run."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from vadscore.bench.labelled_rows import LabelledRows
from vadscore.bench.study.analysis import Analysis, Contrast
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.conditions import Condition, ConditionResult
from vadscore.bench.study.controls import PARTIAL, Control, list_controls, select_main_questions
from vadscore.bench.study.detectors import Detector
from vadscore.bench.study.loading import filter_videos
from vadscore.bench.study.options import StudyOptions
from vadscore.errors import ConflictError
from vadscore.kernels.threads import map_in_threads, resolve_thread_count
from vadscore.messages import format_count, format_list
from vadscore.scores.run import open_run
from vadscore.store.questions import Question

MAX_THREADS = 8
"""Conditions measured concurrently. One on the finest scale needs about 400 MB at XD-Violence's size."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunMeasurements:
    conditions: list[ConditionResult]
    """The main question of each scale on each benchmark."""
    contrasts: list[tuple[str, Contrast]]
    """Each control with its kind."""
    notes: list[str]


@dataclass(frozen=True)
class _Job:
    benchmark: Benchmark
    question: Question
    videos: frozenset[str]


@dataclass(frozen=True)
class _Plan:
    """The jobs of a run. A job that several analyses need is measured once."""

    measures: dict[_Job, list[Callable[[Condition], Any]]] = field(default_factory=dict)
    main_jobs: list[_Job] = field(default_factory=list)
    contrasts: list[tuple[str, _Job, _Job]] = field(default_factory=list)
    """The control's kind, its variant and its baseline."""
    notes: list[str] = field(default_factory=list)


def measure_run(
    detector: Detector,
    rows_by_benchmark: Mapping[Benchmark, LabelledRows],
    analyses: Sequence[Analysis],
    options: StudyOptions,
) -> RunMeasurements:
    """Measure every condition of `detector` that `analyses` need."""
    plan = _Plan()
    for benchmark, rows in rows_by_benchmark.items():
        _plan_benchmark(plan, detector, benchmark, rows, analyses)
    log.info("Measuring %s: %s", detector.name, format_count(len(plan.measures), "condition"))
    results = _run_jobs(plan, detector, rows_by_benchmark, options)
    contrasts = [(kind, Contrast(results[variant], results[baseline])) for kind, variant, baseline in plan.contrasts]
    return RunMeasurements([results[job] for job in plan.main_jobs], contrasts, plan.notes)


def _plan_benchmark(
    plan: _Plan, detector: Detector, benchmark: Benchmark, rows: LabelledRows, analyses: Sequence[Analysis]
) -> None:
    """Add the jobs of `detector` on `benchmark` to `plan`."""
    questions = list(detector.complete_videos)
    videos = frozenset(rows.scores.videos)
    main_questions = select_main_questions(questions)
    complete_questions = [question for question in main_questions if videos <= detector.complete_videos[question]]
    for question in complete_questions:
        job = _Job(benchmark, question, videos)
        plan.main_jobs.append(job)
        plan.measures[job] = [
            analysis.measure for analysis in analyses if analysis.measure and not analysis.control_kind
        ]

    partial_controls = [
        Control(PARTIAL, question, complete_questions[0])
        for question in main_questions
        if question not in complete_questions
    ]
    partial_names = []
    unusable_names = []
    for control in partial_controls + list_controls(questions):
        consumers = [analysis for analysis in analyses if analysis.control_kind == control.kind]
        if not consumers:
            continue
        shared_videos = videos & detector.complete_videos[control.variant] & detector.complete_videos[control.baseline]
        row_mask = np.repeat([name in shared_videos for name in rows.scores.videos], np.diff(rows.scores.offsets))
        if not (rows.anomalous_counts[row_mask].any() and rows.normal_counts[row_mask].any()):
            unusable_names.append(control.variant.name)
            continue
        if shared_videos != videos:
            partial_names.append(control.variant.name)
        variant = _Job(benchmark, control.variant, shared_videos)
        baseline = _Job(benchmark, control.baseline, shared_videos)
        plan.contrasts.append((control.kind, variant, baseline))
        for job in variant, baseline:
            plan.measures.setdefault(job, []).extend(analysis.measure for analysis in consumers if analysis.measure)
    for names, reason in (
        (partial_names, "complete on only some videos, so compared on those alone and left out of the main means"),
        (unusable_names, "left out, since the completely scored videos lack anomalous or normal frames"),
    ):
        if names:
            plan.notes.append(f"{detector.name} on {benchmark.name}: {reason}: {format_list(names)}")


def _run_jobs(
    plan: _Plan, detector: Detector, rows_by_benchmark: Mapping[Benchmark, LabelledRows], options: StudyOptions
) -> dict[_Job, ConditionResult]:
    pa.default_memory_pool().release_unused()  # The previous run's buffers belong to threads that have exited.
    run = open_run(detector.path)
    # Longest job first, so that all cores finish at about the same time.
    jobs = sorted(
        plan.measures, key=lambda job: (-len(plan.measures[job]), -len(job.videos), -len(job.question.answers))
    )
    worker_count = min(resolve_thread_count(), MAX_THREADS, len(jobs))
    threads_per_worker = resolve_thread_count() // worker_count

    def run_job(job: _Job) -> ConditionResult:
        rows = rows_by_benchmark[job.benchmark]
        if len(job.videos) < len(rows.labels):
            rows = rows.select_videos(np.array([name in job.videos for name in rows.scores.videos]))
        answers = run.answers(job.question.name)
        spans, indices = filter_videos(answers, job.videos)
        has_same_spans = np.array_equal(spans.end - spans.start, rows.scores.end - rows.scores.start)
        if not has_same_spans or not answers.scored[indices].all():
            raise ConflictError(f"{run.path} changed during the study; try again when scoring has finished")
        condition = Condition(
            job.benchmark, detector.name, rows, options, job.question, answers.loglik[indices], threads_per_worker
        )
        return condition.run_measures(dict.fromkeys(plan.measures[job]))

    return dict(zip(jobs, map_in_threads(run_job, jobs, worker_count), strict=True))
