"""The region-based and track-based detection criteria, RBDC and TBDC (Ramachandra and Jones, WACV 2020).

A box detects every labelled region of its frame that it overlaps, and is a false positive if it overlaps none. Neither
depends on the threshold, so boxes are matched once. Each region, track and false positive then has a single score
at which it starts to count, and one pass over those scores gives both areas.
"""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import UsageError
from vadscore.kernels.ranking import argsort_descending, find_tie_ends
from vadscore.kernels.resampling import Draws
from vadscore.kernels.validation import MAX_ROWS

MIN_IOU = 0.1
"""The intersection over union at which a box detects a region."""
MIN_TRACK_SHARE = 0.1
"""The share of a track's regions that must be detected."""
MAX_BOX_PAIRS = 2_000_000_000
_FALSE_POSITIVE, _REGION, _TRACK = range(3)


@dataclass(frozen=True, eq=False)
class RegionRanking:
    """False positives, detected regions and detected tracks by descending score. Created by `rank_regions`."""

    row_types: NDArray[np.int64]  # [rows] _FALSE_POSITIVE, _REGION or _TRACK
    video_ids: NDArray[np.int64]  # [rows]
    tie_ends: NDArray[np.int64]  # [ties]
    totals: NDArray[np.float64]  # [3, videos] frames, regions and tracks

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of labelled regions and tracks."""
        return {"regions": round(self.totals[_REGION].sum()), "tracks": round(self.totals[_TRACK].sum())}

    def compute_criteria(self) -> NDArray[np.float64]:
        """Return RBDC and TBDC: the areas under the detection rates from 0 to 1 false positive per frame."""
        return self._integrate_curves(np.ones((self.totals.shape[1], 1)))[:, 0]

    def resample(self, draws: Draws, *, threads: int | None = None) -> NDArray[np.float64]:
        """Return RBDC and TBDC in each resample of videos: [2, resamples]. NaN where a resample has no region."""
        draws.require_groups(self.totals.shape[1])
        return draws.map_blocks(self._integrate_curves, threads)

    def compute_curve(self) -> NDArray[np.float64]:
        """Return false positives per frame, the region rate and the track rate at each threshold: [3, 1 + ties]."""
        counts = np.cumsum(self.row_types == np.arange(3)[:, None], axis=1)[:, self.tie_ends - 1]
        return np.pad(counts, ((0, 0), (1, 0))) / self.totals.sum(axis=1, keepdims=True)

    def _integrate_curves(self, draw_counts: NDArray[np.float64]) -> NDArray[np.float64]:
        totals = np.einsum("tv,vr->tr", self.totals, draw_counts[: self.totals.shape[1]])
        areas = _integrate_rates(self.row_types, self.video_ids, self.tie_ends, draw_counts, totals[0].copy())
        return np.asarray(areas / np.where(totals[1:] > 0, totals[1:], np.nan))


def rank_regions(
    regions: ArrayLike,
    boxes: ArrayLike,
    frame_counts: ArrayLike,
    *,
    min_iou: float = MIN_IOU,
    min_track_share: float = MIN_TRACK_SHARE,
) -> RegionRanking:
    """Match a detector's boxes with the labelled regions, for RBDC and TBDC.

    Coordinates are pixels, and both corners lie inside the box. Videos and frames are indexed from 0.

    Args:
        regions: [regions, 7]: video, frame, x_min, y_min, x_max, y_max, and a track ID that is unique in its video.
        boxes: [boxes, 7]: video, frame, x_min, y_min, x_max, y_max, score.
        frame_counts: [videos]: the number of frames of each video.
        min_iou: The intersection over union at which a box detects a region.
        min_track_share: The share of a track's regions that must be detected.

    Returns:
        The ranking from which the criteria, their resamples and their curves are computed.

    Raises:
        UsageError: An argument has the wrong shape or an invalid value, or `regions` is empty.

    >>> regions = [[0, 0, 10, 10, 19, 19, 0], [0, 1, 10, 10, 19, 19, 0]]
    >>> boxes = [[0, 0, 12, 12, 21, 21, 0.5], [0, 1, 50, 50, 59, 59, 0.9]]
    >>> rank_regions(regions, boxes, [4]).compute_criteria().tolist()
    [0.375, 0.75]
    """
    for name, value in ("min_iou", min_iou), ("min_track_share", min_track_share):
        if not 0 < value <= 1:
            raise UsageError(f"{name} must be above 0 and at most 1, got {value}")
    frame_counts = np.asarray(frame_counts, np.int64)
    if frame_counts.ndim != 1 or not frame_counts.size or frame_counts.min() < 1:
        raise UsageError(f"frame_counts must be one positive integer per video, got {frame_counts}")
    if frame_counts.sum(dtype=np.float64) > MAX_ROWS:
        raise UsageError(f"frame_counts sums to {sum(frame_counts.tolist()):,}; the limit is {MAX_ROWS:,}")
    regions, region_frames = _validate_boxes("regions", regions, frame_counts)
    boxes, box_frames = _validate_boxes("boxes", boxes, frame_counts)
    if not len(regions):
        raise UsageError("regions is empty; RBDC and TBDC need at least one labelled region")

    regions = regions[np.argsort(region_frames, kind="stable")]
    region_offsets = np.cumsum(np.bincount(region_frames + 1, minlength=frame_counts.sum() + 1))  # [frames + 1]
    first_regions = region_offsets[box_frames]
    end_regions = region_offsets[box_frames + 1]
    if (pair_count := int((end_regions - first_regions).sum())) > MAX_BOX_PAIRS:
        raise UsageError(f"{pair_count:,} pairs of a box and a region share a frame; the limit is {MAX_BOX_PAIRS:,}")
    region_scores, is_matched = _match_boxes(regions, boxes, first_regions, end_regions, min_iou)
    track_videos, track_scores = _score_tracks(regions, region_scores, min_track_share)

    scores = np.concatenate([boxes[:, 6][~is_matched], region_scores, track_scores])
    video_ids = np.concatenate([boxes[:, 0][~is_matched], regions[:, 0], track_videos]).astype(np.int64)
    row_types = np.repeat([_FALSE_POSITIVE, _REGION, _TRACK], [(~is_matched).sum(), len(regions), len(track_scores)])
    totals = [
        np.bincount(video_ids[row_types == row_type], minlength=len(frame_counts)) for row_type in (_REGION, _TRACK)
    ]
    order = argsort_descending(scores)[: np.isfinite(scores).sum()]
    return RegionRanking(
        row_types[order], video_ids[order], find_tie_ends(scores[order]), np.array([frame_counts, *totals], np.float64)
    )


def _validate_boxes(
    name: str, values: ArrayLike, frame_counts: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return `values` as [rows, 7], and each row's frame index in the concatenation of all videos."""
    try:
        boxes = np.ascontiguousarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be numbers: {error}") from None
    if boxes.size and boxes.shape[1:] != (7,):
        raise UsageError(f"{name} must have shape [rows, 7], got {boxes.shape}")
    boxes = boxes.reshape(-1, 7)
    if not np.isfinite(boxes).all():
        raise UsageError(f"{name}[{np.isfinite(boxes).all(axis=1).argmin()}] contains a value that is not finite")
    videos = boxes[:, 0].clip(0, len(frame_counts) - 1).astype(np.int64)
    frames = boxes[:, 1].clip(0, frame_counts[videos] - 1).astype(np.int64)
    if (is_outside := (videos != boxes[:, 0]) | (frames != boxes[:, 1])).any():
        video, frame = boxes[is_outside.argmax(), :2]
        raise UsageError(f"{name}[{is_outside.argmax()}]: frame_counts has no frame {frame:g} of video {video:g}")
    if (is_inverted := (boxes[:, 4] < boxes[:, 2]) | (boxes[:, 5] < boxes[:, 3])).any():
        raise UsageError(f"{name}[{is_inverted.argmax()}]: x_max and y_max must be at least x_min and y_min")
    return boxes, (np.cumsum(frame_counts) - frame_counts)[videos] + frames


def _score_tracks(
    regions: NDArray[np.float64], region_scores: NDArray[np.float64], min_track_share: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each track's video, and the highest threshold at which `min_track_share` of its regions are detected."""
    order = np.lexsort((-region_scores, regions[:, 6], regions[:, 0]))
    keys = regions[order][:, [0, 6]]
    starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]).any(axis=1)))
    lengths = np.diff(starts, append=len(order))
    # Compare quotients: 3 / 30 >= 0.1 holds in floating point, but ceil(0.1 * 30) can round up.
    shares = (np.arange(1, len(order) + 1) - np.repeat(starts, lengths)) / np.repeat(lengths, lengths)
    scores = np.where(shares >= min_track_share, region_scores[order], -np.inf)
    return keys[starts, 0], np.maximum.reduceat(scores, starts)


@numba.njit(cache=True, nogil=True)
def _match_boxes(
    regions: NDArray[np.float64],
    boxes: NDArray[np.float64],
    first_regions: NDArray[np.int64],
    end_regions: NDArray[np.int64],
    min_iou: float,
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each region's highest matching score, or -inf, and whether each box matches any region."""
    region_scores = np.full(len(regions), -np.inf)
    is_matched = np.zeros(len(boxes), np.bool_)
    for box_index in range(len(boxes)):
        box = boxes[box_index]
        box_area = (box[4] - box[2] + 1) * (box[5] - box[3] + 1)
        for region_index in range(first_regions[box_index], end_regions[box_index]):
            region = regions[region_index]
            width = max(min(box[4], region[4]) - max(box[2], region[2]) + 1, 0.0)
            height = max(min(box[5], region[5]) - max(box[3], region[3]) + 1, 0.0)
            region_area = (region[4] - region[2] + 1) * (region[5] - region[3] + 1)
            if width * height / (region_area + box_area - width * height) >= min_iou:
                is_matched[box_index] = True
                region_scores[region_index] = max(region_scores[region_index], box[6])
    return region_scores, is_matched


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _integrate_rates(
    row_types: NDArray[np.int64],
    video_ids: NDArray[np.int64],
    tie_ends: NDArray[np.int64],
    draw_counts: NDArray[np.float64],
    frame_totals: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the areas under the counts of detected regions and tracks, up to a rate of 1: [2, lanes]."""
    lane_count = draw_counts.shape[1]
    areas = np.zeros((2, lane_count))
    false_positives = np.zeros(lane_count)
    in_tie = np.zeros((3, lane_count))
    row = 0
    for tie_end in tie_ends:
        while row < tie_end:
            for lane in range(lane_count):
                in_tie[row_types[row], lane] += draw_counts[video_ids[row], lane]
            row += 1
        is_finished = True
        for lane in range(lane_count):
            # The curve is straight across a tie, from the rate `low` to the rate `high`.
            low = false_positives[lane] / frame_totals[lane]
            false_positives[lane] += in_tie[_FALSE_POSITIVE, lane]
            high = false_positives[lane] / frame_totals[lane]
            if low < 1:
                credit = 1 - (low + high) / 2 if high <= 1 else (1 - low) ** 2 / (2 * (high - low))
                areas[0, lane] += credit * in_tie[_REGION, lane]
                areas[1, lane] += credit * in_tie[_TRACK, lane]
                is_finished = False
            in_tie[_FALSE_POSITIVE, lane] = in_tie[_REGION, lane] = in_tie[_TRACK, lane] = 0
        if is_finished:
            break
    return areas
