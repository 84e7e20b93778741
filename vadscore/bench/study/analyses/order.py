"""Output order: a score followed by an explanation, or preceded by one."""

from vadscore.bench.estimates import (
    EPSILON,
    Statistic,
    divide,
    mean,
    summarize_estimate,
    summarize_gain,
    summarize_percent,
)
from vadscore.bench.study.aggregation import group_by
from vadscore.bench.study.analyses.mass import measure_entropy
from vadscore.bench.study.analysis import Analysis, Contrast, Measurements
from vadscore.bench.study.conditions import GEN, PROB
from vadscore.bench.study.contrasts import build_contrast_table, build_mean_table
from vadscore.bench.study.controls import ORDER
from vadscore.bench.study.results import AnalysisResult
from vadscore.bench.tables import Row, Table
from vadscore.messages import format_count


def summarise(measurements: Measurements) -> AnalysisResult:
    contrasts = measurements.contrasts
    findings = []
    entropy_rows: list[Row] = []
    for (benchmark, order), group in group_by(
        contrasts, lambda contrast: (contrast.benchmark, _get_order(contrast))
    ).items():
        prob, gen = (
            summarize_gain(mean(contrast.compute_change(name)[benchmark.primary_index] for contrast in group))
            for name in (PROB, GEN)
        )
        gap = summarize_gain(mean(contrast.variant.gap[benchmark.primary_index] for contrast in group))
        variant_entropy, baseline_entropy = mean(
            [contrast.variant.get_measurement(measure_entropy), contrast.baseline.get_measurement(measure_entropy)]
            for contrast in group
        )
        lower_count = sum(
            bool(
                contrast.variant.get_measurement(measure_entropy)[0]
                < contrast.baseline.get_measurement(measure_entropy)[0] - EPSILON
            )
            for contrast in group
        )
        entropy_columns: dict[str, Statistic] = {
            "original entropy": summarize_estimate(baseline_entropy, "plain"),
            "entropy": summarize_estimate(variant_entropy, "plain"),
        }
        row: Row = {"benchmark": benchmark.name, "order": order, "cells": len(group), "lower in": lower_count}
        entropy_rows.append(
            row
            | entropy_columns
            | {"change": summarize_percent(divide(variant_entropy - baseline_entropy, baseline_entropy))}
        )
        findings.append(
            f"On {benchmark.name}, {order} changes PROB by {prob.format_inline(f'{benchmark.metric} points')} "
            f"and GEN by {gen.format_inline()}, which leaves a gap of {gap.format_inline()}. The answers' entropy goes "
            f"from {entropy_columns['original entropy'].text} to {entropy_columns['entropy'].text} bits, "
            f"and is lower in {lower_count} of {format_count(len(group), 'condition')}."
        )
    tables = [
        build_mean_table("order", "Output order: means over models", contrasts, "order", _get_order),
        Table("order-entropy", "Output order and the answers' entropy, in bits", entropy_rows),
        build_contrast_table("order-by-cell", "Output order: each model and question", contrasts),
    ]
    missing = [
        missing_input
        for order, question_set in (("score-first", "study"), ("explanation-first", "explanation"))
        for missing_input in measurements.find_missing_controls(
            f"{order} question beside a plain one", question_set, order
        )
    ]
    return AnalysisResult(findings, tables, missing=missing)


def _get_order(contrast: Contrast) -> str:
    assert contrast.variant.question
    return contrast.variant.question.order


ANALYSIS = Analysis(
    "order",
    "Joint scoring and explanation",
    "Score-first asks for the answer and then a reason. Explanation-first lets the model write a sentence, and reads "
    "the answer after it. The sentences stay in the run: they describe real people, and pages get shared.",
    summarise,
    measure_entropy,
    control_kind=ORDER,
)
