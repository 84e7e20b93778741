"""ROC and precision-recall plots that mark ties, within which a ranking has no order."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from vadscore.kernels import Curve
from vadscore.report.figures import GRAY

MIN_VISIBLE_TIE_SHARE = 0.01
"""A tie is marked if it contains both classes, and at least this share of either."""
TIE_ALPHA = 0.14
_PLOT_RESOLUTION = 2000
"""Points closer than one part in this many are drawn as one."""


def find_visible_ties(curve: Curve) -> NDArray[np.int64]:
    """Return the indices of the ties that are large enough to mark."""
    tpr_steps = np.diff(curve.tpr, prepend=0)
    fpr_steps = np.diff(curve.fpr, prepend=0)
    is_large = np.maximum(tpr_steps, fpr_steps) >= MIN_VISIBLE_TIE_SHARE
    return np.flatnonzero((tpr_steps > 0) & (fpr_steps > 0) & is_large)


def draw_roc(axes: Axes, curve: Curve, color: str) -> None:
    """Draw a tie as the box between its worst and best order. AUROC uses the box's diagonal."""
    x = np.append(0, curve.fpr)
    y = np.append(0, curve.tpr)
    ties = find_visible_ties(curve)
    axes.plot([0, 1], [0, 1], color=GRAY, linewidth=0.6)
    for tie in ties:
        axes.fill_between(x[tie : tie + 2], y[tie], y[tie + 1], color=color, alpha=TIE_ALPHA, linewidth=0)
        _mark_tie(axes, x[tie : tie + 2], y[tie : tie + 2], color)
    _draw_untied_segments(axes, x, y, ties, color, "default")
    configure_unit_axes(axes, "ROC", "False-alarm rate", "Anomalous frames detected")


def draw_precision_recall(axes: Axes, curve: Curve, color: str) -> None:
    """Draw a tie as the band between its worst and best order. AP uses the precision at its end throughout."""
    x = np.append(0, curve.tpr)
    y = np.append(curve.precision[0], curve.precision)
    ties = find_visible_ties(curve)
    hits = np.append(0, curve.hits)
    false_alarms = np.append(0, curve.false_alarms)
    for tie in ties:
        tie_hits = np.linspace(hits[tie], hits[tie + 1], 64).clip(1e-9 * hits[-1])
        worst = tie_hits / (tie_hits + false_alarms[tie + 1])
        best = tie_hits / (tie_hits + false_alarms[tie])
        axes.fill_between(tie_hits / hits[-1], worst, best, color=color, alpha=TIE_ALPHA, linewidth=0)
        _mark_tie(axes, x[tie : tie + 2], y[[tie + 1, tie + 1]], color)
    _draw_untied_segments(axes, x, y, ties, color, "steps-pre")
    axes.axhline(y[-1], color=GRAY, linewidth=0.6)
    configure_unit_axes(axes, "Precision and recall", "Recall", "Precision")


def decimate_points(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the `points`, [2, n], that share a pixel with both neighbours, to keep vector files small."""
    has_moved = np.diff(np.floor(points * _PLOT_RESOLUTION), axis=1).any(axis=0)
    return np.asarray(points[:, np.append(True, has_moved) | np.append(has_moved, True)])


def configure_unit_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xlabel=x_label, ylabel=y_label, title=title)


def _mark_tie(axes: Axes, x: NDArray[np.float64], y: NDArray[np.float64], color: str) -> None:
    """The marker is the only point of the segment that a threshold can attain."""
    axes.plot(x, y, color=color, linestyle="--", linewidth=1.2, marker="o", markersize=3.5, markevery=[1])


def _draw_untied_segments(
    axes: Axes, x: NDArray[np.float64], y: NDArray[np.float64], ties: NDArray[np.int64], color: str, drawstyle: str
) -> None:
    for points in np.split(np.stack([x, y]), ties + 1, axis=1):
        axes.plot(*decimate_points(points), color=color, drawstyle=drawstyle)
