"""Validating, selecting and resampling the rows of `Scores`, without labels."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.limits import check_row_count
from vadscore.errors import InputError
from vadscore.scores.series import FRAMES_PER_UNIT, Scores

LENGTH_TOLERANCE = 2 * FRAMES_PER_UNIT
"""By how many frames two sources may disagree on a video's length. Many detectors drop the last unit."""


def get_frame_counts(scores: Scores) -> NDArray[np.int64]:
    """Return the end of each video's last row: [videos]."""
    return scores.end[scores.offsets[1:] - 1]


def check_rows(scores: Scores, offset: int = 0, allow_gaps: bool = False) -> None:
    """Raise unless every frame from `offset` on has exactly one finite score; with `allow_gaps`, at most one."""
    check_row_count(len(scores.score))
    if not (row_counts := np.diff(scores.offsets)).all():
        raise InputError(f"{scores.videos[row_counts.argmin()]} has no scores")
    first_rows = scores.offsets[:-1]
    first_starts = scores.start[first_rows]
    is_invalid = np.empty(len(scores.score), bool)
    is_invalid[1:] = scores.start[1:] < scores.end[:-1] if allow_gaps else scores.start[1:] != scores.end[:-1]
    is_invalid[first_rows] = (first_starts < 0) | (first_starts > (np.inf if allow_gaps else offset))
    is_invalid |= (scores.end <= scores.start) | ~np.isfinite(scores.score)
    if not is_invalid.any():
        return
    row = is_invalid.argmax()
    start = scores.start[row]
    end = scores.end[row]
    expected_start = 0 if row in first_rows else scores.end[row - 1]
    if end <= start or start < 0:
        cause = f"a row runs from frame {start} to {end}"
    elif not np.isfinite(scores.score[row]):
        cause = f"the score of frames {start} to {end} is {scores.score[row]}"
    elif start > expected_start:
        cause = f"no row covers frames {expected_start} to {start}, a gap"
    else:
        cause = f"rows overlap in frames {start} to {min(end, expected_start)}"
    if end == start or start == expected_start + 1:
        cause += " (frames count from 0, and a row's end is excluded)"
    if start > expected_start == 0:
        cause += f"; --offset {start} excludes those frames"
    raise InputError(f"{scores.videos[np.searchsorted(scores.offsets, row, 'right') - 1]}: {cause}")


def select_videos(scores: Scores, video_mask: NDArray[np.bool_]) -> tuple[Scores, NDArray[np.int64] | slice]:
    """Return the videos selected by `video_mask`, and the indices of their rows in `scores`."""
    if video_mask.all():
        return scores, slice(None)
    row_counts = np.diff(scores.offsets)
    rows = np.flatnonzero(np.repeat(video_mask, row_counts))
    videos = tuple(compress(scores.videos, video_mask))
    offsets = np.concatenate([[0], np.cumsum(row_counts[video_mask])])
    return Scores(videos, offsets, scores.start[rows], scores.end[rows], scores.score[rows]), rows


def resample_to_units(scores: Scores) -> Scores:
    """Resample to 16-frame units by frame-weighted means. A video in units, its last row aside, is unchanged."""
    check_rows(scores)
    is_irregular = scores.end - scores.start != FRAMES_PER_UNIT
    is_irregular[scores.offsets[1:] - 1] = False
    if not is_irregular.any():
        return scores
    frame_counts = get_frame_counts(scores)
    row_counts = np.diff(scores.offsets)
    needs_resampling = np.logical_or.reduceat(is_irregular, scores.offsets[:-1])
    unit_counts = np.where(needs_resampling, -(-frame_counts // FRAMES_PER_UNIT), row_counts)
    check_row_count(int(unit_counts.sum()))
    offsets, start, end = build_uniform_rows(unit_counts, FRAMES_PER_UNIT, frame_counts)

    # Split the concatenated videos at the starts of both rows and units, so each segment lies in one row and one unit.
    video_origins = np.cumsum(frame_counts) - frame_counts
    row_starts = scores.start + np.repeat(video_origins, row_counts)
    unit_starts = start + np.repeat(video_origins, unit_counts)
    segment_starts = np.sort(np.concatenate([row_starts, unit_starts]), kind="stable")
    segment_scores = scores.score[np.searchsorted(row_starts, segment_starts, "right") - 1]
    segment_units = np.searchsorted(unit_starts, segment_starts, "right") - 1
    segment_lengths = np.diff(segment_starts, append=frame_counts.sum())
    # The mean deviation from a unit's first score is exactly 0 if its scores are equal, so ties are preserved.
    first_scores = scores.score[np.searchsorted(row_starts, unit_starts, "right") - 1]
    deviations = np.bincount(segment_units, (segment_scores - first_scores[segment_units]) * segment_lengths)
    return Scores(scores.videos, offsets, start, end, first_scores + deviations / (end - start))


def build_uniform_rows(
    row_counts: NDArray[np.int64], stride: int, frame_counts: NDArray[np.int64], first_frame: int = 0
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return offsets, starts and ends of rows of `stride` frames. A video's last row ends at its frame count."""
    offsets = np.concatenate([[0], np.cumsum(row_counts)])
    starts = first_frame + stride * np.arange(row_counts.max())
    start = np.concatenate([starts[:row_count] for row_count in row_counts.tolist()])
    end = start + stride
    end[offsets[1:] - 1] = frame_counts
    return offsets, start, end
