"""The part of the gap on a binary scale that a better threshold would close."""

from collections.abc import Iterator

from vadscore.bench.estimates import METRICS, Estimate, summarize_estimate, summarize_gain
from vadscore.bench.study.aggregation import average_measure, build_summary_tables, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row
from vadscore.kernels.sweeps import sweep_binary_thresholds

BEST_TWO_LEVEL = "best two-level"


def measure(condition: Condition) -> dict[str, Estimate]:
    if condition.loglik.shape[1] != 2:
        return {}
    gen = condition.get_estimate(GEN)
    best = sweep_binary_thresholds(condition.get_ranking(PROB), condition.benchmark.draw_counts)
    prob = condition.get_estimate(PROB)
    return {GEN: gen, BEST_TWO_LEVEL: best, PROB: prob, "threshold": best - gen, "compression": prob - best}


def summarise(measurements: Measurements) -> AnalysisResult:
    conditions = [condition for condition in measurements.conditions if condition.answer_count == 2]
    findings = []
    for benchmark, group in group_by_benchmark(conditions):
        parts = {
            name: summarize_gain(estimate[benchmark.primary_index])
            for name, estimate in average_measure(group, measure).items()
        }
        findings.append(
            f"On {benchmark.name}, the best threshold on a binary scale adds "
            f"{parts['threshold'].format_inline(f'{benchmark.metric} points')} to GEN. "
            f"Compression, the step from the best "
            f"two-level score to PROB, is {parts['compression'].format_inline()}."
        )
    tables = build_summary_tables("thresholds", "Threshold against compression", conditions, _build_rows)
    rows = [row | {"cell": f"{row['model']}, {row['scale']}"} for row in tables[2].rows]
    chart = Chart("thresholds", "The gap on binary scales", rows, "cell", ("threshold", "compression"), kind="bars")
    missing = measurements.find_missing_scales("binary scale", lambda answer_count: answer_count == 2)
    return AnalysisResult(findings, tables, [chart], missing)


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    means = average_measure(conditions, measure)
    for metric_index, metric in enumerate(METRICS):
        levels = {name: summarize_estimate(means[name][metric_index]) for name in (GEN, BEST_TWO_LEVEL, PROB)}
        yield {
            "metric": metric,
            **levels,
            **{name: summarize_gain(means[name][metric_index]) for name in ("threshold", "compression")},
        }


ANALYSIS = Analysis(
    "thresholds",
    "Threshold versus compression",
    "On a binary scale GEN is PROB cut at one half. The best cut, chosen with the labels for each metric, "
    "shows what a better threshold could give. The rest of the gap is compression, which no two-level "
    "score recovers. It is negative where PROB's order within the two levels does harm.",
    summarise,
    measure,
    bootstrap_note="The cut is chosen again in each resample.",
)
