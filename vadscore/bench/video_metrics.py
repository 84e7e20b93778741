"""The metrics that are computed per video or per event.

Each function returns estimates: the observed value, then one per resample of `draws`. NaN where undefined.
"""

import numpy as np
from numpy.typing import NDArray

from vadscore import kernels
from vadscore.bench.estimates import Estimate, divide
from vadscore.bench.labelled_rows import LabelledRows

IOU_TENTHS = (1, 2, 3, 4, 5)
PROPOSAL_LEVEL = 0.4
"""A proposal is a run of frames whose min-max normalised score within their video is at least this."""


def estimate_macro_auroc(rows: LabelledRows, draws: kernels.Draws | None) -> Estimate:
    """Return the mean of the per-video AUROC, over the videos that have both classes."""
    aurocs = rows.ranking.auroc_by_group()
    return estimate_ratio(np.nan_to_num(aurocs), np.isfinite(aurocs), draws)


def estimate_anomalous_auroc(rows: LabelledRows, draws: kernels.Draws | None) -> Estimate:
    """Return the AUROC of the anomalous videos' frames, pooled."""
    video_mask = ~rows.normal_video_mask
    if not rows.normal_counts[video_mask[rows.group_ids]].any():
        return create_nan_estimate(draws)
    ranking = rows.ranking.within(video_mask)
    resampled = ranking.resample(draws).auroc if draws and video_mask.sum() > 1 else create_nan_estimate(draws)[1:]
    return np.append(ranking.metrics().auroc, resampled)


def estimate_false_alarm_rate(rows: LabelledRows, draws: kernels.Draws | None, threshold: float) -> Estimate:
    """Return the share of the normal videos' frames whose score is at least `threshold`."""
    alarm_counts = np.bincount(rows.group_ids, rows.normal_counts * (rows.scores.score >= threshold))
    frame_counts = np.bincount(rows.group_ids, rows.normal_counts)
    return estimate_ratio(alarm_counts * rows.normal_video_mask, frame_counts * rows.normal_video_mask, draws)


def estimate_event_ap(rows: LabelledRows, draws: kernels.Draws | None) -> Estimate:
    """Return the AP of proposed events at each temporal IoU: [IOU_TENTHS, 1 + resamples].

    Proposals are ranked by their peak, and each is matched with the unmatched event that it overlaps most. The AP of
    that ranking, times the share of events that are matched, is the AP over all events.
    """
    video_indices, start, end, peak = _find_proposals(rows)
    video_count = len(rows.labels)
    group_ids = rows.video_group_ids[video_indices]
    event_counts = np.bincount(rows.video_group_ids[rows.events[:, 0]], minlength=video_count)
    order = np.argsort(-peak, kind="stable")
    estimates = []
    for is_hit in _match_proposals(start, end, peak, rows.events):
        precision = np.ones_like(create_nan_estimate(draws))
        if is_hit.any() and not is_hit.all():
            hits = is_hit[order].astype(np.float64)
            ranking = kernels.Ranking(peak[order], hits, 1 - hits, group_ids[order].astype(np.int32), video_count)
            # A resample with one class has either no false proposal, or no hit and therefore a recall of 0.
            resampled = ranking.resample(draws).ap if draws else np.empty(0)
            precision = np.nan_to_num(np.append(ranking.metrics().ap, resampled), nan=1)
        estimates.append(precision * estimate_ratio(np.bincount(group_ids, is_hit, video_count), event_counts, draws))
    return np.array(estimates)


def estimate_ratio(
    numerator: NDArray[np.number], denominator: NDArray[np.number | np.bool_], draws: kernels.Draws | None
) -> Estimate:
    """Return the ratio of two sums over videos. It is not resampled if only one video contributes: it never varies."""
    values = np.array([numerator, denominator], np.float64)
    can_vary = np.count_nonzero(denominator) > 1
    resampled = divide(*draws.totals(values)) if draws and can_vary else create_nan_estimate(draws)[1:]
    return np.append(divide(*values.sum(axis=1)), resampled)


def create_nan_estimate(draws: kernels.Draws | None) -> Estimate:
    return np.full(1 + (draws.resamples if draws else 0), np.nan)


def _find_proposals(
    rows: LabelledRows,
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Return each proposal's video index, its start and end in the concatenation of all videos, and its peak score."""
    scores = rows.scores
    video_starts = scores.offsets[:-1]
    minima = np.minimum.reduceat(scores.score, video_starts)
    maxima = np.maximum.reduceat(scores.score, video_starts)
    thresholds = np.minimum(minima + PROPOSAL_LEVEL * (maxima - minima), maxima)
    is_above = scores.score >= np.repeat(thresholds, np.diff(scores.offsets))
    continues = np.zeros(len(is_above) + 1, bool)  # whether a row continues the previous row's proposal
    continues[1:-1] = is_above[1:] & is_above[:-1]
    continues[video_starts] = False
    first_rows = np.flatnonzero(is_above & ~continues[:-1])
    last_rows = np.flatnonzero(is_above & ~continues[1:])
    video_indices = np.searchsorted(video_starts, first_rows, "right") - 1
    origins = rows.video_origins[video_indices]
    peak = np.maximum.reduceat(np.where(is_above, scores.score, -np.inf), first_rows)
    return video_indices, origins + scores.start[first_rows], origins + scores.end[last_rows], peak


def _match_proposals(
    start: NDArray[np.int64], end: NDArray[np.int64], peak: NDArray[np.float64], events: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return which proposals match an event at each IoU: [IOU_TENTHS, proposals]. Equal peaks go in time order."""
    _, event_start, event_end = events.T
    first_proposals = np.searchsorted(end, event_start, "right")
    pair_counts = np.searchsorted(start, event_end) - first_proposals
    # One element per overlapping pair of an event and a proposal.
    event_ids = np.repeat(np.arange(len(events)), pair_counts)
    pair_offsets = np.cumsum(pair_counts) - pair_counts
    proposal_ids = np.arange(pair_counts.sum()) + np.repeat(first_proposals - pair_offsets, pair_counts)
    starts = np.array([start[proposal_ids], event_start[event_ids]])
    ends = np.array([end[proposal_ids], event_end[event_ids]])
    intersection = ends.min(axis=0) - starts.max(axis=0)
    union = ends.max(axis=0) - starts.min(axis=0)
    order = np.lexsort((event_ids, -intersection / union, proposal_ids, -peak[proposal_ids]))
    hits = np.zeros((len(IOU_TENTHS), len(start)), bool)
    for is_hit, tenths in zip(hits, IOU_TENTHS, strict=True):
        pairs = order[(10 * intersection >= tenths * union)[order]]
        matched_events = set()
        for proposal_id, event_id in zip(proposal_ids[pairs].tolist(), event_ids[pairs].tolist(), strict=True):
            if not is_hit[proposal_id] and event_id not in matched_events:
                is_hit[proposal_id] = True
                matched_events.add(event_id)
    return hits
