"""The gap under other wordings of the same scale."""

from vadscore.bench.estimates import mean, summarize_gain
from vadscore.bench.study.aggregation import format_wins, group_by
from vadscore.bench.study.analysis import Analysis, Contrast, Measurements
from vadscore.bench.study.contrasts import (
    build_contrast_table,
    build_mean_table,
    build_overall_row,
    group_contrasts_by_benchmark,
)
from vadscore.bench.study.controls import WORDING
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Table
from vadscore.messages import format_count


def summarise(measurements: Measurements) -> AnalysisResult:
    contrasts = measurements.contrasts
    findings = []
    overall_rows = []
    for benchmark, group in group_contrasts_by_benchmark(contrasts):
        index = benchmark.primary_index
        wordings = group_by(group, _get_wording_name).values()
        gaps = sorted(mean(contrast.variant.gap[index, 0] for contrast in wording) for wording in wordings)
        gap_range = summarize_gain(gaps[0]).text + (f" to {summarize_gain(gaps[-1]).text}" if gaps[1:] else "")
        baseline_gap = summarize_gain(mean(contrast.baseline.gap[index] for contrast in group))
        overall_rows.append(build_overall_row(benchmark, group) | {"wordings": len(gaps)})
        findings.append(
            f"On {benchmark.name}, under {format_count(len(gaps), 'other wording')}, PROB beats GEN in "
            f"{format_wins(overall_rows[-1])}. The mean {benchmark.metric} gap is {gap_range} points, against "
            f"{baseline_gap.text} under the original wording."
        )
    title = "Other wordings: means over models and scales"
    mean_table = build_mean_table("wording", title, contrasts, "wording", _get_wording_name)
    tables = [
        Table("wording-overall", "All other wordings together", overall_rows),
        mean_table,
        build_contrast_table("wording-by-cell", "Other wordings: each model and question", contrasts),
    ]
    chart = Chart("wording", "PROB minus GEN under other wordings", mean_table.rows, "wording", ("gap", "original gap"))
    return AnalysisResult(findings, tables, [chart], measurements.find_missing_controls("second wording of a scale"))


def _get_wording_name(contrast: Contrast) -> str:
    """Return the name without its scale, so that `yes-no/w2` and `0-9/w2` are one wording."""
    return contrast.variant.question_name.removeprefix(f"{contrast.variant.scale}/")


ANALYSIS = Analysis(
    "wording",
    "Prompt wording",
    "Each further question on a scale is set beside that scale's main question, on the videos that both were asked on.",
    summarise,
    control_kind=WORDING,
)
