"""Scores joined with labels: rows with their counts of anomalous and normal frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore import kernels
from vadscore.bench.label_matching import check_label_lengths, match_labels
from vadscore.bench.labels import Interval, Label, Labels
from vadscore.bench.score_rows import (
    LENGTH_TOLERANCE,
    build_uniform_rows,
    check_rows,
    get_frame_counts,
    resample_to_units,
    select_videos,
)
from vadscore.errors import InputError
from vadscore.kernels.ranking import compute_sample_curve
from vadscore.messages import format_count, format_list
from vadscore.scores.series import Scores

MAX_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The rows of the labelled videos, in input order and without gaps."""

    scores: Scores
    labels: tuple[Label, ...]  # [videos], in the order of `scores.videos`
    notes: tuple[str, ...]
    """Caveats for the reader of the metrics: clipped intervals, excluded videos."""

    def __post_init__(self) -> None:
        anomalous_count = np.diff(self.events[:, 1:]).sum()
        if anomalous_count in (0, get_frame_counts(self.scores).sum()):
            only_class = "anomalous" if anomalous_count else "normal"
            raise InputError(
                f"every frame of {format_list(self.scores.videos)} is {only_class}; the metrics need both classes"
            )

    @cached_property
    def video_origins(self) -> NDArray[np.int64]:  # [videos]
        """The index of each video's first frame in the concatenation of all videos."""
        return np.cumsum(frame_counts := get_frame_counts(self.scores)) - frame_counts

    @cached_property
    def events(self) -> NDArray[np.int64]:  # [events, 3]
        """The video index, start and end of each run of anomalous frames, in the concatenation of all videos."""
        events: list[list[int]] = []
        videos = zip(self.labels, self.video_origins.tolist(), get_frame_counts(self.scores).tolist(), strict=True)
        for video_index, (label, origin, frame_count) in enumerate(videos):
            for interval in label.intervals:
                start = origin + interval.start
                end = origin + min(interval.end, frame_count)
                if events and events[-1][0] == video_index and start <= events[-1][2]:
                    events[-1][2] = max(events[-1][2], end)
                elif start < end:
                    events.append([video_index, start, end])
        return np.array(events, np.int64).reshape(-1, 3)

    @cached_property
    def anomalous_counts(self) -> NDArray[np.float64]:  # [rows] frames
        # The cumulative count of anomalous frames is a piecewise linear function of the frame index.
        cumulative_counts = np.repeat(np.cumsum([0, *np.diff(self.events[:, 1:]).ravel()]), 2)[1:-1]
        row_ends = self.scores.end + np.repeat(self.video_origins, np.diff(self.scores.offsets))
        return np.diff(np.interp(row_ends, self.events[:, 1:].ravel(), cumulative_counts), prepend=0)

    @cached_property
    def normal_counts(self) -> NDArray[np.float64]:  # [rows] frames
        return self.scores.end - self.scores.start - self.anomalous_counts

    @cached_property
    def video_group_ids(self) -> NDArray[np.int64]:  # [videos]
        """Each video's group ID in the draws: the rank of its label's name, so that file order changes no interval."""
        sort_keys = [(label.name.casefold(), label.name) for label in self.labels]
        return np.argsort(sorted(range(len(sort_keys)), key=sort_keys.__getitem__))

    @cached_property
    def group_ids(self) -> NDArray[np.int64]:  # [rows]
        return np.repeat(self.video_group_ids, np.diff(self.scores.offsets))

    @cached_property
    def normal_video_mask(self) -> NDArray[np.bool_]:  # [videos], indexed by group ID
        return np.array([not label.intervals for label in self.labels])[np.argsort(self.video_group_ids)]

    @cached_property
    def ranking(self) -> kernels.Ranking:
        return self.rank_rows()

    def create_draws(self, resample_count: int = 1000, seed: int = 0) -> kernels.Draws:
        """Return resamples of whole videos."""
        return kernels.Draws(len(self.labels), resample_count, seed)

    def rank_rows(self, score: ArrayLike | None = None, tiebreak: ArrayLike | None = None) -> kernels.Ranking:
        """Rank the rows by `score`, which defaults to their own."""
        score = self.scores.score if score is None else score
        return kernels.rank_counts(
            self.anomalous_counts, self.normal_counts, score, groups=self.group_ids, tiebreak=tiebreak
        )

    def compute_curve(self) -> kernels.Curve:
        """Return the curve of `ranking`. If each row is one frame, a faster sort is used instead."""
        if (frame_count := get_frame_counts(self.scores).sum()) != len(self.scores.score):
            return self.ranking.curve()
        run_lengths = np.diff(self.events[:, 1:].ravel(), prepend=0, append=frame_count)
        return compute_sample_curve(np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths), self.scores.score)

    def build_class_masks(self) -> dict[str, NDArray[np.bool_]]:
        """Return, for each measurable class, a mask for `Ranking.within` of its videos and all normal videos."""
        has_anomalous = np.bincount(self.group_ids, self.anomalous_counts) > 0
        has_normal = np.bincount(self.group_ids, self.normal_counts) > 0
        groups_by_class: dict[str, tuple[str, list[int]]] = {}
        for label, group_id in zip(self.labels, self.video_group_ids.tolist(), strict=True):
            for class_name in label.classes:
                groups_by_class.setdefault(class_name.casefold(), (class_name, []))[1].append(group_id)
        if len(groups_by_class) > MAX_CLASSES:
            raise InputError(f"the labels have {len(groups_by_class):,} classes; the limit is {MAX_CLASSES:,}")
        masks = {}
        for _, (class_name, group_ids) in sorted(groups_by_class.items()):
            mask = self.normal_video_mask.copy()
            mask[group_ids] = True
            if has_anomalous[mask].any() and has_normal[mask].any():
                masks[class_name] = mask
        return masks

    def select_videos(self, video_mask: NDArray[np.bool_]) -> "LabelledRows":
        """Return the videos selected by `video_mask`, which follows the order of `scores.videos`."""
        if video_mask.all():
            return self
        scores, _ = select_videos(self.scores, video_mask)
        return LabelledRows(scores, tuple(compress(self.labels, video_mask)), self.notes)

    def replace_score(self, score: NDArray[np.float64]) -> "LabelledRows":
        return replace(self, scores=replace(self.scores, score=score))

    def resample_to_units(self) -> "LabelledRows":
        """Return the same videos in 16-frame units, which smoothing requires."""
        units = resample_to_units(self.scores)
        return self if units is self.scores else replace(self, scores=units)

    def reduce_to_videos(self) -> "LabelledRows":
        """Return one sample per video, with its highest score. It is anomalous if its label has any interval."""
        if not self.normal_video_mask.any():
            raise InputError("every video is anomalous; --level video needs normal videos too")
        ones = np.ones(len(self.labels), np.int64)
        maxima = np.maximum.reduceat(self.scores.score, self.scores.offsets[:-1])
        labels = tuple(replace(label, intervals=(Interval(0, 1),) * bool(label.intervals)) for label in self.labels)
        return LabelledRows(Scores(self.scores.videos, *build_uniform_rows(ones, 1, ones), maxima), labels, self.notes)


def label_rows(
    scores: Scores, labels: Labels, *, subset: bool = False, offset: int = 0, allow_gaps: bool = False
) -> LabelledRows:
    """Join each video of `scores` with its label.

    Args:
        scores: One detector's rows.
        labels: The labels of a benchmark.
        subset: Keep the videos that have both scores and a label, instead of raising.
        offset: Frames before this one may lack a score, and are then removed from their video and its label.
        allow_gaps: The same for any frame.

    Raises:
        InputError: A video or a label is unmatched, the rows are invalid, or all frames have one class.
    """
    matches, notes = match_labels(scores.videos, labels, subset)
    scores, _ = select_videos(scores, np.array([label is not None for label in matches]))
    check_rows(scores, offset, allow_gaps)
    video_labels = tuple(label for label in matches if label is not None)
    notes += check_label_lengths(video_labels, get_frame_counts(scores).tolist())
    if offset or allow_gaps:
        scores, video_labels = _remove_gaps(scores, video_labels, notes)
    return LabelledRows(scores, video_labels, (*labels.notes, *notes))


def select_shared_videos(
    sources: Sequence[tuple[str, LabelledRows]], subset: bool, same_lengths: bool = True
) -> list[LabelledRows]:
    """Restrict each named source to the videos that all sources have, which a paired comparison requires."""
    if len(sources) == 1:
        return [sources[0][1]]
    names = [name for name, _ in sources]
    frame_counts_by_source = [
        dict(zip((label.name for label in rows.labels), get_frame_counts(rows.scores).tolist(), strict=True))
        for _, rows in sources
    ]
    all_videos = dict.fromkeys(video for frame_counts in frame_counts_by_source for video in frame_counts)
    shared_videos = set(all_videos).intersection(*frame_counts_by_source)
    if not shared_videos:
        raise InputError(f"no video is in all of {format_list(names)}")
    notes = []
    for name, frame_counts in zip(names, frame_counts_by_source, strict=True):
        if missing_videos := [video for video in all_videos if video not in frame_counts]:
            cause = f"{name} has no scores for {format_list(missing_videos)}"
            if not subset:
                raise InputError(f"{cause}. Pass --subset to evaluate the videos that all detectors have")
            notes.append(f"Left out for all, since {cause}")
    mismatched = []
    for video in sorted(shared_videos) if same_lengths else ():
        lengths = [frame_counts[video] for frame_counts in frame_counts_by_source]
        if max(lengths) - min(lengths) > LENGTH_TOLERANCE:
            raise InputError(
                f"{video} has {max(lengths):,} frames in {names[lengths.index(max(lengths))]}, "
                f"but {min(lengths):,} in {names[lengths.index(min(lengths))]}"
            )
        if max(lengths) > min(lengths):
            mismatched.append(video)
    if mismatched:
        notes.append(f"Each detector is measured on its own frames, which differ by a few in {format_list(mismatched)}")
    selections = (
        rows.select_videos(np.array([label.name in shared_videos for label in rows.labels])) for _, rows in sources
    )
    return [replace(rows, notes=(*rows.notes, *notes)) if notes else rows for rows in selections]


def has_one_anomalous_video(ranking: kernels.Ranking) -> bool:
    """Return whether one video has all anomalous frames, in which case resamples cannot show their variance."""
    return not np.ptp(ranking.group_ids[ranking.positives > 0])


def _remove_gaps(scores: Scores, labels: tuple[Label, ...], notes: list[str]) -> tuple[Scores, tuple[Label, ...]]:
    """Remove the unscored frames from both rows and labels, so that the remaining frames are consecutive."""
    row_lengths = scores.end - scores.start
    scored_counts = np.add.reduceat(row_lengths, scores.offsets[:-1])
    if not (missing_counts := get_frame_counts(scores) - scored_counts).any():
        return scores, labels
    names = format_list(list(compress(scores.videos, missing_counts)))
    notes.append(f"Left out, since they have no score: {format_count(int(missing_counts.sum()), 'frame')} of {names}")
    end = np.cumsum(row_lengths) - np.repeat(np.cumsum(scored_counts) - scored_counts, np.diff(scores.offsets))
    start = end - row_lengths
    shifted_labels = []
    for label, (_, rows) in zip(labels, scores.iterate_videos(), strict=True):
        old_edges = np.column_stack([scores.start[rows], scores.end[rows]]).ravel()
        new_edges = np.column_stack([start[rows], end[rows]]).ravel()
        bounds = np.interp([(interval.start, interval.end) for interval in label.intervals], old_edges, new_edges)
        intervals = (
            Interval(new_start, new_end, interval.class_name)
            for (new_start, new_end), interval in zip(bounds.round().astype(int).tolist(), label.intervals, strict=True)
            if new_start < new_end
        )
        shifted_labels.append(replace(label, intervals=tuple(intervals)))
    return replace(scores, start=start, end=end), tuple(shifted_labels)
