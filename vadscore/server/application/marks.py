"""Labels from the marks that are stored in the run: their counts, their export, and learning from them."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from fastapi import APIRouter, Response
from numpy.typing import NDArray
from pydantic import BaseModel

from vadscore.events.learning.samples import FrameLabels
from vadscore.events.learning.training import train_correction
from vadscore.scores.csv_output import write_csv
from vadscore.scores.learned import LEARNED_QUESTION
from vadscore.scores.run import open_question
from vadscore.server.application.camera_settings import read_optional_metadata
from vadscore.server.dependencies import ServiceDependency
from vadscore.store.event_tables import INCIDENT, read_event_spans, read_marks
from vadscore.store.state import read_state

router = APIRouter(prefix="/api", tags=["marks"])


class MarkCounts(BaseModel):
    true_count: int
    false_count: int


class LearningBody(BaseModel):
    """AUROC is measured on held-out videos. It is null until each class is marked in two videos."""

    auroc_before: float | None = None
    auroc_after: float | None = None
    is_significant: bool = False


@router.get("/marks")
def count_marks(service: ServiceDependency) -> MarkCounts:
    """The marked incidents of the run's first question."""
    marks = {event_id: mark for *_, event_id, mark in _read_incident_marks(service.run_directory)}
    counts = Counter(marks.values())
    return MarkCounts(true_count=counts["true"], false_count=counts["false"])


@router.get("/labels.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def export_labels(service: ServiceDependency) -> Response:
    """Those marks as a label file. Its column `reviewed` lists the marked frames."""
    rows = []
    for name, labels in build_labels(service.run_directory).items():
        reviewed = ";".join(f"{start}-{end}" for start, end in labels.reviewed or ())
        for index, interval in enumerate(labels.anomalous or [(None, None)]):
            rows.append((name, *interval, None if index else reviewed))
    file = io.StringIO()
    write_csv(file, ("video", "start", "end", "reviewed"), rows)
    return Response(file.getvalue().encode(errors="surrogateescape"), media_type="text/csv")


@router.post("/learn")
def learn_from_marks(service: ServiceDependency) -> LearningBody:
    """Fit the question `learned` to those marks, as `vadscore learn` does to a label file."""
    labels = build_labels(service.run_directory)
    gain = train_correction(service.run_directory, [], lambda names: list(map(labels.get, names)), "the marks").gain
    if gain is None:
        return LearningBody()
    return LearningBody(auroc_before=gain.before, auroc_after=gain.after, is_significant=bool(gain.interval[0] > 0))


def build_labels(run_directory: Path) -> dict[str, FrameLabels]:
    """Convert the marked incidents to frame ranges, by video name. Marks whose rows were forgotten are left out."""
    marks_by_video = defaultdict(list)
    for video_id, start_s, end_s, _, mark in _read_incident_marks(run_directory):
        marks_by_video[video_id].append((start_s, end_s, mark))
    if not marks_by_video:
        return {}
    run = open_question(run_directory)
    rows = run.get_uncorrected_answers()
    labels = {}
    for name, low, high in zip(rows.videos, rows.offsets[:-1].tolist(), rows.offsets[1:].tolist(), strict=True):
        if not (marks := marks_by_video.get(run.videos[name].id)):
            continue
        midpoints_s = (rows.start_s[low:high] + rows.end_s[low:high]) / 2
        is_reviewed = np.zeros(high - low, bool)
        is_anomalous = np.zeros(high - low, bool)
        for start_s, end_s, mark in marks:
            marked_rows = slice(*np.searchsorted(midpoints_s, (start_s, end_s)))
            is_reviewed[marked_rows] = True
            is_anomalous[marked_rows] |= mark == "true"
        if is_reviewed.any():
            frames = rows.start[low:high], rows.end[low:high]
            labels[name] = FrameLabels(*(_find_frame_ranges(mask, *frames) for mask in (is_anomalous, is_reviewed)))
    return labels


def _find_frame_ranges(
    mask: NDArray[np.bool_], starts: NDArray[np.integer], ends: NDArray[np.integer]
) -> Sequence[tuple[int, int]]:
    first_rows, end_rows = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    return list(zip(starts[first_rows].tolist(), ends[end_rows - 1].tolist(), strict=True))


def _read_incident_marks(run_directory: Path) -> list[tuple[str, float, float, str, str]]:
    """Return (video ID, start, end, event ID, mark). Marks on searches and other sources say nothing of incidents."""
    if (metadata := read_optional_metadata(run_directory)) is None:
        return []
    with read_state(run_directory) as connection:
        marks = read_marks(connection)
        return [
            (*span, event_id, marks[event_id])
            for question in (metadata.questions[0].name, LEARNED_QUESTION)
            for span, event_id in read_event_spans(connection, INCIDENT, question)
            if event_id in marks
        ]
