"""Imported scores, and paired comparisons of the runs with them."""

from vadscore.bench.estimates import METRICS, format_metric_differences, summarize_estimate, summarize_gain
from vadscore.bench.study.aggregation import group_by, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.results import AnalysisResult, MissingInput
from vadscore.bench.tables import Row, Table


def summarise(measurements: Measurements) -> AnalysisResult:
    readout = measurements.options.readout.upper()
    findings = []
    imported_rows: list[Row] = []
    paired_rows: list[Row] = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        # Conditions are sorted by answer count. Each model's best scale would be a selection on the test set.
        by_model = group_by((result for result in group if result.question), lambda result: result.model)
        coarsest_conditions = [scales[0] for scales in by_model.values()]
        for imported in (condition for condition in group if not condition.question):
            (estimate,) = imported.estimates.values()
            auroc, ap = map(summarize_estimate, estimate)
            imported_rows.append({"benchmark": benchmark.name, "scores": imported.model, "AUROC": auroc, "AP": ap})
            finding = (
                f"On {benchmark.name}, {imported.model} has AUROC {auroc.format_inline()} and AP {ap.format_inline()}."
            )
            for condition in coarsest_conditions:
                difference = condition.estimates[readout] - estimate
                row: Row = {"benchmark": benchmark.name, "model": condition.model, "scale": condition.scale}
                paired_rows.append(
                    row | {"minus": imported.model} | dict(zip(METRICS, map(summarize_gain, difference), strict=True))
                )
                name = f"{readout} of {condition.model} on {condition.scale}"
                finding += f" {name} differs from it by {format_metric_differences(difference)}."
            findings.append(finding)
    if not imported_rows:
        return AnalysisResult(
            missing=[MissingInput("No other detector's scores were given; name them after the runs.")]
        )
    tables = [
        Table("external", "Imported scores", imported_rows),
        Table("external-paired", f"{readout} on each model's coarsest scale, minus imported scores", paired_rows),
    ]
    return AnalysisResult(findings, tables)


ANALYSIS = Analysis(
    "external",
    "External comparison",
    "Other systems' scores are put on the same videos, labels, draws and estimators, and join no mean over models. "
    "They still differ in what they see and in how they were smoothed, so this ranks whole pipelines.",
    summarise,
    accepts_imported=True,
)
