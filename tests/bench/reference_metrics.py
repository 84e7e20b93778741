"""The metrics by their definitions, frame by frame. A video is a pair of its mask and its scores."""

from fractions import Fraction
from itertools import groupby

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.kernels.strategies import compute_reference_points


def find_runs(flags):
    """Return each run of set `flags` as a set of frame indices."""
    return [set(frames) for is_set, frames in groupby(range(len(flags)), flags.tolist().__getitem__) if is_set]


def find_proposals(y, score):
    """Return each proposal's peak and its IoU with each of the video's events, the highest peak first."""
    threshold = min(score.min() + 0.4 * (score.max() - score.min()), score.max())
    events = find_runs(y)
    proposals = [
        (score[list(frames)].max(), [Fraction(len(frames & event), len(frames | event)) for event in events])
        for frames in find_runs(score >= threshold)
    ]
    return sorted(proposals, key=lambda proposal: -proposal[0])


def compute_event_ap(proposals_by_video, events, iou):
    outcomes = []
    for proposals in proposals_by_video:
        matched = set()
        for peak, overlaps in proposals:
            candidates = [event for event, overlap in enumerate(overlaps) if event not in matched and overlap >= iou]
            matched |= {max(candidates, key=overlaps.__getitem__)} if candidates else set()
            outcomes.append((peak, bool(candidates)))
    total = hits = proposal_count = 0
    for _, tie in groupby(sorted(outcomes, reverse=True), lambda outcome: outcome[0]):
        tie = [hit for _, hit in tie]
        hits = hits + sum(tie)
        proposal_count = proposal_count + len(tie)
        total += sum(tie) * hits / proposal_count
    return total / events if events else np.nan


def compute_pooled(videos, metric):
    y, score = (np.concatenate([[], *(video[index] for video in videos)]) for index in (0, 1))
    return metric(y, score) if 0 < y.sum() < len(y) else np.nan


def mean(values):
    return np.mean(values) if len(values) else np.nan


def compute_reference_metrics(videos, threshold=0.5, keys=None):
    proposals_by_video = [find_proposals(*video) for video in videos]
    events = sum(len(find_runs(y)) for y, _ in videos)
    by_iou = {
        f"map@0.{tenths}": compute_event_ap(proposals_by_video, events, Fraction(tenths, 10)) for tenths in range(1, 6)
    }
    metric_functions = {
        "auroc": lambda: compute_pooled(videos, roc_auc_score),
        "ap": lambda: compute_pooled(videos, average_precision_score),
        "eer": lambda: compute_pooled(videos, lambda *frames: compute_reference_points(*frames)[0]),
        "tpr_at_far": lambda: compute_pooled(videos, lambda *frames: compute_reference_points(*frames)[1]),
        "auroc_macro": lambda: mean([roc_auc_score(y, score) for y, score in videos if 0 < y.sum() < len(y)]),
        "auroc_anomalous": lambda: compute_pooled([video for video in videos if video[0].any()], roc_auc_score),
        "far_normal": lambda: mean(np.concatenate([[], *(score >= threshold for y, score in videos if not y.any())])),
    }
    return (
        by_iou
        | {"map": mean(list(by_iou.values()))}
        | {key: metric_functions[key]() for key in keys or metric_functions}
    )


def reduce_to_videos(videos):
    return [(y.max(keepdims=True), score.max(keepdims=True)) for y, score in videos]
