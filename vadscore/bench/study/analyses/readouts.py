"""GEN against PROB."""

from collections.abc import Iterator

from vadscore.bench.estimates import (
    EPSILON,
    METRICS,
    Statistic,
    format_metric_differences,
    mean,
    summarize_estimate,
    summarize_gain,
    summarize_ratio,
)
from vadscore.bench.study.aggregation import (
    average_estimates,
    build_grouped_rows,
    build_readout_rows,
    build_summary_tables,
    count_wins,
    format_wins,
    group_by_benchmark,
)
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.conditions import GEN, PROB, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row, Table
from vadscore.messages import format_count


def summarise(measurements: Measurements) -> AnalysisResult:
    conditions = measurements.conditions
    findings = [_format_finding(benchmark, group) for benchmark, group in group_by_benchmark(conditions)]
    overall_table, scale_table, condition_table = build_summary_tables(
        "readouts", "GEN against PROB", conditions, lambda group: build_readout_rows(average_estimates(group))
    )
    win_rows = build_grouped_rows(conditions, lambda group: [_build_win_row(group)])
    asymmetry_rows = build_grouped_rows(conditions, _build_asymmetry_rows)
    range_rows = build_grouped_rows(conditions, _build_range_rows, "scale")
    tables = [
        overall_table,
        Table("readouts-wins", "PROB against GEN in every condition and metric", win_rows),
        Table("readouts-asymmetry", "The gap in AP against the gap in AUROC", asymmetry_rows),
        scale_table,
        condition_table,
        Table("readouts-ranges", "Means over models, from the lowest model to the highest", range_rows, detail=True),
    ]
    suffix = ", with paired 95% intervals" * any(condition.benchmark.draws for condition in conditions)
    range_label = "lowest to highest model"
    charts = [
        Chart("readouts", "Means over models", range_rows, "scale", (GEN, PROB), interval_label=range_label),
        Chart("readouts-gap", f"PROB minus GEN{suffix}", scale_table.rows, "scale", ("gap",)),
    ]
    return AnalysisResult(findings, tables, charts)


def _format_finding(benchmark: Benchmark, conditions: ConditionResults) -> str:
    estimates = average_estimates(conditions)
    prob, gen = (summarize_estimate(estimates[readout][benchmark.primary_index]) for readout in (PROB, GEN))
    gap = mean(condition.gap for condition in conditions)
    verdict = summarize_gain(gap[benchmark.primary_index]).describe_direction(
        "ranks better than GEN", "ranks worse than GEN", "ranks as well as GEN"
    )
    win_row = _build_win_row(conditions)
    finding = (
        f"On {benchmark.name}, PROB {verdict}: mean {benchmark.metric} is {prob.text} against {gen.text}. "
        f"The gap, PROB minus GEN, is {format_metric_differences(gap)}. PROB wins {format_wins(win_row)}"
    )
    if benchmark.draws:
        finding += f", {win_row['wins that exclude zero']} of them with an interval that excludes zero"
    wider_text = f"{_count_wider_in_ap(conditions)} of {format_count(len(conditions), 'condition')}"
    return f"{finding}. PROB gains more in AP than in AUROC in {wider_text}."


def _build_win_row(conditions: ConditionResults) -> Row:
    row = count_wins(condition.gap for condition in conditions)
    if conditions[0].benchmark.draws:
        gains = [summarize_gain(gap) for condition in conditions for gap in condition.gap if gap[0] > EPSILON]
        row["wins that exclude zero"] = sum(gain.excludes_zero for gain in gains)
    return row


def _count_wider_in_ap(conditions: ConditionResults) -> int:
    """Count the conditions in which PROB's gain in AP is positive and exceeds its gain in AUROC."""
    return sum(bool(condition.gap[1, 0] > max(condition.gap[0, 0], 0) + EPSILON) for condition in conditions)


def _build_asymmetry_rows(conditions: ConditionResults) -> Iterator[Row]:
    auroc, ap = mean(condition.gap for condition in conditions)
    yield {
        "cells": len(conditions),
        "wider in AP": _count_wider_in_ap(conditions),
        "AP gap over AUROC gap": summarize_ratio(ap, auroc, "ratio"),
    }


def _build_range_rows(conditions: ConditionResults) -> Iterator[Row]:
    for metric_index, metric in enumerate(METRICS):
        row: Row = {"metric": metric, "models": len(conditions)}
        for readout in (GEN, PROB):
            values = [float(condition.estimates[readout][metric_index, 0]) for condition in conditions]
            row[readout] = Statistic(sum(values) / len(values), min(values), max(values))
        yield row


ANALYSIS = Analysis(
    "readouts",
    "Probability readout against generated readout",
    "GEN scores a unit by its likeliest answer, PROB by the expected answer. Both come from the same answer "
    "distributions, so the comparison is exact. A condition is one model on one scale, and the gap is PROB minus GEN.",
    summarise,
)
