"""Drawing training samples from a run's labelled rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import ConflictError
from vadscore.events.grouping import FloatArray, IndexArray
from vadscore.events.learning.fit import TrainingSamples
from vadscore.scores.answers import Answers
from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.scores.run import Run, read_embeddings

MAX_SAMPLE_UNITS = 64
"""A longer range gives several samples."""
UNITS_PER_SAMPLE = 4
"""A sample is represented by this many of its units, the highest."""
MAX_SAMPLES_PER_CLASS = 500
_MARGIN_UNITS = 2  # on either side of an incident; they do not count as normal
_BACKGROUND_UNITS = 4096  # estimate the covariance of a run's embeddings
_LIVE_GROUP_S = 3600.0  # A live camera is one endless video, so its hours are the groups of cross-validation.
_UNKNOWN = -1
_NORMAL = 0
_ANOMALOUS = 1


@dataclass(frozen=True)
class FrameLabels:
    """The labels of one video, as frame ranges `[start, end)`."""

    anomalous: Sequence[tuple[int, int]]
    reviewed: Sequence[tuple[int, int]] | None = None
    """Frames are normal only inside these ranges. None stands for the whole video."""


def draw_samples(
    run: Run, rows: Answers, labels: Sequence[FrameLabels | None]
) -> tuple[TrainingSamples, FloatArray, int]:
    """The samples, background embeddings of the run, and the number of videos that have a sample.

    `labels` has an entry for each of `rows.videos`, which is None for a video that is left out.
    """
    video_indices = rows.get_video_indices()
    is_encoded = rows.scored & ~rows.still
    embedding_rows = np.maximum.accumulate(np.where(is_encoded, np.arange(len(is_encoded)), 0))
    is_usable = (
        (rows.scored | rows.still) & is_encoded[embedding_rows] & (video_indices[embedding_rows] == video_indices)
    )
    classes = np.where(is_usable, _classify_rows(rows, labels), _UNKNOWN)
    sample_rows = _select_sample_rows(classes, video_indices, rows.compute_scores().score)  # [samples, units]
    background_rows = select_background_rows(rows)
    needed_rows = np.union1d(embedding_rows[sample_rows], background_rows)
    embeddings = read_row_embeddings(run.path, rows, needed_rows)

    first_rows = sample_rows[:, 0]
    sample_videos = video_indices[first_rows]
    is_live = [run.videos[rows.videos[index]].live for index in sample_videos]
    hours = np.where(is_live, rows.start_s[first_rows] // _LIVE_GROUP_S, 0)
    samples = TrainingSamples(
        classes[first_rows] == _ANOMALOUS,
        np.unique(sample_videos + 1j * hours, return_inverse=True)[1],
        rows.loglik[sample_rows].astype(np.float64),
        embeddings[np.searchsorted(needed_rows, embedding_rows[sample_rows])],
    )
    return samples, embeddings[np.searchsorted(needed_rows, background_rows)], len(np.unique(sample_videos))


def select_background_rows(rows: Answers) -> IndexArray:
    """Rows with embeddings, as many from a short video as from a long one, since most variance is between scenes."""
    encoded_rows = np.flatnonzero(rows.scored & ~rows.still)
    if not len(encoded_rows):
        return encoded_rows
    offsets = np.append(np.flatnonzero(np.diff(rows.get_video_indices()[encoded_rows], prepend=-1)), len(encoded_rows))
    video_positions = np.arange(_BACKGROUND_UNITS) * (len(offsets) - 1) / _BACKGROUND_UNITS
    return encoded_rows[np.interp(video_positions, np.arange(len(offsets)), offsets).astype(np.int64)]


def read_row_embeddings(run_directory: Path, rows: Answers, row_indices: IndexArray) -> FloatArray:
    """The embeddings of these rows, [rows, width], with a norm of 1."""
    video_names = np.array(rows.videos, object)[rows.get_video_indices()[row_indices]]
    keys = list(zip(video_names, rows.unit[row_indices].tolist(), strict=True))
    units_by_video = defaultdict(list)
    for name, unit in keys:
        units_by_video[name].append(unit)
    embeddings = read_embeddings(run_directory, units_by_video)
    if any(key not in embeddings for key in keys):
        raise ConflictError(f"{run_directory} changed while it was read; run the command again")
    return np.array([embeddings[key] for key in keys]) / EMBEDDING_NORM


def _classify_rows(rows: Answers, labels: Sequence[FrameLabels | None]) -> NDArray[np.int8]:
    """The class of each row's middle frame, which is the frame that the model saw."""
    classes = np.full(len(rows.unit), _UNKNOWN, np.int8)
    middle_frames = (rows.start + rows.end) // 2
    for video_labels, low, high in zip(labels, rows.offsets[:-1].tolist(), rows.offsets[1:].tolist(), strict=True):
        if video_labels is None:
            continue
        video_classes = classes[low:high]
        frames = middle_frames[low:high]
        reviewed = [(0, high - low)] if video_labels.reviewed is None else _find_rows(frames, video_labels.reviewed)
        anomalous = _find_rows(frames, video_labels.anomalous)
        for start, end in reviewed:
            video_classes[start:end] = _NORMAL
        for start, end in anomalous:
            video_classes[max(start - _MARGIN_UNITS, 0) : end + _MARGIN_UNITS] = _UNKNOWN
        for start, end in anomalous:
            video_classes[start:end] = _ANOMALOUS
    return classes


def _find_rows(middle_frames: IndexArray, frame_ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    return [tuple(np.searchsorted(middle_frames, frame_range).tolist()) for frame_range in frame_ranges]


def _select_sample_rows(classes: NDArray[np.int8], video_indices: IndexArray, score: FloatArray) -> IndexArray:
    """The highest rows of each sample, [samples, UNITS_PER_SAMPLE].

    If a class has too many samples, half of those kept are the highest, and half are evenly spaced among the others.
    """
    labelled_rows = np.flatnonzero(classes != _UNKNOWN)
    positions = np.arange(len(labelled_rows))
    starts_range = np.diff(classes[labelled_rows], prepend=_UNKNOWN) != 0
    starts_range |= np.diff(video_indices[labelled_rows], prepend=-1) != 0
    starts_range |= np.diff(labelled_rows, prepend=0) > MAX_SAMPLE_UNITS
    range_starts = np.maximum.accumulate(np.where(starts_range, positions, 0))
    sample_starts = np.flatnonzero((positions - range_starts) % MAX_SAMPLE_UNITS == 0)
    offsets = np.append(sample_starts, len(labelled_rows))
    peaks = np.maximum.reduceat(score[labelled_rows], sample_starts)
    half_count = MAX_SAMPLES_PER_CLASS // 2
    sample_rows = []
    for row_class in _NORMAL, _ANOMALOUS:
        candidates = np.flatnonzero(classes[labelled_rows[sample_starts]] == row_class)
        candidates = candidates[np.argsort(-peaks[candidates], kind="stable")]
        for index in np.sort(
            np.append(candidates[:half_count], _subsample_evenly(candidates[half_count:], half_count))
        ):
            rows = labelled_rows[offsets[index] : offsets[index + 1]]
            sample_rows.append(np.resize(rows[np.argsort(-score[rows], kind="stable")], UNITS_PER_SAMPLE))
    return np.array(sample_rows, np.int64).reshape(-1, UNITS_PER_SAMPLE)


def _subsample_evenly(values: IndexArray, max_count: int) -> IndexArray:
    return values if len(values) <= max_count else values[np.arange(max_count) * len(values) // max_count]
