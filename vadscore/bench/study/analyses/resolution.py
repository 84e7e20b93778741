"""The number of distinct scores, and the share of units that are tied."""

from collections.abc import Iterator

from vadscore.bench.estimates import Estimate, divide, mean, summarize_estimate, summarize_percent
from vadscore.bench.study.aggregation import build_summary_tables, group_by_benchmark, group_by_readout, pivot_readouts
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row


def measure(condition: Condition) -> dict[str, dict[str, Estimate]]:
    rows = condition.rows
    results = {}
    for readout, score in condition.scores.items():
        is_top = score == score.max()
        anomalous_frames = condition.sum_rows(rows.anomalous_counts * is_top)
        frames = condition.sum_rows((rows.anomalous_counts + rows.normal_counts) * is_top)
        results[readout] = {
            "top block anomalous": divide(anomalous_frames, frames),
            "anomalies in top block": divide(anomalous_frames, condition.sum_rows(rows.anomalous_counts)),
        }
    return results


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, selected in group_by_benchmark(measurements.conditions):
        sentences = []
        for name, group in group_by_readout(selected).items():
            distinct = sorted({condition.metrics[name].distinct for condition in group})
            span = f"{distinct[0]:,}" + (f" to {distinct[-1]:,}" if distinct[1:] else "")
            modal = summarize_percent(mean(condition.metrics[name].modal_share for condition in group)).text
            sentences.append(
                f"{name} has {span} distinct score{'s' * (distinct != [1])} for {group[0].unit_count:,} "
                f"{'units' if group[0].question else 'rows'}, and its commonest covers {modal} of them"
            )
        first_readout, group = next(iter(group_by_readout(selected).items()))
        top = summarize_percent(
            mean(condition.get_measurement(measure)[first_readout]["top block anomalous"] for condition in group)
        )
        findings.append(
            f"On {benchmark.name}, {'; '.join(sentences)}. Of the frames in the top tied block of {first_readout}, "
            f"{top.format_inline()} are anomalous."
        )
    tables = build_summary_tables("resolution", "Score resolution", measurements.conditions, _build_rows)
    (counts, series), (shares, _) = (
        pivot_readouts(tables[1].rows, "scale", column) for column in ("distinct", "modal share")
    )
    charts = [
        Chart("resolution", "Distinct scores", counts, "scale", series, "distinct scores, count (log scale)", log=True),
        Chart(
            "resolution-modal",
            "The share of units with the commonest score",
            shares,
            "scale",
            series,
            "share of units, %",
            "bars",
        ),
    ]
    return AnalysisResult(findings, tables, charts)


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    for readout, selected in group_by_readout(conditions).items():
        blocks = [condition.get_measurement(measure)[readout] for condition in selected]
        yield {
            "readout": readout,
            "distinct": summarize_estimate(
                mean(condition.metrics[readout].distinct for condition in selected), "count"
            ),
            "distinct over units": summarize_percent(
                mean(condition.metrics[readout].distinct / condition.unit_count for condition in selected)
            ),
            "modal share": summarize_percent(mean(condition.metrics[readout].modal_share for condition in selected)),
            **{name: summarize_percent(mean(block[name] for block in blocks)) for name in blocks[0]},
            "units": selected[0].unit_count,
        }


ANALYSIS = Analysis(
    "resolution",
    "Score resolution",
    "The modal share is the share of units that hold the commonest score. The top tied block is the frames with the "
    "highest score; the tables give how much of it is anomalous, and how much of all that is anomalous lies in it.",
    summarise,
    measure,
    accepts_imported=True,
)
