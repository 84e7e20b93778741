"""Binary against finer scales."""

from collections.abc import Iterator

from vadscore.bench.estimates import (
    EPSILON,
    METRICS,
    Estimate,
    format_metric_differences,
    mean,
    summarize_estimate,
    summarize_gain,
)
from vadscore.bench.study.aggregation import build_grouped_rows, group_by, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, ConditionResult, ConditionResults
from vadscore.bench.study.contrasts import build_contrast_table
from vadscore.bench.study.controls import PARTIAL
from vadscore.bench.study.results import AnalysisResult
from vadscore.bench.tables import Row, Table
from vadscore.messages import format_count


def summarise(measurements: Measurements) -> AnalysisResult:
    all_model_groups = group_by(
        measurements.conditions, lambda condition: (condition.benchmark, condition.model)
    ).values()
    conditions = [condition for group in all_model_groups if all(_split_binary_and_finer(group)) for condition in group]
    findings = []
    count_rows: list[Row] = []
    for benchmark, group in group_by_benchmark(conditions):
        model_groups = group_by(group, lambda condition: condition.model).values()
        changes = {}
        finer_is_best = {}
        for readout in (GEN, PROB):
            binary, finer = _compute_means(group, readout)
            changes[readout] = format_metric_differences(finer - binary)
            differences = (_find_best_scales(model, readout, benchmark.primary_index)[2][0] for model in model_groups)
            finer_is_best[readout] = sum(bool(difference > EPSILON) for difference in differences)
        row: Row = {"benchmark": benchmark.name, "primary metric": benchmark.metric, "models": len(model_groups)}
        count_rows.append(row | {f"finer is best under {readout}": count for readout, count in finer_is_best.items()})
        findings.append(
            f"On {benchmark.name}, going from binary to finer scales changes GEN by {changes[GEN]}, and PROB by "
            f"{changes[PROB]}. By {benchmark.metric}, the best scale is a finer one for {finer_is_best[GEN]} of "
            f"{format_count(len(model_groups), 'model')} under GEN, and for {finer_is_best[PROB]} under PROB."
        )
    tables = [
        Table(
            "scales", "Binary against finer scales: means over models", build_grouped_rows(conditions, _build_mean_rows)
        ),
        Table("scales-counts", "Models whose best scale is a finer one", count_rows),
        Table(
            "scales-by-model",
            "Binary against finer scales: each model",
            build_grouped_rows(conditions, _build_mean_rows, "model"),
            True,
        ),
        Table(
            "scales-best",
            "Each model's best scales, chosen on the test set",
            build_grouped_rows(conditions, _build_best_rows, "model"),
            True,
        ),
        build_contrast_table("scales-partial", "Scales that were asked on only some videos", measurements.contrasts),
    ]
    missing = measurements.find_missing_scales("binary scale", lambda answer_count: answer_count == 2)
    missing += measurements.find_missing_scales("finer scale", lambda answer_count: answer_count > 2)
    return AnalysisResult(findings, tables, missing=missing)


def _split_binary_and_finer(conditions: ConditionResults) -> tuple[ConditionResults, ConditionResults]:
    binary = [condition for condition in conditions if condition.answer_count == 2]
    finer = [condition for condition in conditions if condition.answer_count > 2]
    return binary, finer


def _compute_means(conditions: ConditionResults, readout: str) -> Estimate:
    """Return the means over binary and over finer scales. Each model has equal weight in both."""
    all_model_groups = group_by(conditions, lambda condition: condition.model).values()
    return mean(
        [mean(condition.estimates[readout] for condition in side) for side in _split_binary_and_finer(model)]
        for model in all_model_groups
    )


def _find_best_scales(
    conditions: ConditionResults, readout: str, metric_index: int
) -> tuple[ConditionResult, ConditionResult, Estimate]:
    binary, finer = (
        max(side, key=lambda condition: condition.estimates[readout][metric_index, 0])
        for side in _split_binary_and_finer(conditions)
    )
    return binary, finer, finer.estimates[readout][metric_index] - binary.estimates[readout][metric_index]


def _build_mean_rows(conditions: ConditionResults) -> Iterator[Row]:
    for readout in (GEN, PROB):
        for metric, binary, finer in zip(METRICS, *_compute_means(conditions, readout), strict=True):
            row: Row = {"readout": readout, "metric": metric}
            yield row | {
                "binary": summarize_estimate(binary),
                "finer": summarize_estimate(finer),
                "finer minus binary": summarize_gain(finer - binary),
            }


def _build_best_rows(conditions: ConditionResults) -> Iterator[Row]:
    for readout in (GEN, PROB):
        for metric_index, metric in enumerate(METRICS):
            binary, finer, difference = _find_best_scales(conditions, readout, metric_index)
            row: Row = {"readout": readout, "metric": metric, "best binary": binary.scale, "best finer": finer.scale}
            yield row | {"finer minus binary": summarize_gain(difference)}


ANALYSIS = Analysis(
    "scales",
    "Binary against finer scales",
    "Can more answers stand in for the readout? Each model's mean over scales of two answers is set against its mean "
    "over the others. A finer scale also changes the answers' wording and tokens, not only their number.",
    summarise,
    control_kind=PARTIAL,
)
