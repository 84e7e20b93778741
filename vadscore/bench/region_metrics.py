"""A detector's boxes in an evaluation: as frame scores, and matched with labelled regions for RBDC and TBDC."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.alignment import LENGTHS_HINT, ScoreLayout
from vadscore.bench.estimates import Estimate
from vadscore.bench.formats.boxes import Boxes
from vadscore.bench.formats.limits import check_row_count
from vadscore.bench.labelled_rows import LabelledRows
from vadscore.bench.labels import Labels
from vadscore.bench.score_rows import build_uniform_rows, get_frame_counts
from vadscore.errors import InputError
from vadscore.kernels import Draws
from vadscore.messages import format_list
from vadscore.scores.series import Scores

if TYPE_CHECKING:
    from vadscore.kernels.regions import RegionRanking
    from vadscore.scores.answers import Answers
    from vadscore.scores.unusual.run_scores import UnusualRun


def convert_boxes_to_scores(boxes: Boxes, labels: Labels, layout: ScoreLayout) -> Scores:
    """Give each frame the highest score of its boxes. A frame without a box gets 0, or less if a box has that."""
    frame_counts = []
    for name, video_boxes in boxes.videos.items():
        last_frame = int(video_boxes[:, 0].max(initial=0))
        frame_count = layout.get_frame_count(name, labels)
        if frame_count is None and labels.find(name):
            raise InputError(f"false positives per frame need the length of {name}; {LENGTHS_HINT}")
        if frame_count is not None and last_frame >= frame_count:
            raise InputError(f"{name} has a box in frame {last_frame:,}, but its frames are 0 to {frame_count - 1:,}")
        frame_counts.append(frame_count or last_frame + 1)
    check_row_count(sum(frame_counts))
    offsets, start, end = build_uniform_rows(np.array(frame_counts), 1, np.array(frame_counts))
    all_boxes = _concatenate_videos(boxes.videos.values(), offsets[:-1].tolist())
    min_score = all_boxes[:, 6].min(initial=1)
    score = np.full(len(start), 0.0 if min_score > 0 else np.nextafter(min_score, -np.inf))
    np.maximum.at(score, (all_boxes[:, 0] + all_boxes[:, 1]).astype(np.int64), all_boxes[:, 6])
    return Scores(tuple(boxes.videos), offsets, start, end, score)


def collect_run_boxes(run: "UnusualRun", rows: "Answers") -> Boxes:
    """Return the box that each unit's `unusual` event would have, in pixels, for every frame of the unit."""
    video_indices = rows.get_video_indices()
    boxes: dict[str, list[tuple[float, ...]]] = {name: [] for name in rows.videos}
    for row_indices, part in run.parts:
        for unit, row in enumerate(row_indices.tolist()):
            if explanation := part.explain_unit(unit):
                video = run.videos[rows.videos[video_indices[row]]]
                left, top, right, bottom = np.multiply(explanation[2], [video.width, video.height] * 2).tolist()
                corners = left, top, max(right - 1, left), max(bottom - 1, top)
                frames = range(rows.start[row], rows.end[row])
                boxes[video.name] += [(frame, *corners, part.score[unit]) for frame in frames]
    return Boxes({name: np.array(video_boxes, np.float64).reshape(-1, 6) for name, video_boxes in boxes.items()})


def require_all_videos(boxes: Boxes, labels: Labels) -> None:
    """Raise if a labelled video is absent from `boxes`: excluding it would hide that its regions were missed."""
    matched_names = {label.name for name in boxes.videos if (label := labels.find(name))}
    if matched_names and (missing := [name for name in labels.videos if name not in matched_names]):
        raise InputError(
            f"no boxes are listed for {format_list(missing)}. If the detector found none, add an empty file, or a row "
            "with only the video's name. If it was not run on those videos, pass --subset"
        )


def match_regions(boxes: Boxes, rows: LabelledRows) -> "RegionRanking | None":
    """Match `boxes` with the regions of `rows.labels`. Return None if an anomalous video has no labelled regions."""
    if any(label.intervals and not label.read_regions for label in rows.labels):
        return None
    from vadscore.kernels.regions import rank_regions  # Numba takes longer to import than a frame-level evaluation.

    frame_counts = get_frame_counts(rows.scores)
    regions = [label.read_regions() if label.read_regions else np.empty((0, 6)) for label in rows.labels]
    clipped_regions = (video[video[:, 0] < count] for video, count in zip(regions, frame_counts, strict=True))
    return rank_regions(
        _concatenate_videos(clipped_regions, rows.video_group_ids.tolist()),
        _concatenate_videos((boxes.videos[name] for name in rows.scores.videos), rows.video_group_ids.tolist()),
        frame_counts[np.argsort(rows.video_group_ids)],
    )


def estimate_criteria(ranking: "RegionRanking", draws: Draws | None) -> Estimate:
    """Return RBDC and TBDC: [2, 1 + resamples]. If one video has all regions, resamples cannot show their variance."""
    resampled = np.full((2, draws.resamples if draws else 0), np.nan)
    if draws and np.count_nonzero(ranking.totals[1]) > 1:
        resampled = ranking.resample(draws)
    return np.column_stack([ranking.compute_criteria(), resampled])


def describe_criteria() -> str:
    from vadscore.kernels.regions import MIN_IOU, MIN_TRACK_SHARE

    return (
        f"unsmoothed boxes, IoU {MIN_IOU:g} with both corners included, {MIN_TRACK_SHARE:.0%} of a track, "
        "up to 1 false positive a frame; straight across ties"
    )


def _concatenate_videos(arrays: Iterable[NDArray[np.float64]], keys: Iterable[int]) -> NDArray[np.float64]:
    """Concatenate arrays of [boxes, 6], each with its key as a new first column."""
    return np.concatenate([np.insert(array, 0, key, axis=1) for array, key in zip(arrays, keys, strict=True)])
