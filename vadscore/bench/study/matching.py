"""Restricting all detectors of a benchmark to the same videos, which paired comparisons require."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vadscore.bench.estimates import summarize_percent
from vadscore.bench.labelled_rows import LabelledRows, select_shared_videos
from vadscore.bench.labels import Labels
from vadscore.bench.measurement import MIN_RELIABLE_VIDEO_COUNT
from vadscore.bench.study.aggregation import group_by, group_by_benchmark
from vadscore.bench.study.benchmarks import Benchmark, choose_benchmark_name, create_benchmark
from vadscore.bench.study.conditions import ConditionResults
from vadscore.bench.study.detectors import Detector
from vadscore.bench.study.options import StudyOptions
from vadscore.bench.tables import Row, Table
from vadscore.errors import InputError
from vadscore.messages import format_count, format_list


def match_benchmarks(
    detectors: Sequence[Detector], labels_by_file: Mapping[str, Labels], options: StudyOptions
) -> tuple[dict[Detector, dict[Benchmark, LabelledRows]], Table, list[str]]:
    """Return each detector's rows by benchmark, the table of benchmarks, and notes on excluded videos."""
    notes = [f"{detector.name}: {note}" for detector in detectors for note in detector.notes]
    rows_by_file = {}
    names = {}
    for label_file, labels in labels_by_file.items():
        members = [detector for detector in detectors if label_file in detector.rows]
        if not members:
            raise InputError(f"{label_file}: no run has any of its videos")
        shared_rows = select_shared_videos(
            [(str(detector.path), detector.rows[label_file]) for detector in members], options.subset
        )
        rows_by_file[label_file] = dict(zip(members, shared_rows, strict=True))
        videos = [label.name for label in shared_rows[0].labels]
        names[label_file] = choose_benchmark_name(Path(label_file).name, labels, videos)

    rows_by_detector: dict[Detector, dict[Benchmark, LabelledRows]] = {detector: {} for detector in detectors}
    table_rows = []
    for label_file, name in names.items():
        unique_name = name if list(names.values()).count(name) == 1 else label_file
        first_rows = next(iter(rows_by_file[label_file].values()))
        benchmark = create_benchmark(unique_name, first_rows, options.bootstrap, options.seed, label_file)
        for detector, rows in rows_by_file[label_file].items():
            rows_by_detector[detector][benchmark] = rows
            notes += [f"{unique_name}: {note}" for note in rows.notes]
        table_rows.append(_describe_benchmark(benchmark, first_rows, labels_by_file[label_file], notes))
    return rows_by_detector, Table("benchmarks", "Benchmarks", table_rows), notes


def describe_question_mismatches(conditions: ConditionResults) -> list[str]:
    """Return notes on the benchmarks whose models differ in their scales or questions."""
    notes = []
    for benchmark, group in group_by_benchmark([condition for condition in conditions if condition.question]):
        by_scale = group_by(group, lambda condition: condition.scale)
        models = {condition.model for condition in group}
        incomplete = [scale for scale, results in by_scale.items() if len(results) < len(models)]
        differing = [scale for scale, results in by_scale.items() if len({result.question for result in results}) > 1]
        if incomplete:
            scales = format_list(incomplete, 7)
            notes.append(f"{benchmark.name}: not every model has {scales}, so means weigh models unequally")
        if differing:
            scales = format_list(differing, 7)
            notes.append(f"{benchmark.name}: the models were asked different questions on {scales}; see their cards")
    return notes


def _describe_benchmark(benchmark: Benchmark, rows: LabelledRows, labels: Labels, notes: list[str]) -> Row:
    """Return the benchmark's table row, and append warnings about its size to `notes`."""
    anomalous_counts = np.bincount(rows.group_ids, rows.anomalous_counts)
    normal_counts = np.bincount(rows.group_ids, rows.normal_counts)
    anomalous_video_count = int((anomalous_counts > 0).sum())
    if anomalous_video_count < MIN_RELIABLE_VIDEO_COUNT:
        videos = format_count(anomalous_video_count, "anomalous video")
        notes.append(
            f"{benchmark.name}: with only {videos}, these figures rank nothing, "
            + ("and the intervals are narrower than they should be" if benchmark.draws else "and have no intervals")
        )
    has_one_class = (anomalous_counts @ benchmark.draw_counts) * (normal_counts @ benchmark.draw_counts) == 0
    if excluded_count := int(has_one_class.sum()):
        notes.append(
            f"{benchmark.name}: {format_count(excluded_count, 'resample')} had one class only and are left out"
        )
    frame_count = round(anomalous_counts.sum() + normal_counts.sum())
    return {
        "benchmark": benchmark.name,
        "videos": len(rows.labels),
        "anomalous videos": anomalous_video_count,
        "frames": frame_count,
        "anomalous frames": summarize_percent(anomalous_counts.sum() / frame_count),
        "primary metric": benchmark.metric,
        "label convention": labels.describe(),
    }
