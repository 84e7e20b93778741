"""The gap under reversed questions, which ask whether everything is normal."""

from vadscore.bench.estimates import mean, summarize_gain
from vadscore.bench.study.aggregation import format_wins
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.contrasts import (
    build_contrast_table,
    build_mean_table,
    build_overall_row,
    group_contrasts_by_benchmark,
)
from vadscore.bench.study.controls import POLARITY
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Table


def summarise(measurements: Measurements) -> AnalysisResult:
    contrasts = measurements.contrasts
    findings = []
    overall_rows = []
    for benchmark, group in group_contrasts_by_benchmark(contrasts):
        gap = summarize_gain(mean(contrast.variant.gap[benchmark.primary_index] for contrast in group))
        baseline_gap = summarize_gain(mean(contrast.baseline.gap[benchmark.primary_index] for contrast in group))
        overall_rows.append(build_overall_row(benchmark, group))
        findings.append(
            f"On {benchmark.name}, with the question reversed, PROB beats GEN in {format_wins(overall_rows[-1])}. "
            f"The gap is {gap.format_inline(f'{benchmark.metric} points')}, "
            f"against {baseline_gap.format_inline()} under the original questions."
        )
    title = "Reversed questions: means over models and wordings"
    mean_table = build_mean_table("polarity", title, contrasts, "scale", lambda contrast: contrast.variant.scale)
    tables = [
        Table("polarity-overall", "All reversed questions together", overall_rows),
        mean_table,
        build_contrast_table("polarity-by-cell", "Reversed questions: each model and question", contrasts),
    ]
    series = ("gap", "original gap")
    chart = Chart("polarity", "PROB minus GEN with the question reversed", mean_table.rows, "scale", series)
    return AnalysisResult(findings, tables, [chart], measurements.find_missing_controls("question in both polarities"))


ANALYSIS = Analysis(
    "polarity",
    "Question polarity",
    "A reversed question asks whether all is normal, so its first answer is the most anomalous. A gap that came from a "
    "bias towards one answer would not survive that.",
    summarise,
    control_kind=POLARITY,
)
