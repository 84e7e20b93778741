"""Splitting one array of scores, or one `gt.npy` of labels, that is the concatenation of all videos."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.alignment import LENGTHS_HINT, ScoreLayout, is_labelled, normalize_video_names
from vadscore.bench.formats.score_files import read_video_list
from vadscore.bench.formats.series import ScoreSeries, VideoScores
from vadscore.bench.labels import Interval, Label, Labels
from vadscore.bench.score_rows import LENGTH_TOLERANCE, get_frame_counts
from vadscore.bench.video_names import ALL_VIDEOS, NORMAL_NAME, NameIndex, get_stem
from vadscore.errors import InputError
from vadscore.messages import format_list
from vadscore.scores.series import FRAMES_PER_UNIT, Scores

Counts = NDArray[np.int64]

# How other projects derive a video's unit count from its frame count and a stride. The first is XDVioDet's.
_UNIT_COUNT_RULES: tuple[Callable[[Counts, int], Counts], ...] = (
    lambda frame_counts, stride: (frame_counts - 1) // stride,
    lambda frame_counts, stride: frame_counts // stride,
    lambda frame_counts, stride: -(-frame_counts // stride),
)


def split_concatenated(
    videos: VideoScores, path: Path | None, labels: Labels, layout: ScoreLayout
) -> tuple[VideoScores, Labels, ScoreLayout, list[str]]:
    """Return scores and labels by video, `layout` with any stride that the split determined, and notes.

    If both are one array and no lengths are known, neither is split, and `labels.is_concatenated` stays true.
    """
    notes: list[str] = []
    if (series := _find_concatenated_series(videos, labels)) is None:
        if labels.is_concatenated:
            videos, notes = normalize_video_names(videos, None)
        labels = split_labels_by_video(labels, videos, layout, notes, ordered=not (path and path.is_dir()))
        return videos, labels, layout, notes
    if labels.is_concatenated and not layout.lengths:
        return dict.fromkeys(labels.videos, series), labels, layout, notes
    order = (
        _read_score_order(path)
        or (_read_label_order(labels, None) if labels.is_concatenated else None)
        or _get_lengths_order(layout, notes)
    )
    if order:
        labels = _split_labels(labels, order, None, layout) if labels.is_concatenated else labels
        videos, layout = _split_scores(series.score, order, labels, layout)
    return videos, labels, layout, notes


def split_labels_by_video(
    labels: Labels, videos: VideoScores, layout: ScoreLayout, notes: list[str], ordered: bool
) -> Labels:
    """Split concatenated `labels` to match `videos`. If `ordered`, the order of `videos` may serve as the labels'."""
    if not labels.is_concatenated:
        return labels
    names = _get_video_names(videos)
    if any(is_labelled(labels, name) for name in names):
        return replace(labels, is_concatenated=False)
    order = _read_label_order(labels, names) or _get_lengths_order(layout, notes)
    if order is None and ordered:
        order = names
        notes.append("The labels are taken to hold the videos in the order of the scores")
    if order is None:
        raise InputError(
            f"{labels.path or 'the one mask'} matches none of the videos. If it is their concatenation, give their "
            "order: by the .list of test videos beside it, or by --lengths"
        )
    return _split_labels(labels, order, videos, layout)


def _get_video_names(videos: VideoScores) -> Sequence[str]:
    return videos.videos if isinstance(videos, Scores) else list(videos)


def _find_concatenated_series(videos: VideoScores, labels: Labels) -> ScoreSeries | None:
    """Return the only array of `videos`, unless it has the name of a labelled video."""
    if isinstance(videos, Scores) or len(videos) > 1:
        return None
    ((name, series),) = videos.items()
    is_video = name != ALL_VIDEOS and is_labelled(labels, name)
    return None if is_video or series.start is not None else series


def _read_score_order(path: Path | None) -> Sequence[str] | None:
    """Return the videos of the `.list` beside the scores at `path`."""
    list_paths = sorted((path if path.is_dir() else path.parent).glob("*.list")) if path else []
    if len(list_paths) > 1:
        names = format_list([list_path.name for list_path in list_paths])
        raise InputError(f"several lists could give the order of the videos: {names}")
    return read_video_list(list_paths[0]) if list_paths else None


def _read_label_order(labels: Labels, scored_names: Sequence[str] | None) -> tuple[str, ...] | None:
    """Return the videos of the `.list` beside the labels. Of several lists, the one that has `scored_names` is used."""
    orders = {read_video_list(path) for path in labels.path.parent.glob("*.list")} if labels.path else set()
    if scored_names is not None and len(orders) > 1:
        stems = set(map(get_stem, scored_names))
        orders = {order for order in orders if set(order) == stems}
    return orders.pop() if len(orders) == 1 else None


def _get_lengths_order(layout: ScoreLayout, notes: list[str]) -> Sequence[str] | None:
    if not layout.lengths:
        return None
    notes.append("One array is taken to hold all videos in the order of --lengths")
    return list(layout.lengths.videos)


def _split_scores(
    score: NDArray[np.number], order: Sequence[str], labels: Labels, layout: ScoreLayout
) -> tuple[dict[str, ScoreSeries], ScoreLayout]:
    """Return each video's scores, and `layout` with the stride at which they fit."""
    frame_counts = _get_frame_counts(order, labels, layout)
    for stride, score_counts in _generate_score_counts(len(score), frame_counts, layout):
        if score_counts.sum() == len(score) and score_counts.min() > 0:
            arrays = np.split(score, np.cumsum(score_counts)[:-1])
            return dict(zip(order, map(ScoreSeries, arrays), strict=True)), replace(layout, stride=stride)
    raise InputError(
        f"{len(score):,} scores do not fit the {frame_counts.sum():,} frames of the {len(order):,} listed videos; "
        "--stride, --segments and --offset say which frames they cover"
    )


def _split_labels(labels: Labels, order: Sequence[str], videos: VideoScores | None, layout: ScoreLayout) -> Labels:
    """Split the one mask at the frame counts of `--lengths`, or else at those that the scores imply."""
    (label,) = labels.videos.values()
    total = label.frame_count or 0
    source = labels.path or "the labels"
    if layout.lengths or videos is None:
        listed_counts = _get_frame_counts(order, Labels({}), layout)
        candidates = [listed_counts, *_round_to_units(listed_counts)]
    else:
        candidates = list(_generate_implied_frame_counts(total, order, videos, layout))
    frame_counts = next((counts for counts in candidates if counts.sum() == total and counts.min() > 0), None)
    if frame_counts is None:
        nearest = min((counts.sum() for counts in candidates), key=lambda count: abs(count - total))
        raise InputError(
            f"the {total:,} frames of {source} do not fit the {nearest:,} of the {len(order):,} videos"
            + f"; {LENGTHS_HINT}" * (not layout.lengths)
        )
    starts, ends = np.array([(interval.start, interval.end) for interval in label.intervals], np.int64).reshape(-1, 2).T
    video_labels = {}
    for name, end, frame_count in zip(order, np.cumsum(frame_counts).tolist(), frame_counts.tolist(), strict=True):
        origin = end - frame_count
        intervals = (
            Interval(max(interval.start - origin, 0), min(interval.end, end) - origin)
            for interval in label.intervals[np.searchsorted(ends, origin, "right") : np.searchsorted(starts, end)]
        )
        video_labels[name] = Label(name, tuple(intervals), frame_count=frame_count)
    if conflicts := [name for name in order if video_labels[name].intervals and NORMAL_NAME.fullmatch(get_stem(name))]:
        raise InputError(
            f"split in this order, {source} marks anomalies in the normal videos {format_list(conflicts)}; "
            "put the .list that it was created from beside it"
        )
    return replace(labels, videos=video_labels, is_concatenated=False)


def _get_frame_counts(order: Sequence[str], labels: Labels, layout: ScoreLayout) -> Counts:
    frame_counts = [layout.get_frame_count(name, labels) for name in order]
    if unknown := [name for name, frame_count in zip(order, frame_counts, strict=True) if frame_count is None]:
        raise InputError(f"one array cannot be split without the length of {format_list(unknown)}; {LENGTHS_HINT}")
    return np.array(frame_counts, np.int64)


def _round_to_units(frame_counts: Counts) -> list[Counts]:
    """Return `frame_counts` rounded to whole units by each of `_UNIT_COUNT_RULES`."""
    return [FRAMES_PER_UNIT * count_units(frame_counts, FRAMES_PER_UNIT) for count_units in _UNIT_COUNT_RULES]


def _generate_score_counts(
    total_score_count: int, frame_counts: Counts, layout: ScoreLayout
) -> Iterator[tuple[int | None, Counts]]:
    """Yield each stride that a detector may have used, with the resulting number of scores per video."""
    if layout.segments:
        yield None, np.full(len(frame_counts), total_score_count // len(frame_counts))
        return
    offset = layout.offset or 0
    for stride in [layout.stride] if layout.stride else [FRAMES_PER_UNIT, 1]:
        if stride > 1:
            yield from ((stride, count_units(frame_counts - offset, stride)) for count_units in _UNIT_COUNT_RULES)
            continue
        missing_per_video = (frame_counts.sum() - total_score_count) // len(frame_counts)
        if 0 <= missing_per_video <= offset + LENGTH_TOLERANCE:
            yield 1, frame_counts - missing_per_video
        yield from ((1, score_counts) for score_counts in _round_to_units(frame_counts))


def _generate_implied_frame_counts(
    total_frame_count: int, order: Sequence[str], videos: VideoScores, layout: ScoreLayout
) -> Iterator[Counts]:
    if layout.segments:
        raise InputError(f"--segments needs the videos' lengths; {LENGTHS_HINT}")
    if isinstance(videos, Scores):
        size_by_name = dict(zip(videos.videos, get_frame_counts(videos).tolist(), strict=True))
    else:
        size_by_name = {name: len(series.score) for name, series in videos.items()}
    name_index = NameIndex(size_by_name)
    sizes = np.array([size_by_name.get(name_index.find(name) or "", 0) for name in order])
    if not sizes.all():
        raise InputError(f"{order[int(sizes.argmin())]} has no scores, so its length is unknown; {LENGTHS_HINT}")
    if isinstance(videos, Scores):
        yield from (sizes, *_round_to_units(sizes))
        return
    for stride in [layout.stride] if layout.stride else [1, FRAMES_PER_UNIT]:
        yield sizes * stride
        if layout.offset is not None:
            yield sizes * stride + (total_frame_count - sizes.sum() * stride) // len(sizes)
