"""The range of AP over the orders of tied frames."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vadscore.bench.estimates import Statistic, mean, summarize_estimate
from vadscore.bench.study.aggregation import build_summary_tables, group_by_benchmark, group_by_readout, pivot_readouts
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row

COLUMNS = {"worst order": "ap_worst", "random order": "ap_expected", "best order": "ap_best", "grouped": "ap"}


def measure(condition: Condition) -> dict[str, float]:
    """Return the range's width without ties between rows, which comes from rows with both classes of frame."""
    widths = {}
    for readout in condition.scores:
        ranking = condition.get_ranking(readout)
        untied_metrics = replace(ranking, tiebreak=np.arange(len(ranking.score), dtype=np.float64)).metrics()
        widths[readout] = untied_metrics.ap_best - untied_metrics.ap_worst
    return widths


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, selected in group_by_benchmark(measurements.conditions):
        widths = [
            f"{_compute_tie_width(group, name).text} points for {name}"
            for name, group in group_by_readout(selected).items()
        ]
        findings.append(f"On {benchmark.name}, the order of tied frames leaves AP open by {', '.join(widths)}.")
    tables = build_summary_tables("ties", "The range of AP over tie orders", measurements.conditions, _build_rows)
    rows, series = pivot_readouts(tables[1].rows, "scale", "width")
    chart = Chart(
        "ties",
        "The width of AP's range over tie orders",
        rows,
        "scale",
        series,
        "width of the range, AP points",
        "bars",
    )
    return AnalysisResult(findings, tables, [chart])


def _compute_tie_width(conditions: ConditionResults, readout: str) -> Statistic:
    return summarize_estimate(
        mean(condition.metrics[readout].ap_best - condition.metrics[readout].ap_worst for condition in conditions)
    )


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    for readout, selected in group_by_readout(conditions).items():
        metrics = [condition.metrics[readout] for condition in selected]
        ap_columns = {
            column: summarize_estimate(mean(getattr(result, key) for result in metrics))
            for column, key in COLUMNS.items()
        }
        boundary_width = summarize_estimate(mean(condition.get_measurement(measure)[readout] for condition in selected))
        yield {
            "readout": readout,
            **ap_columns,
            "width": _compute_tie_width(selected, readout),
            "width from boundaries": boundary_width,
        }


ANALYSIS = Analysis(
    "ties",
    "The range of AP over tie orders",
    "An evaluator that does not group ties reports an AP that depends on the order of tied frames. The range "
    "runs from anomalous frames last to anomalous frames first. Grouped AP, used everywhere else here, depends on no "
    "order; it credits a whole tie with the precision at its end, and can lie above the range. Some width is left "
    "even if all scores differ, since a unit on an anomaly's boundary holds both kinds of frame.",
    summarise,
    measure,
    accepts_imported=True,
)
