"""Reading a run as scores. No model is loaded."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vadscore.errors import InputError, UsageError
from vadscore.scores.answers import Answers
from vadscore.scores.correction import correct_answers
from vadscore.scores.crops import CropIndex, ScoredCrops, find_best_tracks
from vadscore.scores.embeddings import EmbeddingClassifier, fill_unencoded_rows, merge_crop_rows, replace_loglik
from vadscore.scores.exclusions import find_tampered_spans
from vadscore.scores.learned import LEARNED_QUESTION, LearnedCorrection, read_learned
from vadscore.scores.scenes import read_scenes
from vadscore.scores.series import Scores
from vadscore.store.arrow_conversion import from_numpy, to_numpy
from vadscore.store.entries import SegmentEntry
from vadscore.store.event_tables import MarkedSpan, read_marked_spans
from vadscore.store.metadata import DetectorMetadata, read_metadata
from vadscore.store.questions import Question
from vadscore.store.reader import QuestionRows, TimeRange, join_segments, map_segments, read_rows, split_by_question
from vadscore.store.records import Video
from vadscore.store.rows import UNIT_COLUMNS, concatenate_rows, deduplicate_rows, encode_questions
from vadscore.store.segments import ALL_TIME, SegmentFile
from vadscore.store.state import STATE_FILE, read_state

Value = TypeVar("Value")

_ANSWER_COLUMNS = [*UNIT_COLUMNS, "loglik", "text"]
_COLUMNS = ["question", *_ANSWER_COLUMNS, "interpolated"]


@dataclass(frozen=True, eq=False)
class Run:
    """A snapshot of a run.

    Attributes:
        path: The run directory.
        card: The detector's metadata.
        videos: The records of the video files and live cameras, by name.
        time_range: The Unix times between which all rows were read.
        marked_spans: The extents of the marked events. Those marked true do not count towards a camera's level.
    """

    path: Path
    card: DetectorMetadata
    videos: Mapping[str, Video]
    _rows: Mapping[str, list[pa.Table]] = field(repr=False)
    """By question. The column `video` is an index into `videos`."""
    time_range: TimeRange = ALL_TIME
    marked_spans: Sequence[MarkedSpan] = ()

    def memoize(self, name: str, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, which depends only on this snapshot and `key`. Each `name` keeps its last value."""
        values = vars(self).setdefault("_memoized", {})
        stored = values.get(name)
        if stored is None or stored[0] != key:
            stored = values[name] = (key, compute())
        return stored[1]

    def answers(self, select: str | None = None) -> Answers:
        """Return the rows of one question as arrays, corrected for each camera's level if the question has one.

        Args:
            select: The name of a question. The default is the run's first.

        Returns:
            The rows, by video and in frame order.

        Raises:
            UsageError: There is no question named `select`.
        """
        rows = self.get_uncorrected_answers(select)
        return correct_answers(rows, self.videos, () if rows.question.level is None else self.excluded_spans)

    @cached_property
    def excluded_spans(self) -> list[MarkedSpan]:
        """`marked_spans`, and the spans with a tampered view as if they were marked true."""
        if not self.card.regions:
            return list(self.marked_spans)
        rows = self.get_uncorrected_answers()
        return [*self.marked_spans, *find_tampered_spans(rows, self.videos, read_scenes(self, rows, ["statistics"]))]

    def get_uncorrected_answers(self, select: str | None = None) -> Answers:
        """Return the rows of the question `select` as they are stored."""
        question = self.card.get_question(select)
        has_boxes = question.is_search and all(
            "box" in table.column_names for table in self._rows.get(question.name, ())
        )
        rows = self._get_sorted_rows(question.name, _ANSWER_COLUMNS + ["box"] * has_boxes)
        loglik = to_numpy(rows["loglik"].combine_chunks().flatten())
        if loglik.size != len(rows) * len(question.answers) or not np.isfinite(loglik).all():
            raise InputError(f"{self.path}: the rows of {question.name!r} do not fit its scale")
        names = list(self.videos)
        row_counts = np.bincount(to_numpy(rows["video"]))
        return Answers(
            question,
            tuple(names[index] for index in np.flatnonzero(row_counts).tolist()),
            np.append(0, np.cumsum(row_counts[row_counts > 0])),
            **{name: to_numpy(rows[name]) for name in UNIT_COLUMNS},
            loglik=loglik.reshape(len(rows), len(question.answers)),
            text=rows["text"],
            box=rows["box"] if has_boxes else None,
        )

    def scores(self, readout: str = "prob", select: str | None = None) -> Scores:
        """Return one score for each unit. The arguments are those of `table`."""
        return self.answers(select).compute_scores(readout)

    def table(self, readout: str = "prob", select: str | None = None) -> pa.Table:
        """Return the scores as an Arrow table.

        Args:
            readout: `prob` or `gen`.
            select: The name of a question. The default is the run's first.

        Returns:
            A row for each unit, with video, start, end, score, start_s, end_s, mass, scored, still and interpolated.

        Raises:
            UsageError: `readout` or `select` is unknown.
        """
        answers = self.answers(select)
        return pa.table(
            {
                "video": pa.array(answers.videos, pa.string()).take(answers.get_video_indices()),
                "start": answers.start,
                "end": answers.end,
                "score": answers.compute_scores(readout).score,
                "start_s": answers.start_s,
                "end_s": answers.end_s,
                "mass": answers.compute_mass(),
                "scored": answers.scored,
                "still": answers.still,
                "interpolated": self._get_sorted_rows(answers.question.name, ["unit", "interpolated"])["interpolated"],
            }
        )

    def incomplete(self, select: str | None = None) -> dict[str, str]:
        """List the video files that are damaged or only partly scored.

        Args:
            select: The name of a question. The default is the run's first.

        Returns:
            The reason, by video name.
        """
        rows = self._get_sorted_rows(self.card.get_question(select).name, ["unit", "start", "end"])
        lengths = to_numpy(rows["end"]) - to_numpy(rows["start"])
        frame_counts = np.bincount(to_numpy(rows["video"]), lengths, len(self.videos)).astype(np.int64).tolist()
        reasons = {}
        for (name, video), count in zip(self.videos.items(), frame_counts, strict=True):
            is_partial = count != video.frame_count if self.time_range == ALL_TIME else video.frame_count is None
            if not video.live and (video.damage or is_partial):
                reasons[name] = video.damage or f"only {count} of its frames are scored; run `vadscore score` again"
        return reasons

    def replace_answers(self, question: Question, loglik: NDArray[np.float32]) -> "Run":
        """Return a run whose only question is `question`, with `loglik` for the rows of this run's first."""
        rows = self._get_sorted_rows(self.card.questions[0].name, [*_ANSWER_COLUMNS, "interpolated"])
        tables = {question.name: [replace_loglik(rows, loglik)]} if len(rows) else {}
        return replace(self, card=replace(self.card, questions=(question,)), _rows=tables)

    def _get_sorted_rows(self, question: str, columns: list[str]) -> pa.Table:
        if not (tables := self._rows.get(question)):
            return concatenate_rows([], columns).append_column("video", pa.nulls(0, pa.int32()))
        return _sort_rows([table.select([*columns, "video"]) for table in tables])


def open_run(path: str | Path) -> Run:
    """Read all questions of a run. Other processes may write to it meanwhile.

    Args:
        path: The run directory, of any format. It may be read-only.

    Returns:
        A snapshot, held in memory.

    Raises:
        NotFoundError: `path` is not a run.
        InputError: A file of the run is damaged, or has a later format.
    """
    path = Path(path)
    if learned := read_learned(path, read_metadata(path)):
        videos, rows = _read_learned_rows(path, learned, None, ALL_TIME)
    else:
        videos, rows = read_rows(path, None, ALL_TIME, partial(_read_columns, has_boxes=True))
    metadata = read_metadata(path)  # Read after the rows, so that it lists every question that has rows.
    if learned:
        metadata = replace(metadata, questions=(*metadata.questions, learned.question))
    return Run(path, metadata, videos, rows, ALL_TIME, _read_marked_spans(path))


def open_question(path: str | Path, select: str | None = None, time_range: TimeRange = ALL_TIME) -> Run:
    """Read only the question `select`, by default the first, and only the segments that overlap `time_range`."""
    path = Path(path)
    metadata = read_metadata(path)
    stored_names = [question.name for question in metadata.questions]
    if select not in (None, *stored_names) and (learned := read_learned(path, metadata)):
        metadata = replace(metadata, questions=(*metadata.questions, learned.question))
        if select == LEARNED_QUESTION:
            videos, rows = _read_learned_rows(path, learned, [learned.base_question.name], time_range)
            return Run(
                path,
                replace(metadata, questions=(learned.question,)),
                videos,
                rows,
                time_range,
                _read_marked_spans(path),
            )
    try:
        question = metadata.get_question(select)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    videos, rows = read_rows(path, [question.name], time_range, partial(_read_columns, has_boxes=question.is_search))
    return Run(path, replace(metadata, questions=(question,)), videos, rows, time_range, _read_marked_spans(path))


def open_with_classifier(
    path: Path, question: Question, classifier: EmbeddingClassifier, time_range: TimeRange = ALL_TIME
) -> Run:
    """Read a run with `question` as its only question, which `classifier` answers from the stored embeddings."""
    metadata = read_metadata(path)
    first_question = metadata.questions[0].name

    crop_query = classifier.get_crop_query() if metadata.regions and classifier.get_crop_query else None

    def classify_segment(file: SegmentFile) -> tuple[list[SegmentEntry], pa.Table, ScoredCrops | None]:
        rows = file.read_rows(["question", *UNIT_COLUMNS, "text", "interpolated", "motion"])
        rows = classifier.append_loglik(rows, first_question, file.iterate_embeddings(classifier.width))
        entries = file.read_entries()
        return (
            entries,
            rows,
            _read_crop_index(file, entries).score_crops(crop_query, file.batch_size) if crop_query else None,
        )

    segments = map_segments(path, classify_segment, time_range)
    best_tracks = find_best_tracks([crops for _, _, crops in segments if crops])
    question_segments: list[tuple[list[SegmentEntry], QuestionRows]] = []
    row_count = 0
    for entries, rows, _ in segments:
        # Each row's position among all rows finds its best track again once the rows are filtered and sorted.
        rows = rows.append_column("position", from_numpy(np.arange(row_count, row_count + len(rows)), pa.int64()))
        row_count += len(rows)
        question_segments.append((entries, split_by_question(rows, entries, [first_question])))
    videos, tables = join_segments(question_segments)
    question_rows = {}
    if rows := _sort_rows(tables[first_question]) if tables else None:
        rows = fill_unencoded_rows(rows, to_numpy(rows["video"]))
        if crop_query:
            positions = to_numpy(rows["position"])
            log_odds, boxes = (
                np.concatenate(parts).take(positions, axis=0) for parts in zip(*best_tracks, strict=True)
            )
            rows = merge_crop_rows(rows, log_odds, boxes)
        question_rows[question.name] = [rows]
    return Run(
        path, replace(metadata, questions=(question,)), videos, question_rows, time_range, _read_marked_spans(path)
    )


def read_embeddings(path: Path, units: Mapping[str, Collection[int]]) -> dict[tuple[str, int], NDArray[np.int16]]:
    """Return the stored embeddings of `units`, a mapping from video name to unit indices, by name and unit index."""
    first_question = read_metadata(path).questions[0].name

    def read_segment(file: SegmentFile) -> dict[tuple[str, int], NDArray[np.int16]]:
        rows = file.read_rows(["question", "unit"])
        question_names, question_indices = encode_questions(rows)
        if first_question not in question_names:
            return {}
        is_first_question = question_indices == question_names.index(first_question)
        unit_indices = to_numpy(rows["unit"])
        units_by_row: dict[int, tuple[str, int]] = {}
        for entry in file.read_entries():
            if entry.video and (name := entry.video.name) in units:
                indices = np.arange(entry.offset, entry.offset + entry.row_count)
                indices = indices[is_first_question[indices] & np.isin(unit_indices[indices], list(units[name]))]
                units_by_row |= {index: (name, int(unit_indices[index])) for index in indices.tolist()}
        return {units_by_row[index]: embedding for index, embedding in file.read_embeddings(units_by_row)}

    return {key: embedding for part in map_segments(path, read_segment) for key, embedding in part.items()}


def _read_marked_spans(path: Path) -> list[MarkedSpan]:
    if not (path / STATE_FILE).exists():  # There are no marks, and `read_state` would import the whole run.
        return []
    with read_state(path) as connection:
        return read_marked_spans(connection)


def _read_crop_index(file: SegmentFile, entries: list[SegmentEntry]) -> CropIndex:
    def build_index() -> CropIndex:
        rows = file.decode_rows(["regions", "region_embeddings"])
        # A track continues through its camera's consecutive files, and its number is unique only for that camera.
        cameras = [(entry.video and entry.video.camera_id) or entry.key for entry in entries]
        return CropIndex.from_rows(rows, cameras, [entry.row_count for entry in entries])

    return file.memoize("crop index", build_index, lambda index: index.size_bytes)


def _read_columns(file: SegmentFile, has_boxes: bool) -> pa.Table:
    return file.read_rows(_COLUMNS + ["box"] * has_boxes)


def _sort_rows(tables: list[pa.Table]) -> pa.Table:
    rows = concatenate_rows(tables)
    return deduplicate_rows(rows, to_numpy(rows["video"]))


def _read_learned_rows(
    path: Path, learned: LearnedCorrection, questions: Collection[str] | None, time_range: TimeRange
) -> tuple[dict[str, Video], dict[str, list[pa.Table]]]:
    """Read the rows of `questions`, and derive those of the question `learned` from its base question's."""
    base_question = learned.base_question.name
    width = len(learned.weights)
    classifier = EmbeddingClassifier(width, 1, lambda embeddings, _: learned.compute_shifts(embeddings)[:, None])

    def read_with_shifts(file: SegmentFile) -> pa.Table:
        rows = file.read_rows([*_COLUMNS, "motion", "box"])
        shifts = classifier.append_loglik(rows.drop_columns("loglik"), base_question, file.iterate_embeddings(width))
        return rows.append_column("shift", shifts["loglik"]).append_column("has_embedding", shifts["has_embedding"])

    videos, tables = read_rows(path, questions, time_range, read_with_shifts)
    if base_question in tables:
        rows = _sort_rows(tables[base_question])
        loglik = to_numpy(rows["loglik"].combine_chunks().flatten()).reshape(len(rows), -1)
        shifts = to_numpy(rows["shift"].combine_chunks().flatten())
        rows = replace_loglik(rows, learned.correct_loglik(loglik, shifts))
        tables[LEARNED_QUESTION] = [fill_unencoded_rows(rows, to_numpy(rows["video"]))]
    return videos, tables
