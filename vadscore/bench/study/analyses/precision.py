"""The ties that half-precision logits introduce into PROB."""

from vadscore.bench.estimates import Statistic, format_metric_differences, summarize_estimate, summarize_percent
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import PROB, ConditionResult
from vadscore.bench.study.contrasts import build_contrast_table
from vadscore.bench.study.controls import LOGITS
from vadscore.bench.study.results import AnalysisResult
from vadscore.bench.tables import Row, Table


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    rows: list[Row] = []
    for contrast in measurements.contrasts:
        rounded = contrast.variant
        exact = contrast.baseline
        findings.append(
            f"On {contrast.benchmark.name}, rounding the logits of {exact.model} on {exact.question_name} "
            f"to bfloat16 takes "
            f"PROB from {exact.metrics[PROB].distinct:,} distinct scores to {rounded.metrics[PROB].distinct:,}, and "
            f"AP's tie range from {_compute_tie_width(exact).text} to {_compute_tie_width(rounded).text} points. "
            f"It changes PROB by "
            f"{format_metric_differences(contrast.compute_change(PROB))}."
        )
        rows += [_build_row(exact, "float32"), _build_row(rounded, "bfloat16")]
    tables = [
        Table("precision", "PROB from float32 and from bfloat16 logits", rows),
        build_contrast_table("precision-by-cell", "Both readouts from bfloat16 logits", measurements.contrasts),
    ]
    return AnalysisResult(
        findings, tables, missing=measurements.find_missing_controls("question with logits in both formats")
    )


def _compute_tie_width(condition: ConditionResult) -> Statistic:
    return summarize_estimate(condition.metrics[PROB].ap_best - condition.metrics[PROB].ap_worst)


def _build_row(condition: ConditionResult, logits: str) -> Row:
    return {
        "benchmark": condition.benchmark.name,
        "model": condition.model,
        "question": condition.question_name,
        "logits": logits,
        "units": condition.unit_count,
        "distinct": condition.metrics[PROB].distinct,
        "modal share": summarize_percent(condition.metrics[PROB].modal_share),
        "tie interval": _compute_tie_width(condition),
        "AUROC": summarize_estimate(condition.estimates[PROB][0]),
        "AP": summarize_estimate(condition.estimates[PROB][1]),
    }


ANALYSIS = Analysis(
    "precision",
    "Numerical resolution",
    "The same question in the same pass, with the logits rounded to bfloat16 before the softmax, as stock "
    "half-precision inference leaves them.",
    summarise,
    control_kind=LOGITS,
)
