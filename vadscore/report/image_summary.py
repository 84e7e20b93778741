"""Terminal tables of an image evaluation."""

from collections.abc import Iterator

from rich.table import Table

from vadscore.bench.images.results import PAPER_AUROC, PAPER_COLUMNS, ImageEvaluation
from vadscore.report.terminal import build_key_value_table, build_table


def build_tables(result: ImageEvaluation) -> Iterator[Table]:
    """Yield the metadata, the tasks, the means by kind of anomaly and by condition, and the paper's results."""
    yield build_key_value_table(result.metadata)
    rows = [
        [
            task.scenario,
            task.condition,
            str(task.normal_count),
            str(task.anomalous_count),
            _format_interval(task.auroc, *task.interval),
        ]
        for task in result.tasks
    ]
    if len(rows) > 1:
        rows.append(["mean", "", "", "", _format_interval(result.mean_auroc, *result.interval)])
    yield build_table(["scenario", "condition", "normal", "anomalous", "AUROC"], rows, left_aligned_count=2)
    if len(result.kinds) > 1:
        yield build_table(
            ["anomalies", "mean AUROC"], (_format_row(*item) for item in result.kinds.items()), left_aligned_count=1
        )
    if len(result.conditions) > 1:
        parts = [(name, result.select_scenario(name)) for name in result.scenarios]
        rows = [
            _format_row(name, *map(part.conditions.get, result.conditions), part.mean_auroc, part.condition_std)
            for name, part in parts + [("mean", result)] * (len(parts) > 1)
        ]
        yield build_table(["", *result.conditions, "mean", "std"], rows, left_aligned_count=1)
    paper = build_table(
        ["", *PAPER_COLUMNS], (_format_row(name, *row) for name, row in PAPER_AUROC.items()), left_aligned_count=1
    )
    paper.title = "The VID-AD paper, on its own 50 tasks and with a 7B model"
    yield paper


def _format_interval(auroc: float, low: float, high: float) -> str:
    return f"{auroc:.3f} [{low:.3f}, {high:.3f}]"


def _format_row(name: str, *values: float | None) -> list[str]:
    return [name, *("" if value is None else f"{value:.3f}" for value in values)]
