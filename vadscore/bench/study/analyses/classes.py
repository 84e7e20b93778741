"""Metrics for each class of anomaly."""

from collections.abc import Iterator

from vadscore.bench.estimates import EPSILON, Estimate, mean, summarize_estimate, summarize_gain, summarize_percent
from vadscore.bench.study.aggregation import (
    build_readout_rows,
    build_summary_tables,
    group_by_benchmark,
    group_by_readout,
)
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart, MissingInput
from vadscore.bench.tables import Row, Table
from vadscore.messages import format_count

ClassResult = tuple[float, dict[str, Estimate]]
"""The anomalous share of a class's frames, and its estimates by readout."""


def measure(condition: Condition) -> dict[str, ClassResult]:
    results = {}
    for name, video_mask in condition.rows.build_class_masks().items():
        rankings = {readout: condition.get_ranking(readout).within(video_mask) for readout in condition.scores}
        ranking = next(iter(rankings.values()))
        prevalence = ranking.positives.sum() / (ranking.positives.sum() + ranking.negatives.sum())
        results[name] = (
            prevalence,
            {readout: condition.estimate_ranking(class_ranking) for readout, class_ranking in rankings.items()},
        )
    return results


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    missing = []
    count_rows: list[Row] = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        if not (classes := _compute_means(group)):
            missing.append(MissingInput(f"The labels of {benchmark.name} name no class; give them the column `class`."))
            continue
        if gaps := {
            name: estimates[PROB] - estimates[GEN] for name, (_, estimates) in classes.items() if PROB in estimates
        }:
            improved_count = sum(bool((gap[:, 0] > EPSILON).all()) for gap in gaps.values())
            count_rows.append({"benchmark": benchmark.name, "classes": len(gaps), "improved": improved_count})
            total = format_count(len(gaps), "class")
            finding = f"On {benchmark.name}, PROB improves both metrics in {improved_count} of {total}."
            ranked = [
                f"{name}, {summarize_gain(gaps[name][1]).format_inline()}"
                for name in sorted(gaps, key=lambda class_name: gaps[class_name][1, 0])
            ]
            extremes = f" The AP gap is largest for {ranked[-1]}, and smallest for {ranked[0]}."
            findings.append(finding + extremes * (len(ranked) > 1))
        for readout in group_by_readout([condition for condition in group if not condition.question]):
            aurocs = sorted(
                (estimates[readout][0, 0], name) for name, (_, estimates) in classes.items() if readout in estimates
            )
            (_, worst) = aurocs[0]
            (_, best) = aurocs[-1]
            extremes = (
                f"highest for {best} and lowest for {worst}"
                if aurocs[1:]
                else f"{summarize_estimate(aurocs[0][0]).text} for {best}"
            )
            findings.append(f"On {benchmark.name}, the AUROC of {readout} is {extremes}.")
    tables = build_summary_tables("classes", "Each class with all normal videos", measurements.conditions, _build_rows)
    tables.insert(1, Table("classes-counts", "Classes in which PROB improves both metrics", count_rows))
    series = list(group_by_readout(measurements.conditions))
    chart = Chart("classes", "Each class with all normal videos", tables[0].rows, "class", series)
    return AnalysisResult(findings, tables, [chart], missing)


def _compute_means(conditions: ConditionResults) -> dict[str, ClassResult]:
    means: dict[str, ClassResult] = {}
    for readout, group in group_by_readout(conditions).items():
        for name, (prevalence, _) in group[0].get_measurement(measure).items():
            estimates = mean(
                condition.get_measurement(measure)[name][1][readout]
                for condition in group
                if name in condition.get_measurement(measure)
            )
            means.setdefault(name, (prevalence, {}))[1][readout] = estimates
    return means


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    for name, (prevalence, estimates) in _compute_means(conditions).items():
        yield from build_readout_rows(estimates, **{"class": name, "prevalence": summarize_percent(prevalence)})


ANALYSIS = Analysis(
    "classes",
    "Per-class results",
    "A class is its videos together with all normal videos; a video with several classes counts in each. Prevalence is "
    "the share of those frames that is anomalous, which is the AP of a score that knows nothing.",
    summarise,
    measure,
    accepts_imported=True,
)
