"""Evaluations as terminal tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from rich.table import Table

from vadscore.bench.results import (
    EVENT_KEYS,
    NON_FRACTION_KEYS,
    Difference,
    EstimatedMetrics,
    Evaluation,
    Leaderboard,
    PooledMetrics,
    flag_best_detectors,
)
from vadscore.report.leaderboard import (
    HEADLINE_TITLES,
    POOLED_TITLES,
    collect_breakdowns,
    get_optional_titles,
    select_defined_titles,
)
from vadscore.report.terminal import build_key_value_table, build_table

# The layouts of a cell's interval. The more columns a table has, the more lines its cells take.
_INLINE_INTERVAL = " ({}, {})"
_TWO_LINE_INTERVAL = "\n({}, {})"
_THREE_LINE_INTERVAL = "\n({},\n {})"
_COUNT_FORMATS = {
    "regions": ("labelled regions", ","),
    "tracks": ("labelled tracks", ","),
    "incidents": ("labelled incidents", ","),
    "incidents_found": ("  with an alert", ","),
    "false_alarms": ("false alarm count", ","),
    "normal_hours": ("normal hours", ",.2f"),
    "alarm_budget": ("budget per hour", "g"),
    "threshold_at_budget": ("  its threshold", ""),  # Rounding up would lose the incident that has this score.
}


def build_summary_tables(leaderboard: Leaderboard, as_list: bool) -> Iterator[Table]:
    """Yield the card, the metrics, and any breakdowns by class and σ.

    One detector, or a pair, gets every metric. With `as_list`, each detector gets a row of the headline metrics.
    """
    detectors = leaderboard.detectors
    yield _build_card_table(detectors, [f"({detector.name})" for detector in detectors] if as_list else "AB")
    if as_list:
        yield _build_leaderboard_table(leaderboard, select_defined_titles(leaderboard, HEADLINE_TITLES))
        if optional_titles := get_optional_titles(leaderboard):
            yield _build_leaderboard_table(leaderboard, optional_titles)
    else:
        yield _build_metrics_table(leaderboard)
    for dimension, groups in collect_breakdowns(leaderboard).items():
        if len(detectors) == 1:
            rows = [
                [name, f"{result.positives:,}", *(_format_cell(result, key) for key in POOLED_TITLES)]
                for name, (result,) in groups.items()
            ]
            yield build_table([dimension, "anomalous", *POOLED_TITLES.values()], rows)
        else:
            names = [detector.name for detector in detectors] if as_list else None
            yield from _build_breakdown_tables(dimension, groups, names)


def _build_card_table(evaluations: Sequence[Evaluation], tags: Sequence[str]) -> Table:
    """List the lines that all cards share once, and the others per detector, marked with its tag."""
    cards = [evaluation.card for evaluation in evaluations]
    lines = {}
    for key in dict.fromkeys(key for card in sorted(cards, key=len, reverse=True) for key in card):
        if len({card.get(key) for card in cards}) == 1:
            lines[key] = cards[0][key]
        elif key == "scores" and tags != "AB":
            lines[key] = "\n".join(dict.fromkeys(card[key] for card in cards))
        else:
            lines |= {f"{key} {tag}": card[key] for tag, card in zip(tags, cards, strict=True) if key in card}
    if resamples := evaluations[0].resamples:
        draws = resamples.draws
        lines["intervals"] = f"95%, from {draws.resamples:,} resamples of whole videos, seed {draws.seed}"
    return build_key_value_table(lines)


def _build_metrics_table(leaderboard: Leaderboard) -> Table:
    evaluations = leaderboard.detectors
    first = evaluations[0]
    is_pair = len(evaluations) == 2
    table = build_table(["", "A", "B", "A − B"] if is_pair else ["", ""])
    table.show_header = is_pair
    titles = HEADLINE_TITLES | {key: f"  at IoU {key.partition('@')[2]}" for key in EVENT_KEYS}
    titles["tpr_at_far"] = f"TPR at FAR {first.far:g}"
    optional_titles = get_optional_titles(leaderboard)
    columns: list[EstimatedMetrics] = [*evaluations, Difference(*evaluations)] if is_pair else [*evaluations]
    for key, title in (select_defined_titles(leaderboard, titles) | optional_titles).items():
        cells = [_format_cell(metrics, key, _TWO_LINE_INTERVAL if is_pair else _INLINE_INTERVAL) for metrics in columns]
        table.add_row(title, *cells, style="bold" if key in POOLED_TITLES | optional_titles else None)
    formatters: dict[str, Callable[[Evaluation], str]] = {
        "AP, worst tie order": lambda result: f"{result.ap_worst:.4f}",
        "AP, random tie order": lambda result: f"{result.ap_expected:.4f}",
        "AP, best tie order": lambda result: f"{result.ap_best:.4f}",
        "AP by trapezoid": lambda result: f"{result.ap_trapezoid:.4f}" + " (inflated)" * result.trapezoid_inflated,
        "best precision": lambda result: f"{result.max_precision:.4f}",
        "distinct scores": lambda result: f"{result.distinct:,}",
        "modal share of rows": lambda result: f"{result.modal_share:.4f}",
        "videos": lambda result: f"{result.videos:,}",
        **({"frames": lambda result: f"{result.frames:,}"} if first.frames else {}),
        f"anomalous {first.level}s": lambda result: f"{result.positives:,}",
    }
    for title, format_value in formatters.items():
        table.add_row(title, *map(format_value, evaluations))
    for key in dict.fromkeys(key for evaluation in evaluations for key in evaluation.counts):
        values = (evaluation.counts.get(key) for evaluation in evaluations)
        title, spec = _COUNT_FORMATS[key]
        table.add_row(title, *("undefined" if value is None else format(value, spec) for value in values))
    return table


def _build_leaderboard_table(leaderboard: Leaderboard, titles: Mapping[str, str]) -> Table:
    detectors = leaderboard.detectors
    best_flags = {key: flag_best_detectors(detectors, key) for key in titles}
    rows = [
        [detector.name, *(_format_cell(detector, key, _THREE_LINE_INTERVAL, best_flags[key][index]) for key in titles)]
        for index, detector in enumerate(detectors)
    ]
    for comparison in leaderboard.comparisons:
        cells = (_format_cell(comparison.difference, key, _THREE_LINE_INTERVAL) for key in titles)
        rows.append([f"{comparison.first.name}\n  − {comparison.second.name}", *cells])
    table = build_table(["detector", *(title.replace(" ", "\n") for title in titles.values())], rows)
    table.rows[len(detectors) - 1].end_section = True
    table.caption = f"* the best, on {detectors[0].videos:,} videos"
    table.caption_justify = "left"
    return table


def _build_breakdown_tables(
    dimension: str, groups: Mapping[str, Sequence[PooledMetrics]], names: Sequence[str] | None
) -> Iterator[Table]:
    """Yield a table per metric: of the detectors `names` with the best marked, or of A and B with their difference."""
    for key, title in POOLED_TITLES.items():
        rows = []
        for group, results in groups.items():
            flagged_results = zip(results, flag_best_detectors(results, key), strict=True)
            cells = [f"{result[key]:.4f}" + " *" * bool(names and is_best) for result, is_best in flagged_results]
            rows.append([group, *cells] if names else [group, *cells, _format_cell(Difference(*results), key)])
        headers = [f"{title} by {dimension}", *names] if names else [dimension, f"{title} A", f"{title} B", "A − B"]
        yield build_table(headers, rows)


def _format_cell(metrics: EstimatedMetrics, key: str, layout: str = _INLINE_INTERVAL, is_best: bool = False) -> str:
    if (value := metrics[key]) is None:
        return "undefined"
    spec = "+" * isinstance(metrics, Difference) + (".2f" if key in NON_FRACTION_KEYS else ".4f")
    bounds = (metrics.intervals or {}).get(key)
    interval = layout.format(*(format(bound, spec) for bound in bounds)) if bounds else ""
    return f"{value:{spec}}" + " *" * is_best + interval
