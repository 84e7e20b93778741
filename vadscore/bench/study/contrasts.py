"""Tables that compare control questions with their baselines."""

from collections.abc import Callable, Sequence

from vadscore.bench.estimates import mean, summarize_gain
from vadscore.bench.study.aggregation import average_estimates, build_readout_rows, count_wins, group_by
from vadscore.bench.study.analysis import Contrast
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.conditions import GEN, PROB
from vadscore.bench.tables import Row, Table


def group_contrasts_by_benchmark(contrasts: Sequence[Contrast]) -> list[tuple[Benchmark, list[Contrast]]]:
    return list(group_by(contrasts, lambda contrast: contrast.benchmark).items())


def build_contrast_table(key: str, title: str, contrasts: Sequence[Contrast]) -> Table:
    """Return a detail table with the rows of every contrast."""
    return Table(
        key,
        title,
        [row for contrast in contrasts for row in _build_rows([contrast], contrast.build_key_columns())],
        detail=True,
    )


def build_mean_table(
    key: str, title: str, contrasts: Sequence[Contrast], column: str, get_group_name: Callable[[Contrast], str]
) -> Table:
    """Return the means over the contrasts for which `get_group_name` is equal, with that name in `column`."""
    groups = group_by(contrasts, lambda contrast: (contrast.benchmark.name, get_group_name(contrast)))
    rows = [
        row
        for (benchmark, value), group in groups.items()
        for row in _build_rows(group, {"benchmark": benchmark, column: value, "cells": len(group)})
    ]
    return Table(key, title, rows)


def build_overall_row(benchmark: Benchmark, contrasts: Sequence[Contrast]) -> Row:
    """Return PROB's win count in both metrics, and the mean gaps in the primary metric, over all `contrasts`."""
    index = benchmark.primary_index
    return {
        "benchmark": benchmark.name,
        **count_wins(contrast.variant.gap for contrast in contrasts),
        "primary metric": benchmark.metric,
        "gap": summarize_gain(mean(contrast.variant.gap[index] for contrast in contrasts)),
        "original gap": summarize_gain(mean(contrast.baseline.gap[index] for contrast in contrasts)),
    }


def _build_rows(contrasts: Sequence[Contrast], key_columns: Row) -> list[Row]:
    rows = build_readout_rows(average_estimates([contrast.variant for contrast in contrasts]), **key_columns)
    baseline_gap = mean(contrast.baseline.gap for contrast in contrasts)
    changes = {readout: mean(contrast.compute_change(readout) for contrast in contrasts) for readout in (GEN, PROB)}
    for metric_index, row in enumerate(rows):
        row["original gap"] = summarize_gain(baseline_gap[metric_index])
        row |= {f"{readout} change": summarize_gain(change[metric_index]) for readout, change in changes.items()}
    return rows
