"""Trapezoid against grouped AP, and the attainable-precision bound."""

from collections.abc import Iterator

from vadscore.bench.estimates import EPSILON, mean, summarize_estimate, summarize_gain
from vadscore.bench.study.aggregation import build_summary_tables, group_by_benchmark, group_by_readout
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import ConditionResults
from vadscore.bench.study.results import AnalysisResult
from vadscore.bench.tables import Row
from vadscore.messages import format_count

ESTIMATORS = {"grouped": "ap", "trapezoid": "ap_trapezoid"}


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, benchmark_conditions in group_by_benchmark(measurements.conditions):
        counts = [
            f"{_count_violations(group, name, 'ap_trapezoid')} of {format_count(len(group), 'condition')} for {name}"
            for name, group in group_by_readout(benchmark_conditions).items()
        ]
        finding = (
            f"On {benchmark.name}, trapezoid AP exceeds the best precision of any threshold in {', '.join(counts)}."
        )
        candidates = [
            (condition, name, metrics)
            for condition in benchmark_conditions
            for name, metrics in condition.metrics.items()
        ]
        condition, name, worst = max(candidates, key=lambda stream: stream[2].ap_trapezoid - stream[2].max_precision)
        if worst.ap_trapezoid > worst.max_precision + EPSILON:
            source = f"{name} of {condition.model} on {condition.scale}" if condition.question else name
            finding += (
                f" At worst, for {source}, it reports "
                f"{summarize_estimate(worst.ap_trapezoid).text} where precision never passes "
                f"{summarize_estimate(worst.max_precision).text} "
                f"and grouped AP is {summarize_estimate(worst.ap).text}."
            )
        findings.append(finding)
    return AnalysisResult(
        findings, build_summary_tables("estimators", "Estimators of AP", measurements.conditions, _build_rows)
    )


def _count_violations(conditions: ConditionResults, readout: str, key: str) -> int:
    return sum(
        getattr(condition.metrics[readout], key) > condition.metrics[readout].max_precision + EPSILON
        for condition in conditions
    )


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    for readout, benchmark_conditions in group_by_readout(conditions).items():
        metrics = [condition.metrics[readout] for condition in benchmark_conditions]
        yield {
            "readout": readout,
            "grouped": summarize_estimate(mean(condition.estimates[readout][1] for condition in benchmark_conditions)),
            "trapezoid": summarize_estimate(mean(result.ap_trapezoid for result in metrics)),
            "trapezoid minus grouped": summarize_gain(mean(result.ap_trapezoid - result.ap for result in metrics)),
            "best precision": summarize_estimate(mean(result.max_precision for result in metrics)),
            "cells": len(benchmark_conditions),
            **{
                f"{name} above bound": _count_violations(benchmark_conditions, readout, key)
                for name, key in ESTIMATORS.items()
            },
        }


ANALYSIS = Analysis(
    "estimators",
    "AP estimation",
    "An average of precisions cannot exceed the best precision that any threshold attains. The trapezoid rule can, "
    "since it draws a line from precision 1 across the first tie.",
    summarise,
    accepts_imported=True,
)
