"""The figure of `eval --plot`: one row of two panels for frames, and one each for alerts and regions if measured."""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from numpy.typing import NDArray

from vadscore.bench.estimates import Estimate, summarize_estimate
from vadscore.bench.results import Evaluation
from vadscore.messages import escape_control_characters
from vadscore.report.curves import (
    TIE_ALPHA,
    configure_unit_axes,
    decimate_points,
    draw_precision_recall,
    draw_roc,
    find_visible_ties,
)
from vadscore.report.figures import COLORS, GRAY, create_figure

_MAX_NAME_LENGTH = 60


def plot_evaluations(evaluations: Sequence[Evaluation]) -> Figure:
    """Draw the curves of all `evaluations`, each in one colour."""
    draw_functions: list[Callable[[Axes, Axes, Evaluation, str], None]] = [_draw_frame_curves]
    draw_functions += [_draw_alert_curves] * any(evaluation.alerts for evaluation in evaluations)
    draw_functions += [_draw_region_curves] * any(evaluation.regions for evaluation in evaluations)
    colored = list(zip(evaluations, cycle(COLORS)))
    with create_figure(9, 0.7 + 4 * len(draw_functions) + 0.2 * len(evaluations)) as figure:
        axes_rows = figure.subplots(len(draw_functions), 2, squeeze=False)
        for draw_curves, (left_axes, right_axes) in zip(draw_functions, axes_rows, strict=True):
            for evaluation, color in colored:
                draw_curves(left_axes, right_axes, evaluation, color)
        handles = [Line2D([], [], color=color, label=_format_label(evaluation)) for evaluation, color in colored]
        figure.legend(handles=handles, loc="outside lower left")
        if any(find_visible_ties(evaluation.ranking.curve()).size for evaluation in evaluations):
            band = _create_band_handle("between a tie's worst and best order")
            line = Line2D([], [], color=GRAY, linestyle="--", label="what AUROC and AP credit a tie with")
            axes_rows[0, 0].legend(handles=[band, line], loc="lower right")
    return figure


def _format_label(evaluation: Evaluation) -> str:
    name = escape_control_characters(evaluation.name)
    name = name if len(name) <= _MAX_NAME_LENGTH else f"…{name[1 - _MAX_NAME_LENGTH :]}"
    criteria = f", RBDC {evaluation.rbdc:.4f}, TBDC {evaluation.tbdc:.4f}" if evaluation.regions else ""
    return f"AUROC {evaluation.auroc:.4f}, AP {evaluation.ap:.4f}{criteria}: {name}"


def _create_band_handle(label: str) -> Patch:
    return Patch(color=GRAY, alpha=2 * TIE_ALPHA, linewidth=0, label=label)


def _draw_frame_curves(roc_axes: Axes, precision_axes: Axes, evaluation: Evaluation, color: str) -> None:
    curve = evaluation.ranking.curve()
    draw_roc(roc_axes, curve, color)
    draw_precision_recall(precision_axes, curve, color)


def _draw_alert_curves(recall_axes: Axes, delay_axes: Axes, evaluation: Evaluation, color: str) -> None:
    if not evaluation.alerts:
        return
    curve = evaluation.alerts.compute_curve()
    for axes, estimates in (recall_axes, curve.recall), (delay_axes, curve.delay_s):
        _draw_estimates(axes, curve.budgets, estimates, color)
        axes.set(xscale="log", xlim=curve.budgets[[0, -1]], xlabel="False alarms allowed per hour")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        if evaluation.resamples:
            axes.legend(handles=[_create_band_handle("95% interval")])
    recall_axes.set(ylim=(-0.01, 1.01), ylabel="Share of incidents found", title="Incidents against false alarms")
    delay_axes.set(ylabel="Median delay (s)", title="Delay to the alert, of the incidents found")


def _draw_estimates(axes: Axes, x: NDArray[np.float64], estimates: Estimate, color: str) -> None:
    statistics = map(summarize_estimate, estimates)
    value, low, high = np.array([(statistic.value, statistic.low, statistic.high) for statistic in statistics], float).T
    axes.plot(x, value, color=color, drawstyle="steps-post")
    axes.fill_between(x, low, high, step="post", color=color, alpha=TIE_ALPHA, linewidth=0)


def _draw_region_curves(region_axes: Axes, track_axes: Axes, evaluation: Evaluation, color: str) -> None:
    if not evaluation.regions:
        return
    curve = evaluation.regions.compute_curve()
    # The rates stay constant after the last box, and only the range up to one false positive per frame is shown.
    curve = np.column_stack([curve, [max(curve[0, -1], 1), *curve[1:, -1]]])
    false_positives, region_rate, track_rate = curve[:, : np.searchsorted(curve[0], 1) + 1]
    panels = (region_axes, region_rate, "RBDC", "Regions"), (track_axes, track_rate, "TBDC", "Tracks")
    for axes, rate, title, noun in panels:
        axes.plot(*decimate_points(np.stack([false_positives, rate])), color=color)
        configure_unit_axes(axes, title, "False positives per frame", f"{noun} detected")
