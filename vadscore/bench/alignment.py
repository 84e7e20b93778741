"""Aligning scores with a video's frames, where the file does not say which frames each score covers.

Scores that do not fit their video are rejected. Every assumption that replaces a frame count is reported in a note.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.label_entries import MASK
from vadscore.bench.formats.limits import MAX_FRAME
from vadscore.bench.formats.series import ScoreSeries, VideoScores
from vadscore.bench.formats.text_input import prefix_errors
from vadscore.bench.labels import Label, Labels
from vadscore.bench.score_rows import LENGTH_TOLERANCE, build_uniform_rows, get_frame_counts
from vadscore.bench.video_names import CROP_SUFFIX, strip_feature_suffix
from vadscore.errors import InputError, UsageError
from vadscore.messages import format_count, format_list
from vadscore.scores.series import FRAMES_PER_UNIT, Scores

MAX_STRIDE = 100_000
LENGTHS_HINT = "--lengths FILE gives the videos' lengths, as a CSV of video,frames or LAVAD's test.txt"
_DEFAULT_SEGMENT_COUNT = 32


@dataclass(frozen=True)
class ScoreLayout:
    """The options that say which frames the scores cover."""

    lengths: Labels | None = None
    stride: int | None = None
    segments: bool = False
    offset: int | None = None
    by_video: bool = False
    """Only each video's highest score will be used, so no alignment is needed."""

    def __post_init__(self) -> None:
        if self.stride is not None and not 1 <= self.stride <= MAX_STRIDE:
            raise UsageError(f"stride must be from 1 to {MAX_STRIDE:,} frames, got {self.stride}")
        if self.offset is not None and not 0 <= self.offset <= MAX_STRIDE:
            raise UsageError(f"offset must be from 0 to {MAX_STRIDE:,} frames, got {self.offset}")
        if self.segments and (self.stride or self.offset):
            raise UsageError("--segments spreads the scores over the whole video, so it takes no stride or offset")

    def get_frame_count(self, name: str, labels: Labels) -> int | None:
        """Return the frame count of the video `name`. A mask takes precedence, since later frames have no label."""
        sources = (labels, self.lengths) if labels.convention == MASK else (self.lengths, labels)
        return next(filter(None, (source.get_frame_count(name) for source in sources if source)), None)


@dataclass(frozen=True, eq=False)
class AlignedScores:
    scores: Scores
    notes: list[str] = field(default_factory=list)
    rule: str = ""
    """How arrays were aligned, for the detector card."""


def align_scores(videos: VideoScores, labels: Labels, layout: ScoreLayout) -> AlignedScores:
    if isinstance(videos, Scores):
        check_lengths(videos, layout.lengths)
        return AlignedScores(videos)
    names = tuple(videos)
    frame_counts = np.array([layout.get_frame_count(name, labels) or 0 for name in names])  # 0 if unknown
    if layout.by_video:
        maxima = np.array([series.score.max() for series in videos.values()], np.float64)
        rows = build_uniform_rows(np.ones(len(names), np.int64), 1, np.where(frame_counts, frame_counts, MAX_FRAME))
        return AlignedScores(Scores(names, *rows, maxima))
    array_names = [name for name, series in videos.items() if series.start is None]
    if not array_names:
        return _align_by_start_frames(videos, frame_counts, layout)
    if len(array_names) < len(names):
        keyed_name = next(name for name, series in videos.items() if series.start is not None)
        raise InputError(
            f"{keyed_name} has each score's start frame, but {array_names[0]} does not; use one form for all"
        )
    arrays = [series.score for series in videos.values()]
    video_labels = [labels.find(name) for name in names]
    if layout.segments:
        return _align_by_segments(names, arrays, frame_counts, video_labels)
    return _align_by_stride(names, arrays, frame_counts, video_labels, layout)


def check_lengths(scores: Scores, frame_counts: Labels | None) -> None:
    """Raise if a video's rows end far from its frame count in `--lengths`."""
    if not frame_counts:
        return
    for name, scored_count in zip(scores.videos, get_frame_counts(scores).tolist(), strict=True):
        if (frame_count := frame_counts.get_frame_count(name)) and abs(frame_count - scored_count) > LENGTH_TOLERANCE:
            raise InputError(f"{name} has {frame_count:,} frames by --lengths, but scores for {scored_count:,}")


def is_labelled(labels: Labels, name: str) -> bool:
    """Return whether `name` has a label, with or without the suffix of a feature file."""
    return bool(labels.find(name) or labels.find(strip_feature_suffix(name)))


def normalize_video_names(videos: VideoScores, labels: Labels | None) -> tuple[VideoScores, list[str]]:
    """Strip feature suffixes from the names that have no label, and average each video's crops."""

    def normalize_name(name: str) -> str:
        if labels and labels.find(name):
            return name
        stripped_name = strip_feature_suffix(name)
        return stripped_name if not labels or labels.find(stripped_name) else name

    original_names = defaultdict(list)
    for name in videos.videos if isinstance(videos, Scores) else videos:
        original_names[normalize_name(name)].append(name)
    crops_by_video = {name: crops for name, crops in original_names.items() if len(crops) > 1}
    for name, crops in crops_by_video.items():
        are_crops = len({CROP_SUFFIX.sub("", crop) for crop in crops}) == 1
        if isinstance(videos, Scores) or not are_crops or any(videos[crop].start is not None for crop in crops):
            raise InputError(f"{format_list(crops)} all name the video {name}; keep one of them")
        if len({len(videos[crop].score) for crop in crops}) > 1:
            raise InputError(f"the crops {format_list(crops)} have different numbers of scores")
    if isinstance(videos, Scores):
        return replace(videos, videos=tuple(original_names)), []
    normalized = {name: videos[originals[0]] for name, originals in original_names.items()}
    for name, crops in crops_by_video.items():
        normalized[name] = ScoreSeries(np.array([videos[crop].score for crop in crops], np.float64).mean(axis=0))
    note = f"The scores of a video's crops are averaged in {format_list(list(crops_by_video))}"
    return normalized, [note] if crops_by_video else []


def _align_by_start_frames(
    videos: Mapping[str, ScoreSeries], frame_counts: NDArray[np.int64], layout: ScoreLayout
) -> AlignedScores:
    """Each score covers the frames up to the next score's start."""
    starts = []
    ends = []
    assumed_names = []
    uneven_names = []
    for (name, series), frame_count in zip(videos.items(), frame_counts.tolist(), strict=True):
        start = series.start
        assert start is not None
        steps = np.diff(start)
        step = int(np.median(steps)) if len(steps) else FRAMES_PER_UNIT
        with prefix_errors(name):
            if not steps.all():
                raise InputError(f"frame {start[steps.argmin()]} has two scores")
            if not (is_even := (steps == step).all()):
                uneven_names.append(name)
            last_length = frame_count - start[-1]
            if frame_count and (last_length <= 0 or (is_even and last_length > step + LENGTH_TOLERANCE)):
                raise InputError(f"the last score starts at frame {start[-1]:,}, but the video has {frame_count:,}")
            if is_even and step == 1:
                if last_length > 1 and layout.offset is None:
                    raise InputError(f"the video has {_format_missing_scores(len(start), frame_count)}")
                frame_count = 0
            elif not frame_count:
                assumed_names.append(name)
        starts.append(start)
        ends.append(np.append(start[1:], frame_count or start[-1] + step))
    offsets = np.cumsum([0, *map(len, starts)])
    score = np.concatenate([series.score for series in videos.values()])
    scores = Scores(tuple(videos), offsets, np.concatenate(starts), np.concatenate(ends), score)
    note = f"Scores are unevenly spaced, and each holds until the next, in {format_list(uneven_names)}"
    return AlignedScores(scores, [note] * bool(uneven_names) + _list_assumed_end_notes(assumed_names))


def _align_by_segments(
    names: tuple[str, ...],
    arrays: list[NDArray[np.number]],
    frame_counts: NDArray[np.int64],
    labels: list[Label | None],
) -> AlignedScores:
    """Frame `f` of `n` gets score `f * k // n` of `k`. A video with fewer frames than scores skips some scores."""
    if unknown := [name for name, count, label in zip(names, frame_counts, labels, strict=True) if label and not count]:
        raise InputError(f"--segments needs the length of {format_list(unknown)}; {LENGTHS_HINT}")
    edges_by_video = [
        -(-np.arange(len(array) + 1) * (frame_count or len(array)) // len(array))
        for array, frame_count in zip(arrays, frame_counts, strict=True)
    ]
    start = np.concatenate([edges[:-1] for edges in edges_by_video])
    end = np.concatenate([edges[1:] for edges in edges_by_video])
    offsets = np.cumsum([0, *(np.count_nonzero(np.diff(edges)) for edges in edges_by_video)])
    score = np.concatenate(arrays, dtype=np.float64)
    has_frames = start < end
    scores = Scores(names, offsets, start[has_frames], end[has_frames], score[has_frames])
    return AlignedScores(scores, [], "equal segments of each video")


def _align_by_stride(
    names: tuple[str, ...],
    arrays: list[NDArray[np.number]],
    frame_counts: NDArray[np.int64],
    labels: list[Label | None],
    layout: ScoreLayout,
) -> AlignedScores:
    score_counts = np.array([len(array) for array in arrays])
    first_frame = layout.offset or 0
    stride = layout.stride
    notes = []
    has_label = np.array([label is not None for label in labels])
    has_length = frame_counts > 0
    is_segment_layout = _is_segment_layout(score_counts[has_label])
    if stride is None and has_length.any():
        frame_total = (frame_counts[has_length] - first_frame).sum()
        stride = min((1, FRAMES_PER_UNIT), key=lambda step: abs(score_counts[has_length].sum() * step - frame_total))
    elif stride is None:
        stride = _infer_stride(list(filter(None, labels)), score_counts[has_label], first_frame, is_segment_layout)
        notes.append(
            f"From the labels, each score is taken to cover {format_count(stride, 'frame')}; --stride N overrides this"
        )
    if stride > 1:
        notes += _list_assumed_end_notes(list(compress(names, ~has_length)))
    covered_counts = first_frame + score_counts * stride
    frame_counts = np.where(has_length, frame_counts, covered_counts)
    missing_counts = frame_counts - covered_counts
    offset_text = f" from frame {first_frame}" if first_frame else ""
    # Detectors drop a video's last frames, or pad them to a whole unit. Only a unit is stretched over dropped frames.
    max_missing = max(stride, FRAMES_PER_UNIT) if stride > 1 else 0 if layout.offset is None else LENGTH_TOLERANCE
    min_missing = 0 if stride == 1 and first_frame else 1 - stride - FRAMES_PER_UNIT
    is_invalid = (missing_counts > max_missing) | (missing_counts < min_missing)
    is_invalid |= (frame_counts <= first_frame) | (frame_counts > MAX_FRAME)
    if is_invalid.any():
        index = is_invalid.argmax()
        score_count = int(score_counts[index])
        frame_count = min(int(frame_counts[index]), MAX_FRAME)
        may_need_offset = stride == 1 and layout.offset is None
        if may_need_offset and 0 < missing_counts[index] <= LENGTH_TOLERANCE and not is_segment_layout:
            raise InputError(
                f"{names[index]} has {_format_missing_scores(score_count, frame_count)}. "
                "If each score covers N frames, pass --stride N"
            )
        raise InputError(
            f"{names[index]} has {score_count:,} scores of {format_count(stride, 'frame')} each{offset_text}, which "
            f"does not fit {frame_count:,} frames; --stride N gives the frames per score"
            + ", and --segments spreads equally many scores over each video" * is_segment_layout
            + ". --offset N gives the frame of the first score" * may_need_offset
        )
    if padded_names := list(compress(names, missing_counts <= -stride)):
        notes.append(f"Scores past the last frame are dropped in {format_list(padded_names)}")
    end_frames = np.minimum(frame_counts, covered_counts) if stride == 1 else frame_counts
    row_counts = np.minimum(score_counts, -(-(end_frames - first_frame) // stride))
    score = np.concatenate([array[:count] for array, count in zip(arrays, row_counts, strict=True)], dtype=np.float64)
    scores = Scores(names, *build_uniform_rows(row_counts, stride, end_frames, first_frame), score)
    return AlignedScores(scores, notes, f"{format_count(stride, 'frame')} a score{offset_text}")


def _is_segment_layout(score_counts: NDArray[np.int64]) -> bool:
    """Return whether all videos have the same number of scores, and too many for that to be a coincidence."""
    if not score_counts.size or np.ptp(score_counts):
        return False
    count = score_counts[0]
    return bool(count == _DEFAULT_SEGMENT_COUNT or (len(score_counts) > 1 and count >= FRAMES_PER_UNIT))


def _infer_stride(
    labels: list[Label], score_counts: NDArray[np.int64], first_frame: int, is_segment_layout: bool
) -> int:
    """Return 1 or 16: the first stride at which most videos' scores reach the midpoint of their last interval."""
    last_midpoints = np.array(
        [
            max(
                ((interval.start + interval.end) / 2 for interval in label.intervals if interval.end < MAX_FRAME),
                default=0,
            )
            for label in labels
        ]
    )
    for stride in 1, FRAMES_PER_UNIT:
        uncovered_count = (last_midpoints >= first_frame + score_counts * stride).sum()
        if 2 * uncovered_count < max(np.count_nonzero(last_midpoints), 1):
            return stride
        if is_segment_layout:
            raise InputError(
                f"every video has {score_counts[0]:,} scores. If they are equal segments, pass --segments; "
                f"{LENGTHS_HINT}. If each covers N frames, pass --stride N"
            )
    raise InputError("the labels extend past the scores, as frames or as units; --stride N gives the frames per score")


def _format_missing_scores(score_count: int, frame_count: int) -> str:
    return (
        f"{score_count:,} scores for {frame_count:,} frames. Pass --offset N if they start at frame N, or --offset 0 "
        "if the last frames are missing; frames without a score are then excluded"
    )


def _list_assumed_end_notes(names: list[str]) -> list[str]:
    note = f"The last row is taken to be as long as the others in {format_list(names)}; {LENGTHS_HINT}"
    return [note] if names else []
