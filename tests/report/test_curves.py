import numpy as np
from pytest import approx

from vadscore import evaluate, kernels
from vadscore.bench.formats.boxes import Boxes
from vadscore.report.curves import draw_precision_recall, draw_roc, find_visible_ties
from vadscore.report.evaluation_plot import plot_evaluations
from vadscore.report.figures import create_figure, render_figure


def draw_curve(draw_function, ranking):
    with create_figure() as figure:
        draw_function(axes := figure.subplots(), ranking.curve(), "black")
    return axes


def test_draw_curves_tied_scores_enclose_credited_areas():
    ranking = kernels.rank_counts([30, 20], [10, 140], [1, 0])
    for draw_function, area in (draw_roc, ranking.metrics().auroc), (draw_precision_recall, ranking.metrics().ap):
        axes = draw_curve(draw_function, ranking)
        dashed_lines = [line for line in axes.lines if line.get_linestyle() == "--"]
        assert len(dashed_lines) == len(axes.collections) == 2
        assert sum(np.trapezoid(line.get_ydata(), line.get_xdata()) for line in dashed_lines) == approx(area)


def test_draw_roc_untied_scores_gives_one_decimated_line():
    rng = np.random.default_rng(0)
    y = rng.random(200_000) < 0.2
    ranking = kernels.rank(y, y + rng.normal(size=len(y)))
    fpr, tpr = draw_curve(draw_roc, ranking).lines[-1].get_data()
    assert not find_visible_ties(ranking.curve()).size and len(fpr) < 10_000
    assert np.trapezoid(tpr, fpr) == approx(ranking.metrics().auroc, abs=1e-4)


def test_plot_evaluations_alerts_and_regions_adds_labelled_panels_with_metric_values():
    masks = np.zeros((2, 40, 20, 20), bool)
    masks[:, 20:30, 5:10, 5:10] = True
    boxes = {"a": [[22, 5, 5, 9, 9, 0.9], [2, 0, 0, 3, 3, 0.7]], "b": [[25, 5, 5, 9, 9, 0.6]]}
    boxes = Boxes({name: np.array(rows) for name, rows in boxes.items()})
    result = evaluate(boxes, dict(zip("ab", masks, strict=True)), alerts=True, fps=1, bootstrap=20)
    all_axes = plot_evaluations([result]).axes
    assert len(all_axes) == 6 and all(axes.get_xlabel() and axes.get_ylabel() for axes in all_axes)
    recall_axes, delay_axes, region_axes, track_axes = all_axes[2:]
    assert recall_axes.lines[0].get_ydata()[[0, -1]].tolist() == [0.5, 1]
    assert delay_axes.lines[0].get_ydata()[[0, -1]].tolist() == [3, 4.5]
    assert recall_axes.get_legend().get_texts()[0].get_text() == "95% interval"
    for axes, area in (region_axes, result.rbdc), (track_axes, result.tbdc):
        assert np.trapezoid(axes.lines[0].get_ydata(), axes.lines[0].get_xdata()) == approx(area)


def test_render_figure_dollar_signs_stay_text_and_output_is_reproducible():
    def render_title():
        with create_figure() as figure:
            figure.subplots().set_title(r"$\unknown{$")
        return render_figure(figure, "svg")

    assert render_title() == render_title()
