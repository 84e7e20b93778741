"""The entry point `learn`. It matches a label file to a run's videos; `vadscore.events.learning` does the training."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from vadscore.bench.label_matching import match_labels
from vadscore.bench.labels import Label, LabelsLike, load_labels
from vadscore.errors import InputError
from vadscore.events.learning.samples import FrameLabels
from vadscore.events.learning.training import TrainingResult, train_correction
from vadscore.messages import format_list


def learn(
    run: str | Path, labels: LabelsLike, *, into: Iterable[str | Path] | str | Path = (), intervals: str | None = None
) -> TrainingResult:
    """Add the question `learned` to a run, replacing any earlier one.

    Args:
        run: The run directory. Its model must be a dual encoder.
        labels: A label file, or any labels that `evaluate` takes. Videos without a label are left out. In the others,
            frames outside the intervals are normal, as far as they were reviewed.
        into: Other runs of the same model and first question, which also get `learned`.
        intervals: How the intervals count: "half-open", "inclusive" or "one-based". The default is the format's own.

    Returns:
        The number of samples, and the AUROC before and after on held-out videos.

    Raises:
        InputError: The labels are for another run, or lack anomalous or normal units.
        ConflictError: A run has no embeddings, or another model or first question.
    """
    loaded_labels = load_labels(labels, intervals)
    labels_name = str(loaded_labels.path or "the labels")
    unmatched_names = set(loaded_labels.videos)

    def match_videos(video_names: Sequence[str]) -> list[FrameLabels | None]:
        if not any(map(loaded_labels.find, video_names)):
            raise InputError(
                f"{labels_name} has no video of {run}, so it is for another run: the labels have "
                f"{format_list(list(loaded_labels.videos), 3)}, and the run has {format_list(video_names, 3) or 'none'}"
            )
        matches, _ = match_labels(tuple(video_names), loaded_labels, subset=True)
        unmatched_names.difference_update(label.name for label in matches if label)
        return [_convert_label(label) if label else None for label in matches]

    other_directories = list(map(Path, [into] if isinstance(into, str | Path) else into))
    result = train_correction(Path(run), other_directories, match_videos, labels_name)
    notes = loaded_labels.notes
    if unmatched_names:
        notes += (f"Left out, since {run} has no scores for them: {format_list(sorted(unmatched_names))}",)
    return replace(result, notes=notes)


def _convert_label(label: Label) -> FrameLabels:
    anomalous = [(interval.start, interval.end) for interval in label.intervals]
    reviewed = None if label.reviewed is None else [(interval.start, interval.end) for interval in label.reviewed]
    return FrameLabels(anomalous, reviewed)
