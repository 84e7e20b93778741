"""The study's entry point: match sources to benchmarks, measure one run at a time, then summarise."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from vadscore.bench.labels import Labels, load_labels
from vadscore.bench.study.analyses import ANALYSES
from vadscore.bench.study.analysis import Analysis, Contrast, Measurements
from vadscore.bench.study.conditions import Condition, ConditionResult
from vadscore.bench.study.detectors import Detector
from vadscore.bench.study.loading import load_detectors
from vadscore.bench.study.matching import describe_question_mismatches, match_benchmarks
from vadscore.bench.study.measurement import measure_run
from vadscore.bench.study.options import StudyOptions
from vadscore.bench.study.results import AnalysisResult, MissingInput, Section, Study
from vadscore.errors import NotFoundError, UsageError, require_choice
from vadscore.scores.run import Run

MAX_SOURCES = 200

PathLike: TypeAlias = str | Path


def study(
    runs: PathLike | Run | Sequence[PathLike | Run],
    labels: PathLike | Labels | Sequence[PathLike | Labels],
    **options: Any,
) -> Study:
    """Compute the analyses of the rank-compression paper from stored scores.

    Args:
        runs: Run directories, opened runs, or imported score files. Each is matched to label files by its videos.
        labels: One label file for each benchmark.
        **options: The options of `vadscore study`: `bootstrap`, `seed`, `far`, `subset`, `only`, `select`, `readout`,
            `intervals`, `lengths`, `stride`, `segments`, `offset` and `reverse`.

    Returns:
        The findings, tables and chart data, which `write_study` turns into a page.

    Raises:
        UsageError: An option is invalid, or the number of `runs` is not between 1 and 200.
        NotFoundError: A file or a selected question does not exist.
        InputError: The scores and labels do not cover the same videos, and `subset` is false.
        ConflictError: A run changed during the study.
    """
    study_options = StudyOptions(**options)
    for key in study_options.only:
        require_choice("analysis", key, [analysis.key for analysis in ANALYSES])
    analyses = [analysis for analysis in ANALYSES if not study_options.only or analysis.key in study_options.only]
    labels_by_file = _load_label_files(labels, study_options)
    detectors = load_detectors(_resolve_run_paths(runs), labels_by_file, study_options)
    _require_questions(study_options.select, detectors)
    rows_by_detector, benchmark_table, notes = match_benchmarks(detectors, labels_by_file, study_options)

    conditions: list[ConditionResult] = []
    contrasts_by_kind: dict[str | None, list[Contrast]] = defaultdict(list)
    for detector in detectors:
        if detector.metadata:
            run_measurements = measure_run(detector, rows_by_detector[detector], analyses, study_options)
            conditions += run_measurements.conditions
            notes += run_measurements.notes
            for kind, contrast in run_measurements.contrasts:
                contrasts_by_kind[kind].append(contrast)
        else:
            measures = [analysis.measure for analysis in analyses if analysis.measure and analysis.accepts_imported]
            for benchmark, rows in rows_by_detector[detector].items():
                conditions.append(Condition(benchmark, detector.name, rows, study_options).run_measures(measures))

    ranks = {row["benchmark"]: rank for rank, row in enumerate(benchmark_table.rows)}
    conditions.sort(key=lambda result: (ranks[result.benchmark.name], not result.question, result.answer_count))
    generative_runs = [detector for detector in detectors if detector.metadata]
    has_intervals = any(condition.benchmark.draws for condition in conditions)
    sections = {}
    for analysis in analyses:
        accepted = [condition for condition in conditions if condition.question or analysis.accepts_imported]
        contrasts = sorted(
            contrasts_by_kind[analysis.control_kind], key=lambda contrast: ranks[contrast.benchmark.name]
        )
        if accepted:
            result = analysis.summarise(Measurements(accepted, contrasts, generative_runs, study_options))
        else:
            result = _report_missing_distributions(detectors)
        sections[analysis.key] = _build_section(analysis, result, has_intervals)
    return Study(
        sections,
        benchmark_table,
        [detector.describe() for detector in detectors],
        list(dict.fromkeys(notes + describe_question_mismatches(conditions))),
        study_options.bootstrap,
        study_options.seed,
        [analysis.key for analysis in ANALYSES if analysis not in analyses],
    )


def _require_questions(names: Sequence[str], detectors: Sequence[Detector]) -> None:
    available = {detector.description.get("question") for detector in detectors}
    available |= {question.name for detector in detectors for question in detector.complete_videos}
    for name in names:
        if name not in available:
            raise NotFoundError(f"no run has a question named {name!r}")


def _build_section(analysis: Analysis, result: AnalysisResult, has_intervals: bool) -> Section:
    """Combine `result` with the analysis's title and method, omitting empty tables and charts."""
    tables = [table for table in result.tables if table.rows]
    charts = [chart for chart in result.charts if any(name in row for row in chart.rows for name in chart.series)]
    method = f"{analysis.method} {analysis.bootstrap_note * has_intervals}".strip()
    return Section(
        result.findings, tables, charts, result.missing, key=analysis.key, title=analysis.title, method=method
    )


def _report_missing_distributions(detectors: Sequence[Detector]) -> AnalysisResult:
    """Return the result of an analysis that needs answer distributions when no detector has any."""
    reason = "generates no answer on a scale; a generative model's run is needed."
    missing = [
        MissingInput(f"{detector.name} {reason}", detector.build_score_command())
        for detector in detectors
        if detector.inputs
    ]
    default = MissingInput("No source holds generated answers; add a run that was scored with `--questions study`.")
    return AnalysisResult(missing=missing or [default])


def _resolve_run_paths(runs: PathLike | Run | Sequence[PathLike | Run]) -> list[Path]:
    sources = [runs] if isinstance(runs, str | Path | Run) else runs
    paths = [source.path if isinstance(source, Run) else Path(source) for source in sources]
    # A duplicate run would count twice in every mean.
    unique_paths = list({path.resolve(): path for path in paths}.values())
    if not 1 <= len(unique_paths) <= MAX_SOURCES:
        raise UsageError(f"the number of runs must be between 1 and {MAX_SOURCES}, got {len(unique_paths):,}")
    return unique_paths


def _load_label_files(
    labels: PathLike | Labels | Sequence[PathLike | Labels], options: StudyOptions
) -> dict[str, Labels]:
    sources = [labels] if isinstance(labels, str | Path | Labels) else labels
    if not sources:
        raise UsageError("labels must name at least one label file")
    unique_sources = {source if isinstance(source, Labels) else Path(source).resolve(): source for source in sources}
    return {
        f"labels {number}" if isinstance(source, Labels) else str(source): load_labels(source, options.intervals)
        for number, source in enumerate(unique_sources.values(), 1)
    }
