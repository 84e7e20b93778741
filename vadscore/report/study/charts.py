"""Drawing a study's charts, with one panel per benchmark and metric."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from vadscore.bench.estimates import NUMBER_FORMATS, Statistic
from vadscore.bench.study.aggregation import group_by
from vadscore.bench.study.conditions import GEN, PROB
from vadscore.bench.study.results import Chart
from vadscore.bench.tables import CellValue, Row
from vadscore.report.figures import COLORS, GRAY, create_figure
from vadscore.report.latex import format_cell

WIDTH_INCHES = 8.0
_READOUT_COLORS = {PROB: COLORS[0], GEN: COLORS[1]}
_ERROR_BAR_COLOR = "#333333"
_MARKERS = "osD^vP"
_MAX_LEGEND_COLUMNS = 5
_X_TITLES = {
    "answers": "sampled answers per unit",
    "cell": "model and scale",
    "decile of PROB": "decile of PROB, from lowest to highest",
    "scale": "answer scale",
    "sigma": "σ, in units of 16 frames",
}
_SERIES_LABELS = {
    "gap": "gap: PROB minus GEN",
    "original gap": "gap under the original question",
    "sampled": "mean of sampled answers",
    "mass": "admissible mass",
}
_REFERENCE_LINES = {"gain": (0, "-", "no difference"), "ratio": (1, "--", "no enrichment")}
"""By number format: the line's y value, its style and its legend entry."""

LegendEntries = dict[str, Artist]


def draw_chart(chart: Chart) -> Figure:
    """Draw `chart` with axis titles and a legend of every series, interval and reference line."""
    rows = [row for row in chart.rows if any(name in row for name in chart.series)]
    panels = group_by(rows, lambda row: ", ".join(str(row[key]) for key in ("benchmark", "metric") if key in row))
    column_count = min(len(panels), 2)
    row_count = math.ceil(len(panels) / column_count)
    tick_labels = [_format_tick_labels(chart, panel_rows) for panel_rows in panels.values()]
    rotate_labels = any(_is_crowded(labels, WIDTH_INCHES / column_count) for labels in tick_labels)
    max_label_length = max(len(label) for labels in tick_labels for label in labels)
    series_entries: LegendEntries = {}
    annotation_entries: LegendEntries = {}
    with create_figure(WIDTH_INCHES, 0.6 + row_count * (2.5 + 0.035 * max_label_length * rotate_labels)) as figure:
        for number, (title, panel_rows) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(row_count, column_count, number)
            # [series, rows, 3]: the value, and the bounds of its interval
            points = np.array([[_get_point(row.get(name)) for row in panel_rows] for name in chart.series])
            series_entries |= _draw_series(axes, chart, points)
            annotation_entries |= _build_interval_entry(chart, points)
            annotation_entries |= _format_axes(axes, chart, panel_rows, points, rotate_labels)
            axes.set_title(textwrap.fill(title, 80 // column_count))
        _add_legend(figure, series_entries | annotation_entries)
        # Running the layout once here avoids an extra draw for each file format.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
    return figure


def _draw_series(axes: Axes, chart: Chart, points: np.ndarray) -> LegendEntries:
    positions = np.arange(points.shape[1])
    other_series = [name for name in chart.series if name not in _READOUT_COLORS]
    is_present = np.isfinite(points[..., 0])  # [series, rows]
    step = 0.8 / max(is_present.sum(axis=0).max(), 1) * (1 if chart.kind == "bars" else 0.5)
    offsets = (is_present.cumsum(axis=0) - 0.5 - is_present.sum(axis=0) / 2) * step
    entries: dict[str, Any] = {}
    for index, name in enumerate(chart.series):
        if not is_present[index].any():
            continue
        value, low, high = points[index].T
        color = _READOUT_COLORS.get(name) or COLORS[2 + other_series.index(name) % (len(COLORS) - 2)]
        label = _SERIES_LABELS.get(name, name)
        marker = _MARKERS[index % len(_MARKERS)]
        x = positions + offsets[index]
        if chart.kind == "lines":
            style: dict[str, Any] = {"linestyle": "--"} if np.ptp(value) == 0 else {"marker": marker, "markersize": 3.5}
            (entries[label],) = axes.plot(positions, value, color=color, **style)
            axes.fill_between(positions, low, high, color=color, alpha=0.14, linewidth=0)
        elif chart.kind == "bars":
            entries[label] = axes.bar(x, value, step * 0.92, color=color)
            # A bar that is too short to see gets its value as text.
            for row in np.flatnonzero(np.abs(value) <= 0.01 * np.nanmax(np.abs(points))):
                axes.text(x[row], 0, f"{round(value[row], 1) + 0:g}", color=color, ha="center", va="bottom", size=8)
            axes.vlines(x, low, high, color=_ERROR_BAR_COLOR, linewidth=0.9)
        else:
            (entries[label],) = axes.plot(x, value, marker, markersize=4.5, color=color)
            axes.vlines(x, low, high, color=color, linewidth=1.2)
    return entries


def _build_interval_entry(chart: Chart, points: np.ndarray) -> LegendEntries:
    """Return the legend entry of the bands or error bars, if any is visible."""
    if not (points[..., 2] > points[..., 1]).any():
        return {}
    if chart.kind == "lines":
        return {f"band: {chart.interval_label}": Patch(color=GRAY, alpha=0.3, linewidth=0)}
    handle = Line2D([], [], color=_ERROR_BAR_COLOR, linestyle="", marker="|", markersize=11)
    return {f"vertical line: {chart.interval_label}": handle}


def _format_axes(
    axes: Axes, chart: Chart, rows: Sequence[Row], points: np.ndarray, rotate_labels: bool
) -> LegendEntries:
    """Set the scales, ticks and titles, and draw the reference lines, whose legend entries are returned."""
    forms = {getattr(row.get(name), "form", "") for row in rows for name in chart.series}
    entries: LegendEntries = {
        label: axes.axhline(y, color=GRAY, linewidth=0.9, linestyle=style)
        for form, (y, style, label) in _REFERENCE_LINES.items()
        if form in forms
    }
    if not np.nan_to_num(points).any():
        axes.set_ylim(-1 if "gain" in forms else 0, 1)
    if chart.log:
        axes.set_yscale("log")
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.set_ylim(bottom=0.8)
    rotation: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if rotate_labels else {}
    axes.set_xticks(range(len(rows)), _format_tick_labels(chart, rows), **rotation)
    axes.set_xlim(-0.6, len(rows) - 0.4)
    axes.grid(visible=False, axis="x")
    axes.set_xlabel(_X_TITLES.get(chart.x, chart.x))
    axes.set_ylabel(chart.y_title or f"{rows[0]['metric']}{' difference' * ('gain' in forms)}, points")
    return entries


def _add_legend(figure: Figure, entries: LegendEntries) -> None:
    """Add a legend above the panels, with as many columns as fit into the figure's width."""
    for column_count in range(min(len(entries), _MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=column_count)
        if column_count == 1 or legend.get_window_extent().width < 0.96 * figure.bbox.width:
            return
        legend.remove()


def _get_point(cell: CellValue) -> list[float]:
    if not isinstance(cell, Statistic):
        return [np.nan] * 3
    factor = NUMBER_FORMATS[cell.form][0]
    return [np.nan if value is None else value * factor for value in (cell.value, cell.low, cell.high)]


def _format_tick_labels(chart: Chart, rows: Sequence[Row]) -> list[str]:
    texts = (format_cell(row[chart.x])[0] for row in rows)
    return [text if len(text) <= 28 else f"{text[:16]}…{text[-11:]}" for text in texts]


def _is_crowded(labels: Sequence[str], width_inches: float) -> bool:
    return len(labels) * max(map(len, labels)) > 12 * width_inches
