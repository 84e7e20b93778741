"""The upper bound on the gain from breaking GEN's ties."""

from collections.abc import Iterator

import numpy as np

from vadscore import kernels
from vadscore.bench.estimates import METRICS, Estimate, format_metric_differences, summarize_gain, summarize_ratio
from vadscore.bench.study.aggregation import (
    average_measure,
    build_grouped_rows,
    build_summary_tables,
    group_by_benchmark,
)
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, TIE_BROKEN, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult
from vadscore.bench.tables import Row, Table


def measure(condition: Condition) -> dict[str, Estimate]:
    rows = condition.rows
    zeros = np.zeros(len(condition.rows.normal_counts))
    # Each unit appears twice, once with its anomalous frames and once with its normal ones.
    oracle_ranking = kernels.rank_counts(
        np.concatenate([rows.anomalous_counts, zeros]),
        np.concatenate([zeros, rows.normal_counts]),
        np.tile(condition.scores[GEN], 2),
        groups=np.tile(rows.group_ids, 2),
        tiebreak=np.repeat([1.0, 0.0], len(zeros)),
    )
    gen = condition.get_estimate(GEN)
    headroom = condition.estimate_ranking(condition.reindex_groups(oracle_ranking)) - gen
    return {
        "headroom": headroom,
        "recovered": condition.get_estimate(TIE_BROKEN) - gen,
        "gap": condition.get_estimate(PROB) - gen,
    }


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        means = average_measure(group, measure)
        auroc, ap = (summarize_ratio(*pair).text for pair in zip(means["recovered"], means["headroom"], strict=True))
        findings.append(
            f"On {benchmark.name}, breaking GEN's ties by the label would give "
            f"{format_metric_differences(means['headroom'])}."
            + (f" PROB recovers {auroc} and {ap} of that." if means["headroom"][:, 0].all() else "")
        )
    tables = build_summary_tables("headroom", "Tie-breaking headroom", measurements.conditions, _build_rows)
    tables.insert(
        1,
        Table(
            "headroom-ratios",
            "AP over AUROC: possible and observed",
            build_grouped_rows(measurements.conditions, _build_ratio_rows),
        ),
    )
    return AnalysisResult(findings, tables)


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    means = average_measure(conditions, measure)
    for metric, headroom, recovered in zip(METRICS, means["headroom"], means["recovered"], strict=True):
        row: Row = {
            "metric": metric,
            "headroom": summarize_gain(headroom),
            "recovered by PROB": summarize_gain(recovered),
        }
        yield row | {"share recovered": summarize_ratio(recovered, headroom)}


def _build_ratio_rows(conditions: ConditionResults) -> Iterator[Row]:
    means = average_measure(conditions, measure)
    yield {f"{name} ratio": summarize_ratio(means[name][1], means[name][0], "ratio") for name in ("headroom", "gap")}


ANALYSIS = Analysis(
    "headroom",
    "Tie-breaking headroom",
    "Within each of GEN's ties, anomalous frames are put above normal ones. No tie-breaker can do better.",
    summarise,
    measure,
)
