"""Loading a study's runs and imported scores, and assigning their videos to label files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, permutations
from pathlib import Path

import numpy as np

from vadscore.bench.alignment import ScoreLayout
from vadscore.bench.formats.text_input import prefix_errors
from vadscore.bench.labelled_rows import label_rows
from vadscore.bench.labels import Label, Labels, read_lengths
from vadscore.bench.score_rows import select_videos
from vadscore.bench.score_sources import is_run, read_detectors
from vadscore.bench.study.controls import select_main_questions
from vadscore.bench.study.detectors import Detector, disambiguate_names
from vadscore.bench.study.options import StudyOptions
from vadscore.errors import InputError, NotFoundError, VadscoreError
from vadscore.messages import format_list
from vadscore.scores.answers import Answers
from vadscore.scores.run import Run, open_run
from vadscore.scores.series import Scores
from vadscore.store.questions import Question
from vadscore.store.records import Video

MAX_LISTED_FILES = 20
"""A suggested command lists up to this many video files, and otherwise their directories."""


def load_detectors(
    paths: Sequence[Path], labels_by_file: Mapping[str, Labels], options: StudyOptions
) -> list[Detector]:
    """Load the detectors in `paths`, each with its rows for every label file that it belongs to."""
    label_files_by_path = _assign_label_files(paths, labels_by_file, options)
    return disambiguate_names(
        [detector for path in paths for detector in _load_source(path, label_files_by_path[path], options)]
    )


def filter_videos(rows: Answers | Scores, names: frozenset[str]) -> tuple[Scores, np.ndarray | slice]:
    """Return the rows of the videos in `names` and their indices in `rows`. `Answers` get a score of 0."""
    score = rows.score if isinstance(rows, Scores) else np.zeros(len(rows.start))
    scores = Scores(rows.videos, rows.offsets, rows.start, rows.end, score)
    return select_videos(scores, np.array([name in names for name in scores.videos], bool))


@dataclass(frozen=True, eq=False)
class _LabelUnion(Labels):
    """Several benchmarks' labels. Each keeps its own rules for unlisted and numbered videos."""

    members: tuple[Labels, ...] = ()

    def find(self, name: str) -> Label | None:
        return next(filter(None, (labels.find(name) for labels in self.members)), None)


def _assign_label_files(
    paths: Sequence[Path], labels_by_file: Mapping[str, Labels], options: StudyOptions
) -> dict[Path, Mapping[str, Labels]]:
    """Return the label files in which each source's videos are looked up.

    Different benchmarks can share video names, such as UCSD Ped1's and Ped2's `Test001`. A source that matches a label
    file exactly is then excluded from the label files that only other sources match exactly.
    """
    pairs = permutations(labels_by_file.values(), 2)
    if len(paths) == 1 or not any(any(map(first.find, second.videos)) for first, second in pairs):
        return dict.fromkeys(paths, labels_by_file)
    exact_files = {
        path: {name for name, labels in labels_by_file.items() if _matches_exactly(path, labels, options)}
        for path in paths
    }
    claimed_files = set().union(*exact_files.values())
    return {
        path: {
            name: labels
            for name, labels in labels_by_file.items()
            if not exact_files[path] or name in exact_files[path] or name not in claimed_files
        }
        for path in paths
    }


def _matches_exactly(path: Path, labels: Labels, options: StudyOptions) -> bool:
    """Return whether `path` has the same videos as `labels`, with compatible lengths."""
    try:
        _load_source(path, {"labels": labels}, replace(options, subset=False))
    except VadscoreError:
        return False
    return True


def _load_source(path: Path, labels_by_file: Mapping[str, Labels], options: StudyOptions) -> list[Detector]:
    """Load a generative model's run, a dual encoder's run, or the detectors of a score file."""
    if not is_run(path):
        return _load_scores(path, labels_by_file, options)
    run = open_run(path)
    with prefix_errors(path):
        stored_questions = run.card.questions
        questions = [question for question in stored_questions if not options.select or question.name in options.select]
        if not questions:
            names = format_list([question.name for question in stored_questions])
            raise NotFoundError(f"the run has none of the selected questions, only {names}")
        if not any(question.sentences for question in stored_questions):
            return [_load_generative_run(run, questions, labels_by_file, options)]
    (detector,) = _load_scores(run, labels_by_file, options, questions[0].name)
    note = "a dual encoder generates no answer, so its PROB is studied as imported scores are, and joins no mean"
    inputs = _list_input_paths(list(run.videos.values()))
    return [replace(detector, name=_get_model_name(run), notes=(*detector.notes, note), inputs=inputs)]


def _load_scores(
    path_or_run: Path | Run, labels_by_file: Mapping[str, Labels], options: StudyOptions, select: str | None = None
) -> list[Detector]:
    path = path_or_run.path if isinstance(path_or_run, Run) else path_or_run
    lengths = read_lengths(options.lengths) if options.lengths else None
    layout = ScoreLayout(lengths, options.stride, options.segments, options.offset)
    members = tuple(labels_by_file.values())
    all_labels = members[0]
    if len(members) > 1 or all_labels.is_concatenated:
        videos = {name: label for labels in members for name, label in labels.videos.items()}
        all_labels = _LabelUnion(videos, members=members)
    detectors = []
    reverse = options.reverse and not isinstance(path_or_run, Run)
    for source in read_detectors(
        path_or_run, all_labels, select=select, subset=options.subset, layout=layout, reverse=reverse
    ):
        with prefix_errors(path):
            videos_by_file, notes = _match_label_files(source.scores.videos, labels_by_file, options.subset)
        rows = {}
        for label_file, names in videos_by_file.items():
            scores, _ = filter_videos(source.scores, names)
            rows[label_file] = replace(source, scores=scores, labels=labels_by_file[label_file]).join_labels(
                options.subset
            )
        name = source.column or path.resolve().name
        detectors.append(Detector(name, path, rows, (*source.notes, *notes), description=source.card))
    return detectors


def _load_generative_run(
    run: Run, questions: Sequence[Question], labels_by_file: Mapping[str, Labels], options: StudyOptions
) -> Detector:
    if not run.videos:
        raise InputError("the run has no scores yet")
    videos_by_file, notes = _match_label_files(tuple(run.videos), labels_by_file, options.subset)
    unusable = {question: _find_unusable_videos(run, question) for question in questions}
    complete = {question: frozenset(run.videos.keys() - unusable[question].keys()) for question in questions}
    rows = {}
    for label_file, names in videos_by_file.items():
        # The main question with the most complete videos decides which videos the benchmark has.
        question = max(select_main_questions(questions), key=lambda candidate: len(complete[candidate] & names))
        reasons = [f"{name} ({reason})" for name, reason in unusable[question].items() if name in names]
        if reason_list := format_list(reasons, 3):
            if not complete[question] & names:
                raise InputError(f"no video of {label_file} is scored completely: {reason_list}")
            if not options.subset:
                raise InputError(f"not scored completely: {reason_list}. Pass --subset to leave such videos out")
            notes.append(f"Left out, since not scored completely: {reason_list}")
        scores, _ = filter_videos(run.answers(question.name), complete[question] & names)
        rows[label_file] = label_rows(scores, labels_by_file[label_file], subset=options.subset, allow_gaps=True)
    labelled_names = frozenset().union(*videos_by_file.values())
    inputs = _list_input_paths([video for name, video in run.videos.items() if name in labelled_names])
    return Detector(_get_model_name(run), run.path, rows, tuple(notes), run.card, complete, inputs)


def _find_unusable_videos(run: Run, question: Question) -> dict[str, str]:
    """Return the videos that cannot be studied under `question`, sorted by name, each with the reason."""
    answers = run.answers(question.name)
    reasons = dict.fromkeys(run.videos.keys() - set(answers.videos), "no rows")
    if answers.videos:
        is_interpolated = np.logical_or.reduceat(~answers.scored, answers.offsets[:-1])
        reason = "--fast interpolated some units, which would falsify its ties; score it again without --fast"
        reasons |= dict.fromkeys(compress(answers.videos, is_interpolated), reason)
    return dict(sorted((reasons | run.incomplete(question.name)).items()))


def _match_label_files(
    videos: Sequence[str], labels_by_file: Mapping[str, Labels], subset: bool
) -> tuple[dict[str, frozenset[str]], list[str]]:
    """Return the subset of `videos` that each label file covers, and notes on unlabelled and shared videos."""
    videos_by_file = {
        label_file: names
        for label_file, labels in labels_by_file.items()
        if (names := frozenset(filter(labels.find, videos)))
    }
    file_counts = {video: sum(video in names for names in videos_by_file.values()) for video in videos}
    unlabelled = format_list([video for video, count in file_counts.items() if count == 0])
    if not videos_by_file:
        raise InputError(f"none of the videos ({unlabelled}) has a label in {format_list(list(labels_by_file))}")
    notes = []
    if unlabelled:
        if not subset:
            raise InputError(
                f"scores but no label: {unlabelled}. Give their --labels too, or --subset to leave them out"
            )
        notes.append(f"Left out, since they have scores but no label: {unlabelled}")
    if shared := format_list([video for video, count in file_counts.items() if count > 1]):
        notes.append(f"Counted in several benchmarks, since several label files name them: {shared}")
    return videos_by_file, notes


def _get_model_name(run: Run) -> str:
    return Path(run.card.model).name or run.card.model


def _list_input_paths(videos: Sequence[Video]) -> tuple[str, ...]:
    """Return at most `MAX_LISTED_FILES` paths that contain `videos`; none if any of them is a live stream."""
    if any(video.live for video in videos):
        return ()
    sources = [video.source for video in videos]
    if len(sources) <= MAX_LISTED_FILES:
        return tuple(sources)
    directories = tuple(dict.fromkeys(str(Path(source).parent) for source in sources))
    if len(directories) <= MAX_LISTED_FILES:
        return directories
    return (os.path.commonpath(map(os.path.abspath, directories)),)
