"""Measuring one detector's labelled rows: its metrics, its card and its notes."""

from typing import TYPE_CHECKING

import numpy as np

from vadscore import kernels
from vadscore.bench.evaluation_options import EvaluationOptions
from vadscore.bench.formats.label_entries import CLIP
from vadscore.bench.labelled_rows import LabelledRows, has_one_anomalous_video
from vadscore.bench.region_metrics import describe_criteria, match_regions
from vadscore.bench.results import ALERT_KEYS, BY_VIDEO_KEYS, REGION_KEYS, Evaluation, PooledMetrics
from vadscore.bench.score_sources import ScoreSource
from vadscore.bench.video_metrics import PROPOSAL_LEVEL
from vadscore.errors import UsageError
from vadscore.messages import format_count, format_list

if TYPE_CHECKING:
    from vadscore.bench.alert_metrics import AlertMetrics

MIN_RELIABLE_VIDEO_COUNT = 40
"""With fewer anomalous videos, percentile intervals cover clearly less than 95%."""
_MAX_INVERTED_AUROC = 0.4
"""An AUROC at or below this suggests scores of the opposite direction."""


def evaluate_source(
    name: str, source: ScoreSource, rows: LabelledRows, options: EvaluationOptions, resample_count: int, has_boxes: bool
) -> Evaluation:
    """Evaluate `rows` of `source`. If `has_boxes`, some compared detector has boxes, so all get the region keys."""
    by_video = options["level"] == "video"
    is_concatenated = source.labels.is_concatenated
    draws = rows.create_draws(resample_count, options["seed"]) if resample_count and not is_concatenated else None
    units = rows.resample_to_units() if options["smooth"] or any(options["sweep"]) else rows

    def prepare_rows(sigma: float) -> LabelledRows:
        smoothed = rows
        if sigma:
            smoothed = units.replace_score(kernels.smooth(units.scores.score, sigma, offsets=units.scores.offsets))
        return smoothed.reduce_to_videos() if by_video else smoothed

    final_rows = prepare_rows(options["smooth"])
    overall = _measure_pooled(final_rows, draws, options)
    card = _build_card(source, options)
    notes = [*source.notes, *rows.notes, *_list_direction_notes(name, source, options, overall.auroc)]
    regions = match_regions(source.boxes, rows) if source.boxes and not by_video else None
    if regions:
        card["RBDC and TBDC"] = describe_criteria()
    elif source.boxes and not by_video:
        notes.append("RBDC and TBDC need labels that are tracks or pixel masks")
    alerts = _measure_alerts(source, rows, options, draws, card, notes) if options["alerts"] else None
    notes += [*_list_label_notes(source, by_video), *_list_bootstrap_notes(rows, overall)]
    classes = _measure_classes(final_rows, draws, options, notes) if options["per_class"] else {}
    undefined = [key for key in BY_VIDEO_KEYS if is_concatenated or (by_video and key != "far_normal")]
    return Evaluation(
        **vars(overall),
        name=name,
        level=options["level"],
        far=options["far"],
        threshold=options["threshold"],
        reverse=options["reverse"],
        card=card,
        notes=tuple(notes),
        classes=classes,
        sweep={float(sigma): _measure_pooled(prepare_rows(sigma), draws, options) for sigma in options["sweep"]},
        rows=final_rows,
        regions=regions,
        alerts=alerts,
        optional_keys=REGION_KEYS * has_boxes + ALERT_KEYS * options["alerts"],
        undefined=(*undefined, *(() if regions else REGION_KEYS)),
    )


def _build_metrics(
    curve: kernels.Curve, video_count: int, resamples: kernels.Resamples | None, options: EvaluationOptions
) -> PooledMetrics:
    positives = round(curve.hits[-1])
    frames = None if options["level"] == "video" else positives + round(curve.false_alarms[-1])
    metrics = curve.metrics(options["far"])
    return PooledMetrics(**vars(metrics), videos=video_count, frames=frames, positives=positives, resamples=resamples)


def _measure_pooled(rows: LabelledRows, draws: kernels.Draws | None, options: EvaluationOptions) -> PooledMetrics:
    curve = rows.ranking.curve() if draws else rows.compute_curve()
    return _build_metrics(curve, len(rows.labels), rows.ranking.resample(draws) if draws else None, options)


def _measure_classes(
    rows: LabelledRows, draws: kernels.Draws | None, options: EvaluationOptions, notes: list[str]
) -> dict[str, PooledMetrics]:
    classes = {}
    single_video_classes = []
    for class_name, video_mask in rows.build_class_masks().items():
        ranking = rows.ranking.within(video_mask)
        resamples = None
        if draws and has_one_anomalous_video(ranking):
            single_video_classes.append(class_name)
            nans = np.full(draws.resamples, np.nan)
            resamples = kernels.Resamples(nans, nans, draws)
        elif draws:
            resamples = ranking.resample(draws)
        classes[class_name] = _build_metrics(ranking.curve(), int(video_mask.sum()), resamples, options)
    if single_video_classes:
        notes.append(f"A class with one anomalous video has no interval: {format_list(single_video_classes)}")
    if not classes:
        notes.append("There are no metrics by class: no class has both anomalous and normal frames")
    return classes


def _measure_alerts(
    source: ScoreSource,
    rows: LabelledRows,
    options: EvaluationOptions,
    draws: kernels.Draws | None,
    card: dict[str, str],
    notes: list[str],
) -> "AlertMetrics":
    """Alerts use the unsmoothed `rows`: smoothing looks ahead, so it would shorten the delay."""
    from vadscore.bench import alert_metrics  # Numba and SciPy take longer to import than a frame-level evaluation.
    from vadscore.events.grouping import DEFAULT_MERGE_S

    if source.labels.is_concatenated:
        raise UsageError(f"{source.name} is the concatenation of all videos; --alerts needs --lengths to split it")
    merge = DEFAULT_MERGE_S if options["merge"] is None else options["merge"]
    if source.run_rows:
        timing = alert_metrics.compute_run_timing(rows.scores, *source.run_rows, merge)
    else:
        assert options["fps"] is not None
        timing = alert_metrics.compute_fixed_rate_timing(rows.scores, options["fps"], merge)
    sweep = alert_metrics.build_alert_sweep(rows, timing)
    card["alerts"] = (
        f"an event of unsmoothed scores opens at {_describe_threshold(options)}, and outlasts dips of {merge:g} s; "
        f"it finds an incident if it opens within {merge:g} s of it"
    )
    if (hours := sweep.normal_hours.sum()) * options["alarm_budget"] < 1:
        notes.append(
            f"{60 * hours:,.1f} minutes of normal footage cannot show a rate of {options['alarm_budget']:g} an hour, "
            "so the recall within that budget is the recall at no false alarm"
        )
    sign = -1 if options["reverse"] else 1
    return alert_metrics.AlertMetrics(sweep, sign * options["threshold"], options["alarm_budget"], draws, sign)


def _describe_threshold(options: EvaluationOptions) -> str:
    return f"a score of {options['threshold']:g} or {'less' if options['reverse'] else 'more'}"


def _build_card(source: ScoreSource, options: EvaluationOptions) -> dict[str, str]:
    """List everything that determines the metrics, including each convention on which papers differ."""
    card = {
        "scores": source.name,
        **source.card,
        **({"direction": "reversed: lower scores are more anomalous"} if options["reverse"] else {}),
        "smoothing": f"Gaussian, σ {options['smooth']:g} units" if options["smooth"] else "none",
        "label convention": source.labels.describe(),
        "EER": "interpolated along the ROC curve",
    }
    if options["level"] == "video":
        return card | {
            "level": f"videos, by their {'lowest' if options['reverse'] else 'highest'} score",
            "false alarms": f"normal videos with {_describe_threshold(options)}",
        }
    return card | {
        "level": "frames of all videos pooled; scores are not normalised by video",
        "macro AUROC": "mean over the videos that hold both classes, unpadded",
        "false alarms": f"frames of normal videos with {_describe_threshold(options)}",
        "event mAP": f"one class; runs from {PROPOSAL_LEVEL:.0%} of a video's range of scores up, "
        "ranked by their peak; not interpolated",
    }


def _list_direction_notes(name: str, source: ScoreSource, options: EvaluationOptions, auroc: float) -> list[str]:
    if auroc > _MAX_INVERTED_AUROC:
        return []
    note = f"{name} has an AUROC of {auroc:.2f}, far below the 0.5 of chance"
    if options["reverse"]:
        return [f"{note}. Its scores were reversed; if high scores mean anomalous, do not reverse them"]
    if "model" in source.card:  # A run's direction is known.
        return [f"{note}: it scores the normal frames of these labels higher"]
    return [f"{note}. If high scores mean normal, as with PSNR, pass --reverse (--against-reverse for a baseline)"]


def _list_label_notes(source: ScoreSource, by_video: bool) -> list[str]:
    if source.labels.is_concatenated:
        return [
            "Scores and labels each hold all videos end to end, so there are no intervals and no metrics by video, and "
            "smoothing would cross from one video to the next. A .list of the videos and --lengths would split them"
        ]
    if source.labels.convention == CLIP and not by_video:
        return ["The labels are by clip, so every frame of an anomalous clip counts; --level video ranks whole clips"]
    return []


def _list_bootstrap_notes(rows: LabelledRows, overall: PooledMetrics) -> list[str]:
    if not (resamples := overall.resamples):
        return []
    notes = []
    if resamples.left_out:
        notes.append(
            f"{resamples.left_out:,} of {resamples.draws.resamples:,} resamples have one class and are left out"
        )
    if (video_count := sum(bool(label.intervals) for label in rows.labels)) < MIN_RELIABLE_VIDEO_COUNT:
        notes.append(
            f"With only {format_count(video_count, 'anomalous video')}, the intervals are narrower than they should be"
        )
    return notes
