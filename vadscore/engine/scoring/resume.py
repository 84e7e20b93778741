"""Scoring into a run directory only the units that it lacks."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from vadscore.engine.scoring.cameras import CameraResolver
from vadscore.engine.scoring.identity import find_vanished_directories, match_videos, rename_cameras
from vadscore.engine.scoring.inputs import InputListing
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.overwriting import archive_overwritten_video
from vadscore.engine.scoring.progress import Deferred, Ended, Failed, Opened, Scored, Step
from vadscore.engine.scoring.site_warnings import warn_of_ambiguous_times, warn_of_unused_tables
from vadscore.messages import format_count
from vadscore.scores.embeddings import EmbeddingClassifier, classify_rows
from vadscore.store.background import BackgroundWriter
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question
from vadscore.store.records import Video
from vadscore.store.rows import from_rows
from vadscore.store.writer import RunWriter

log = logging.getLogger(__name__)

ScoreJobs = Callable[[Sequence[Job]], Generator[Step, None, None]]
"""The scoring function of a scorer or of a cluster."""
ClassifierFactory = Callable[[Question], EmbeddingClassifier]


@dataclass(frozen=True)
class ScoringResult:
    """What one call added to a run.

    Attributes:
        videos: The names of the inputs in the run, without the deferred ones.
        failures: A message for each video, directory or link that could not be read completely, by name.
        units: The number of units that were added, including interpolated ones.
        added: The records of the videos that gained units.
        deferred: The paths of the files that a recorder is still writing, or that another process is scoring.
    """

    videos: tuple[str, ...]
    failures: Mapping[str, str]
    units: int
    added: tuple[Video, ...] = ()
    deferred: tuple[str, ...] = ()


@dataclass
class _Progress:
    """The running totals of one call, by video name."""

    failures: dict[str, str]
    unit_counts: Counter[str] = field(default_factory=Counter)
    deferred: dict[str, str] = field(default_factory=dict)
    """The source of each deferred video, or an empty string if its file has vanished."""


def score_missing_units(
    run_directory: Path,
    discovered: InputListing,
    metadata: DetectorMetadata,
    score_jobs: ScoreJobs,
    fast: bool = False,
    get_classifier: ClassifierFactory | None = None,
) -> ScoringResult:
    """Score and store the units of `discovered` that the run lacks.

    Args:
        run_directory: The run, which is created if it does not exist.
        discovered: The input files.
        metadata: The detector.
        score_jobs: Scores the videos.
        fast: Whether provisional rows suffice.
        get_classifier: Gives a dual encoder's classifier, so that a new question needs no decoding.

    Returns:
        What was added, deferred and not readable.

    Raises:
        ConflictError: The run holds another detector.
    """
    progress = _Progress(dict(discovered.failures))
    with RunWriter(run_directory, metadata) as writer:
        with writer.plan_changes():
            foreign_names = {video.source: name for name, video in writer.foreign_videos.items()}
            progress.deferred = {
                foreign_names[file.path]: file.path for file in discovered.inputs if file.path in foreign_names
            }
            inputs = [file for file in discovered.inputs if file.path not in foreign_names]
            videos = match_videos(inputs, writer, CameraResolver(metadata.cameras), discovered.camera)
            incomplete_jobs = [
                Job(video, fast, may_defer=file.relative_path is not None)
                for video, file in zip(videos, inputs, strict=True)
                if _list_missing_questions(video, writer, metadata.questions, fast)
            ]
            writer.claim_videos(job.video for job in incomplete_jobs)
        jobs = [
            resumed_job
            for job in incomplete_jobs
            if (resumed_job := _resume_job(job, writer, metadata.questions, get_classifier, progress))
        ]
        if jobs:
            with closing(score_jobs(jobs)) as steps, BackgroundWriter(writer) as background:
                for step in steps:
                    background.submit(_store_step, step, writer, progress)
        with writer.plan_changes():
            rename_cameras(writer)
    progress.failures |= find_vanished_directories(discovered.empty_directories, writer.videos.values())
    unstored_videos = (job.video for job in jobs if job.video.name not in writer.videos)
    warn_of_unused_tables(
        metadata.cameras, chain(writer.videos.values(), writer.foreign_videos.values(), unstored_videos)
    )
    return _build_result(videos, writer, progress)


def _list_missing_questions(
    video: Video, writer: RunWriter, questions: Sequence[Question], fast: bool
) -> Sequence[Question]:
    if not video.file_signature:  # The file is new or has changed.
        return questions
    if video.forgotten:
        return ()
    return [question for question in questions if not writer.is_complete(video.name, question.name, fast)]


def _resume_job(
    job: Job,
    writer: RunWriter,
    questions: Sequence[Question],
    get_classifier: ClassifierFactory | None,
    progress: _Progress,
) -> Job | None:
    """Return `job` with the video's stored units, or None once the stored embeddings have answered all `questions`."""
    video = job.video
    if not video.file_signature:
        return job
    first_question = writer.metadata.questions[0].name
    if get_classifier and writer.is_complete(video.name, first_question, job.fast):
        rows = writer.read_rows(video.name)
        for question in _list_missing_questions(video, writer, questions, job.fast):
            if writer.has_rows(video.name, question.name):
                writer.replace_rows(video.name)
            new_rows = classify_rows(rows, first_question, question.name, get_classifier(question))
            writer.append_rows(video, new_rows)
            progress.unit_counts[video.name] = len(new_rows)
        writer.finish_video(video)
        return None
    stored_units = from_rows(writer.read_rows(video.name), questions)
    scored_units = {index: unit for index, unit in stored_units.items() if unit.scored}
    # Unless every unit is selected, a unit may come out differently still or interpolated, and is then stored again.
    if len(scored_units) < len(stored_units) or (stored_units and writer.metadata.selection != "all"):
        writer.replace_rows(video.name)
    return replace(job, stored=scored_units)


def _store_step(step: Step, writer: RunWriter, progress: _Progress) -> None:
    name = step.video.name
    if isinstance(step, Scored):
        writer.append_unit(step.video, step.unit)
        progress.unit_counts[name] += 1
    elif isinstance(step, Opened):
        archive_overwritten_video(step.video, writer)
    elif isinstance(step, Ended):
        writer.finish_video(step.video)
    elif isinstance(step, Failed):
        progress.failures[name] = step.message
    elif isinstance(step, Deferred):
        progress.deferred[name] = step.video.source if step.exists else ""
        if step.exists and progress.unit_counts.pop(name, 0):
            # The hidden record matches no file, so the video is scored again, and keeps the ID that its events have.
            writer.remove_video(name, replace(writer.videos[name], forgotten=True, file_signature="", digest=""))


def _build_result(videos: Sequence[Video], writer: RunWriter, progress: _Progress) -> ScoringResult:
    names = tuple(video.name for video in videos if video.name not in progress.deferred)
    records = [writer.videos[name] for name in names if name in writer.videos]
    failures = {
        video.name: f"{video.source} is incomplete, and its good part is scored: {video.damage}"
        for video in records
        if video.damage
    }
    added = tuple(video for video in records if video.name in progress.unit_counts)
    _log_time_sources(added)
    warn_of_ambiguous_times(added)
    return ScoringResult(
        names,
        dict(sorted((failures | progress.failures).items())),
        progress.unit_counts.total(),
        added,
        tuple(filter(None, progress.deferred.values())),
    )


def _log_time_sources(videos: Sequence[Video]) -> None:
    for time_source, count in Counter(video.time_source for video in videos if video.time_source).items():
        level = logging.WARNING if "guess" in time_source else logging.INFO
        log.log(level, f"Start of {format_count(count, 'file')}: {time_source}")
    if 0 < (undated_count := sum(video.start_time is None for video in videos)) < len(videos):
        log.info(f"Start of {format_count(undated_count, 'file')}: not known")
