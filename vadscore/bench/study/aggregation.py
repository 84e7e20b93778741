"""Grouping conditions, averaging over the groups, and building table rows from them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from vadscore.bench.estimates import EPSILON, METRICS, Estimate, mean, summarize_estimate, summarize_gain
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.conditions import GEN, PROB, Condition, ConditionResult, ConditionResults
from vadscore.bench.tables import Row, Table

Item = TypeVar("Item")
Key = TypeVar("Key")


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def group_by_benchmark(conditions: ConditionResults) -> list[tuple[Benchmark, list[ConditionResult]]]:
    return list(group_by(conditions, lambda condition: condition.benchmark).items())


def group_by_readout(conditions: ConditionResults) -> dict[str, list[ConditionResult]]:
    """Return the conditions that have each readout. Imported scores form a separate readout, outside every mean."""
    names = dict.fromkeys(
        name
        for condition in sorted(conditions, key=lambda condition: not condition.question)
        for name in condition.estimates
    )
    return {name: [condition for condition in conditions if name in condition.estimates] for name in names}


def average_measure(
    conditions: ConditionResults, measure: Callable[[Condition], dict[str, Estimate]]
) -> dict[str, Estimate]:
    """Average each entry of the result of `measure` over the conditions that have the entry."""
    entries = [entry for condition in conditions for entry in condition.get_measurement(measure).items()]
    return {
        name: mean(value for _, value in group) for name, group in group_by(entries, lambda entry: entry[0]).items()
    }


def average_estimates(conditions: ConditionResults) -> dict[str, Estimate]:
    """Average each readout's estimate over `conditions`."""
    return {
        name: mean(condition.estimates[name] for condition in group)
        for name, group in group_by_readout(conditions).items()
    }


def build_readout_rows(estimates: dict[str, Estimate], **leading_columns: Any) -> list[Row]:
    """Return one row per metric: `leading_columns`, a column per readout, and the gap."""
    rows = []
    for metric_index, metric in enumerate(METRICS):
        row: Row = {
            **leading_columns,
            "metric": metric,
            **{name: summarize_estimate(estimate[metric_index]) for name, estimate in estimates.items()},
        }
        if PROB in estimates:
            row["gap"] = summarize_gain(estimates[PROB][metric_index] - estimates[GEN][metric_index])
        rows.append(row)
    return rows


def build_grouped_rows(
    conditions: ConditionResults, build_rows: Callable[[ConditionResults], Iterable[Row]], *attributes: str
) -> list[Row]:
    """Apply `build_rows` to each group of conditions with equal benchmark and `attributes`."""
    groups = group_by(
        conditions, lambda condition: (condition.benchmark.name, *(getattr(condition, name) for name in attributes))
    )
    return [
        dict(zip(("benchmark", *attributes), key, strict=True)) | row
        for key, group in groups.items()
        for row in build_rows(group)
    ]


def pivot_readouts(rows: Sequence[Row], x: str, column: str) -> tuple[list[Row], list[str]]:
    """Pivot `column` from one row per readout to one column per readout. Also return the readouts' names."""
    groups = group_by(rows, lambda row: (row["benchmark"], row[x]))
    pivoted_rows: list[Row] = [
        {"benchmark": benchmark, x: x_value} | {str(row["readout"]): row[column] for row in group}
        for (benchmark, x_value), group in groups.items()
    ]
    return pivoted_rows, list(dict.fromkeys(str(row["readout"]) for row in rows))


def build_summary_tables(
    key: str, title: str, conditions: ConditionResults, build_rows: Callable[[ConditionResults], Iterable[Row]]
) -> list[Table]:
    """Return three tables: the means over all conditions, the means over models by scale, and every condition."""
    overall_rows = build_grouped_rows(conditions, build_rows)
    scale_rows = build_grouped_rows(conditions, build_rows, "scale")
    condition_rows = build_grouped_rows(conditions, build_rows, "model", "scale")
    return [
        Table(key, f"{title}: means over models and scales", overall_rows),
        Table(f"{key}-by-scale", f"{title}: means over models", scale_rows, detail=True),
        Table(f"{key}-by-cell", f"{title}: each model and scale", condition_rows, detail=True),
    ]


def count_wins(differences: Iterable[Estimate]) -> Row:
    """Return the columns `comparisons` and `PROB wins` for `differences` of PROB minus another score."""
    observed = np.concatenate([difference[..., 0].ravel() for difference in differences])
    return {"comparisons": len(observed), "PROB wins": int((observed > EPSILON).sum())}


def format_wins(row: Row) -> str:
    """Format the columns of `count_wins` for a sentence."""
    return f"{row['PROB wins']:,} of {row['comparisons']:,} comparisons"
