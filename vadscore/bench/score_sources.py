"""Reading the argument SCORES: a run, a table, files of arrays, JSON or boxes, or the same in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from vadscore.bench.alignment import ScoreLayout, align_scores, check_lengths, is_labelled, normalize_video_names
from vadscore.bench.concatenated import split_concatenated, split_labels_by_video
from vadscore.bench.formats import score_files, score_tables
from vadscore.bench.formats.arrays import create_pickle_error, is_pickle
from vadscore.bench.formats.boxes import Boxes
from vadscore.bench.formats.score_tables import ScoresByColumn
from vadscore.bench.formats.series import VideoScores
from vadscore.bench.formats.table_columns import is_data_frame, to_arrow_table
from vadscore.bench.formats.text_input import prefix_errors
from vadscore.bench.labelled_rows import LabelledRows, label_rows
from vadscore.bench.labels import Labels
from vadscore.bench.region_metrics import collect_run_boxes, convert_boxes_to_scores, require_all_videos
from vadscore.bench.score_rows import select_videos
from vadscore.bench.video_names import ALL_VIDEOS
from vadscore.errors import InputError, UsageError, require_choice
from vadscore.messages import format_list
from vadscore.scores.series import Scores
from vadscore.store.metadata import METADATA_FILE, TIE_POLICY, read_metadata

if TYPE_CHECKING:
    from vadscore.scores.answers import Answers
    from vadscore.scores.run import Run
    from vadscore.store.records import Video

ScoresLike: TypeAlias = Any
"""A path, an opened run, `Scores`, a data frame, a mapping from each video's name to its scores, or one array."""


@dataclass(frozen=True, eq=False)
class ScoreSource:
    """One detector's scores, in which higher is more anomalous, and their provenance."""

    scores: Scores
    labels: Labels
    """The labels that the scores were aligned with, split by video if they were concatenated."""
    name: str = "scores"
    column: str | None = None
    """The column of a wide table."""
    card: Mapping[str, str] = field(default_factory=lambda: {"tie policy": TIE_POLICY})
    notes: tuple[str, ...] = ()
    offset: int = 0
    """Frames before this one may have no score."""
    allow_gaps: bool = False
    """Any frame may have no score, as in a live camera's run."""
    from_arrays: bool = False
    boxes: Boxes | None = None
    """The detector's boxes by the names of `scores.videos`, for RBDC and TBDC."""
    run_rows: "tuple[Answers, Mapping[str, Video]] | None" = None
    """A run's rows and video records, for the timing of alerts."""

    def join_labels(self, subset: bool) -> LabelledRows:
        with prefix_errors(self.name):
            return label_rows(self.scores, self.labels, subset=subset, offset=self.offset, allow_gaps=self.allow_gaps)


def is_run(source: object) -> bool:
    """Return whether `source` is a run directory or an opened run."""
    if isinstance(source, str | PathLike):
        return (Path(source) / METADATA_FILE).is_file()
    return hasattr(type(source), "answers")


def list_event_sources(run: "str | PathLike[str] | Run") -> list[str]:
    """Return every name that `select` accepts for `run`."""
    from vadscore.events.unit_scores import list_event_only_sources
    from vadscore.scores.learned import read_learned
    from vadscore.scores.unusual.run_scores import UNUSUAL, has_unusual_scores

    if not isinstance(run, str | PathLike):
        return [question.name for question in run.card.questions]
    metadata = read_metadata(Path(run))
    learned = read_learned(Path(run), metadata)
    questions = (*metadata.questions, *([learned.question] if learned else []))
    derived_names = list_event_only_sources(metadata) + [UNUSUAL] * has_unusual_scores(metadata)
    return [question.name for question in questions] + derived_names


def read_detectors(
    scores_input: ScoresLike,
    labels: Labels | None = None,
    *,
    name: str | None = None,
    readout: str = "prob",
    select: str | None = None,
    subset: bool = False,
    layout: ScoreLayout | None = None,
    reverse: bool = False,
    keep_run_rows: bool = False,
) -> list[ScoreSource]:
    """Read the scores of one detector or, from a wide table, of each.

    Args:
        scores_input: See `ScoresLike`.
        labels: Supply video names and frame counts for aligning arrays.
        name: Identifies scores without a path in messages.
        readout: A run's readout.
        select: A run's question or a wide table's column.
        subset: Exclude a run's unfinished and damaged videos, instead of raising.
        layout: Which frames the scores of arrays cover.
        reverse: Negate the scores.
        keep_run_rows: Set `ScoreSource.run_rows`, which keeps a run's log-likelihoods in memory.

    Raises:
        InputError: The scores are missing, invalid, or do not fit their videos.
        UsageError: `readout` or `select` does not apply to these scores.
    """
    labels = labels or Labels({})
    layout = layout or ScoreLayout()
    if is_run(scores_input):
        source = _read_run(scores_input, labels, layout, readout, select, subset)
        scores = replace(source.scores, score=-source.scores.score) if reverse else source.scores
        source = replace(source, boxes=None) if reverse else source
        return [replace(source, scores=scores, run_rows=source.run_rows if keep_run_rows else None)]
    path = Path(scores_input) if isinstance(scores_input, str | PathLike) else None
    name = str(path or name or "scores")
    with prefix_errors(name):
        columns, notes = _read_path(path, labels, subset) if path else (_read_object(scores_input), [])
        is_wide = list(columns) != ["score"]
        if readout != "prob" or (select is not None and not is_wide):
            raise UsageError("the scores are not a run, so --readout and --select do not apply")
        if select is not None:
            require_choice("column", select, columns)
            columns = {select: columns[select]}
        # Scores are negated before alignment, which may take the maximum of a video or of a frame's boxes.
        sources = [
            _build_source(_negate_scores(videos) if reverse else videos, path, labels, layout, subset)
            for videos in columns.values()
        ]
    return [
        replace(
            source,
            name=f"{name}: {column}" if is_wide else name,
            column=column if is_wide else None,
            notes=(*notes, *source.notes),
        )
        for column, source in zip(columns, sources, strict=True)
    ]


def _read_path(path: Path, labels: Labels, subset: bool) -> tuple[ScoresByColumn, list[str]]:
    path.stat()
    if path.is_dir():
        videos, notes = score_files.read_score_directory(path, partial(is_labelled, labels), subset)
        return {"score": videos}, notes
    if is_pickle(path):
        raise create_pickle_error()
    if path.suffix.lower() in score_files.SUFFIXES:
        return {"score": score_files.read_score_file(path)}, []
    is_parquet = path.suffix.lower() in (".parquet", ".pq")
    return score_tables.read_parquet(path) if is_parquet else score_tables.read_csv(path), []


def _read_object(scores_input: Any) -> ScoresByColumn:
    if isinstance(scores_input, Scores | Boxes):
        return {"score": scores_input}
    if is_data_frame(scores_input):
        return score_tables.parse_score_table(to_arrow_table(scores_input))
    videos = scores_input if isinstance(scores_input, Mapping) else {ALL_VIDEOS: scores_input}
    return {"score": score_files.parse_score_mapping(videos)}


def _negate_scores(videos: VideoScores | Boxes) -> VideoScores | Boxes:
    if isinstance(videos, Boxes):
        return Boxes({name: boxes * [1, 1, 1, 1, 1, -1] for name, boxes in videos.videos.items()})
    if isinstance(videos, Scores):
        return replace(videos, score=-videos.score)
    return {name: replace(series, score=-series.score.astype(np.float64)) for name, series in videos.items()}


def _build_source(
    videos: VideoScores | Boxes, path: Path | None, labels: Labels, layout: ScoreLayout, subset: bool
) -> ScoreSource:
    if isinstance(videos, Boxes):
        if not subset:
            require_all_videos(videos, labels)
        scores = convert_boxes_to_scores(videos, labels, layout)
        notes: list[str] = []
        labels = split_labels_by_video(labels, scores, layout, notes, ordered=False)
        card = {"frames covered": "each frame has the highest score of its boxes", "tie policy": TIE_POLICY}
        return ScoreSource(scores, labels, card=card, notes=tuple(notes), boxes=videos)
    videos, labels, layout, split_notes = split_concatenated(videos, path, labels, layout)
    videos, name_notes = normalize_video_names(videos, labels)
    aligned = align_scores(videos, labels, layout)
    return ScoreSource(
        aligned.scores,
        labels,
        card=({"frames covered": aligned.rule} if aligned.rule else {}) | {"tie policy": TIE_POLICY},
        notes=(*split_notes, *name_notes, *aligned.notes),
        offset=layout.offset or 0,
        from_arrays=isinstance(videos, dict) and all(series.start is None for series in videos.values()),
    )


def _read_run(
    run_input: "str | Path | Run", labels: Labels, layout: ScoreLayout, readout: str, select: str | None, subset: bool
) -> ScoreSource:
    from vadscore.scores.run import Run  # Parquet is slow to import, and only runs need it.
    from vadscore.scores.unusual.run_scores import UnusualRun, open_selection

    run = run_input if isinstance(run_input, Run) else open_selection(run_input, select)
    answers = run.answers(select)
    card = run.card.describe(select, readout)
    scores = answers.compute_scores(readout)
    notes = []
    if not answers.scored.all():
        card["units scored"] = f"{answers.scored.mean():.1%}, the others interpolated"
    if incomplete := run.incomplete(select):
        reasons = format_list([f"{name} ({reason})" for name, reason in incomplete.items()])
        if not subset:
            raise InputError(f"{run.path}: not scored whole: {reasons}. Pass --subset to exclude such videos")
        scores, _ = select_videos(scores, np.array([name not in incomplete for name in scores.videos], bool))
        notes.append(f"Left out, since not scored whole: {reasons}")
    if not scores.videos:
        raise InputError(f"{run.path}: no video is scored whole")
    with prefix_errors(run.path):
        check_lengths(scores, layout.lengths)
        labels = split_labels_by_video(labels, scores, layout, notes, ordered=False)
    # A file with a gap is incomplete, so the remaining gaps are those of live cameras.
    source = ScoreSource(
        scores, labels, str(run.path), card=card, notes=tuple(notes), allow_gaps=True, run_rows=(answers, run.videos)
    )
    has_regions = any(label.read_regions for label in labels.videos.values())
    if isinstance(run, UnusualRun) and has_regions and not any(video.live for video in run.videos.values()):
        return replace(source, boxes=collect_run_boxes(run, answers))
    return source
