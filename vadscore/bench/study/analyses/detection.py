"""The share of anomalous frames found at a low false-alarm rate."""

from collections.abc import Iterator

import numpy as np

from vadscore.bench.estimates import Estimate, summarize_gain, summarize_percent
from vadscore.bench.study.aggregation import average_measure, build_summary_tables, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, TIE_BROKEN, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row
from vadscore.kernels import Ranking


def measure(condition: Condition) -> dict[str, Estimate]:
    readouts = (GEN, TIE_BROKEN, PROB) if condition.question else condition.scores
    return {name: _estimate_detection_rate(condition, condition.get_ranking(name)) for name in readouts}


def _estimate_detection_rate(condition: Condition, ranking: Ranking) -> Estimate:
    far = condition.options.far
    draws = condition.benchmark.draws
    resampled = ranking.resample_points(draws, far, threads=condition.threads)[1] if draws else []
    return np.append(ranking.metrics(far).tpr_at_far, resampled)


def summarise(measurements: Measurements) -> AnalysisResult:
    rate_text = f"at a false-alarm rate of {measurements.options.far:g}"
    findings = [
        f"On {benchmark.name}, the share of anomalous frames detected {rate_text} is "
        + ", ".join(
            f"{summarize_percent(rate).format_inline()} for {name}"
            for name, rate in average_measure(group, measure).items()
        )
        + "."
        for benchmark, group in group_by_benchmark(measurements.conditions)
    ]
    tables = build_summary_tables(
        "detection", f"Anomalous frames detected {rate_text}", measurements.conditions, _build_rows
    )
    series = [column for column in tables[0].columns if column not in ("benchmark", "gap")]
    chart = Chart(
        "detection",
        f"Anomalous frames detected {rate_text}",
        tables[1].rows,
        "scale",
        series,
        "anomalous frames detected, %",
        "bars",
    )
    return AnalysisResult(findings, tables, [chart])


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    rates = average_measure(conditions, measure)
    row: Row = {name: summarize_percent(rate) for name, rate in rates.items()}
    yield row | {"gap": summarize_gain(rates[PROB] - rates[GEN])} if PROB in rates else row


ANALYSIS = Analysis(
    "detection",
    "Detection at a fixed false-alarm rate",
    "The best true-positive rate among thresholds that stay within the false-alarm rate, with no interpolation. A "
    "score whose top tie already passes that rate detects nothing.",
    summarise,
    measure,
    accepts_imported=True,
)
