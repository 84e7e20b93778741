"""Training the question `learned` on one run, and storing it in that run and in others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vadscore.errors import ConflictError, InputError
from vadscore.events.learning.fit import AurocGain, fit_correction
from vadscore.events.learning.samples import FrameLabels, draw_samples, read_row_embeddings, select_background_rows
from vadscore.scores.embeddings import EMBEDDING_NORM
from vadscore.scores.learned import LEARNED_QUESTION, LearnedCorrection
from vadscore.scores.run import open_question
from vadscore.store.metadata import DetectorMetadata, read_metadata


@dataclass(frozen=True)
class TrainingResult:
    question: str
    """The name of the question that `learned` corrects."""
    anomalous: int
    """The number of anomalous samples."""
    normal: int
    """The number of normal samples."""
    videos: int
    """The number of videos that have a sample."""
    gain: AurocGain | None
    """None if a class was labelled in only one video. `learned` then scores as the question does."""
    notes: tuple[str, ...] = ()


def train_correction(
    run_directory: Path,
    other_directories: Sequence[Path],
    get_labels: Callable[[Sequence[str]], Sequence[FrameLabels | None]],
    labels_name: str,
) -> TrainingResult:
    """Fit `learned` to a run's labelled frames, and write it to that run and to `other_directories`.

    Args:
        run_directory: The labelled run.
        other_directories: Runs of the same model and first question.
        get_labels: Given the names of the run's videos, returns the labels of each, or None to leave it out.
        labels_name: Names the labels in error messages.

    Raises:
        ConflictError: A run has no embeddings, or another model or first question. No run is changed.
        InputError: The labels lack one of the two classes.
    """
    metadata = read_metadata(run_directory)
    for directory in run_directory, *other_directories:
        _require_compatible_run(directory, metadata, run_directory)
    run = open_question(run_directory)
    rows = run.answers()
    samples, background_embeddings, video_count = draw_samples(run, rows, get_labels(rows.videos))
    anomalous_count = int(samples.anomalous.sum())
    normal_count = len(samples.anomalous) - anomalous_count
    for count, class_name, hint in (
        (anomalous_count, "anomalous", "a true event"),
        (normal_count, "normal", "a false alarm, or a video as normal"),
    ):
        if not count:
            raise InputError(
                f"{labels_name}: no scored unit is marked as {class_name}, and learning needs both classes; mark {hint}"
            )
    for directory in other_directories:  # The fit can discount only the scenes that it has seen.
        other_rows = open_question(directory).get_uncorrected_answers()
        if len(background_rows := select_background_rows(other_rows)):
            other_embeddings = read_row_embeddings(directory, other_rows, background_rows)
            background_embeddings = np.concatenate([background_embeddings, other_embeddings])
    fitted = fit_correction(samples, background_embeddings)
    quantization_step = float(np.abs(fitted.weights).max()) / EMBEDDING_NORM or 1.0
    learned = LearnedCorrection(
        rows.question,
        metadata.revision,
        fitted.answer_biases,
        np.rint(fitted.weights / quantization_step),
        quantization_step / EMBEDDING_NORM,
        fitted.offset,
    )
    for directory in run_directory, *other_directories:
        learned.write_file(directory)
    return TrainingResult(rows.question.name, anomalous_count, normal_count, video_count, fitted.gain)


def _require_compatible_run(directory: Path, labelled_metadata: DetectorMetadata, labelled_directory: Path) -> None:
    metadata = read_metadata(directory)
    if not metadata.is_dual_encoder:
        raise ConflictError(
            f"{directory} has no embeddings to learn on, since {metadata.model} is a generative model. Score the "
            "footage into a new run with the default model"
        )
    if metadata.revision != labelled_metadata.revision:
        raise ConflictError(
            f"{directory} was scored by another model than {labelled_directory}: {metadata.pinned_model}"
        )
    if metadata.questions[0] != labelled_metadata.questions[0]:
        raise ConflictError(
            f"{directory} has another first question than {labelled_directory}, and `{LEARNED_QUESTION}` corrects that"
        )
    if any(question.name == LEARNED_QUESTION for question in metadata.questions):
        raise ConflictError(f"{directory} has a scored question that is named {LEARNED_QUESTION!r}")
