"""A leaderboard with one row per detector, as CSV and as LaTeX."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TextIO

from vadscore.bench.results import Difference, Leaderboard, PooledMetrics, flag_best_detectors
from vadscore.bench.tables import Row, Table
from vadscore.report.latex import to_latex
from vadscore.scores.csv_output import write_csv

POOLED_TITLES = {"auroc": "AUROC", "ap": "AP"}
HEADLINE_TITLES = POOLED_TITLES | {
    "auroc_macro": "macro AUROC",
    "auroc_anomalous": "anomalous AUROC",
    "eer": "EER",
    "far_normal": "false alarms",
    "map": "event mAP",
}
_OPTIONAL_TITLES = {
    "rbdc": "RBDC",
    "tbdc": "TBDC",
    "incident_recall": "incidents found",
    "false_alarms_per_hour": "false alarms/hour",
    "alert_delay_s": "median delay (s)",
    "recall_at_budget": "found at {alarm_budget:g}/hour",
}
_DETAIL_KEYS = (
    *("ap_trapezoid", "max_precision", "ap_worst", "ap_best", "ap_expected", "distinct", "modal_share"),
    *("videos", "frames", "positives"),
)


def get_optional_titles(leaderboard: Leaderboard) -> dict[str, str]:
    """Return the titles of the region and alert metrics that `leaderboard` has, by key."""
    first = leaderboard.detectors[0]
    return {key: _OPTIONAL_TITLES[key].format(**first.counts) for key in first.optional_keys}


def select_defined_titles(leaderboard: Leaderboard, titles: Mapping[str, str]) -> dict[str, str]:
    """Return the `titles` whose metric is defined for any detector."""
    return {key: title for key, title in titles.items() if any(detector[key] is not None for detector in leaderboard)}


def collect_breakdowns(leaderboard: Leaderboard) -> dict[str, dict[str, list[PooledMetrics]]]:
    """Return all detectors' metrics by class and by σ, for the breakdowns that were requested."""
    first = leaderboard.detectors[0]
    shared_classes = [name for name in first.classes if all(name in detector.classes for detector in leaderboard)]
    breakdowns = {
        "class": {name: [detector.classes[name] for detector in leaderboard] for name in shared_classes},
        "σ": {f"{sigma:g}": [detector.sweep[sigma] for detector in leaderboard] for sigma in first.sweep},
    }
    return {dimension: groups for dimension, groups in breakdowns.items() if groups}


def write_leaderboard_csv(file: TextIO, leaderboard: Leaderboard) -> None:
    """Write every metric, unscaled. A row with a name under `minus` is a paired difference."""
    breakdowns = collect_breakdowns(leaderboard)
    groups: list[tuple[Row, Sequence[PooledMetrics]]] = [({}, leaderboard.detectors)]
    for dimension, results_by_name in breakdowns.items():
        groups += [({_get_column_name(dimension): name}, results) for name, results in results_by_name.items()]
    key_columns: Row = dict.fromkeys(("detector", "minus", *map(_get_column_name, breakdowns)))
    rows = [
        key_columns | group | row
        for group, results in groups
        for row in _build_rows(leaderboard, results, {key: key for key in results[0].metric_keys}, with_counts=True)
    ]
    for row in rows:
        row["best"] = " ".join(key for key, value in row.items() if getattr(value, "best", False))
    records = Table("detectors", "", rows).to_records()
    write_csv(file, list(records[0]), (list(record.values()) for record in records))


def format_leaderboard_latex(leaderboard: Leaderboard) -> str:
    """Return the headline metrics with the best in bold, then the paired differences, the classes and the sweep."""
    first = leaderboard.detectors[0]
    titles = select_defined_titles(leaderboard, HEADLINE_TITLES | get_optional_titles(leaderboard))
    exception = ", except where a column gives its unit" if first.alerts else ""
    caption = f"{first.level.capitalize()}-level results on {first.videos:,} videos, in percent{exception}."
    caption += " The best is in bold." * (len(leaderboard.detectors) > 1)
    if first.resamples and first.intervals:
        caption += f" Brackets hold 95% intervals from {first.resamples.draws.resamples:,} resamples of whole videos."
    rows = _build_rows(leaderboard, leaderboard.detectors, titles)
    tables = [
        Table("detectors", caption, [row for row in rows if "minus" not in row]),
        Table("differences", f"Paired differences, in points{exception}.", [row for row in rows if "minus" in row]),
    ]
    for dimension, results_by_name in collect_breakdowns(leaderboard).items():
        rows = [
            {dimension: name} | row
            for name, results in results_by_name.items()
            for row in _build_rows(leaderboard, results, POOLED_TITLES)
            if "minus" not in row
        ]
        tables.append(Table(f"by-{_get_column_name(dimension)}", f"Results by {dimension}, in percent.", rows))
    return "\n".join(to_latex(table) for table in tables if table.rows)


def _get_column_name(dimension: str) -> str:
    return dimension.replace("σ", "sigma")


def _build_rows(
    leaderboard: Leaderboard, results: Sequence[PooledMetrics], titles: Mapping[str, str], with_counts: bool = False
) -> list[Row]:
    """Return a row per detector, then one per comparison. `results` are the detectors' metrics on some videos."""
    results_by_name = {detector.name: result for detector, result in zip(leaderboard, results, strict=True)}
    best_flags = {key: flag_best_detectors(results, key) if len(results) > 1 else [False] for key in titles}
    rows: list[Row] = []
    for index, (name, result) in enumerate(results_by_name.items()):
        row: Row = {"detector": name}
        row |= {title: replace(result.get_statistic(key), best=best_flags[key][index]) for key, title in titles.items()}
        if with_counts:
            row |= {key: getattr(result, key) for key in _DETAIL_KEYS} | getattr(result, "counts", {})
        rows.append(row)
    for comparison in leaderboard.comparisons:
        difference = Difference(results_by_name[comparison.first.name], results_by_name[comparison.second.name])
        row = {"detector": comparison.first.name, "minus": comparison.second.name}
        rows.append(row | {title: difference.get_statistic(key) for key, title in titles.items()})
    return rows
