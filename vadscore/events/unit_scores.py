"""Unit scores for the event sources that have only events, so that they can be evaluated like a question."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from vadscore.events.query import EventQuery
from vadscore.events.rules import OBJECT
from vadscore.events.sources import detect_events
from vadscore.events.sources.tamper import TAMPER
from vadscore.scores.run import Run, open_question
from vadscore.scores.unusual.run_scores import build_binary_loglik
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.questions import Question


def list_event_only_sources(metadata: DetectorMetadata) -> list[str]:
    """`offline` is not among them, since it has no frames. A stored question of the same name takes precedence."""
    names = {question.name for question in metadata.questions}
    return [source_type for source_type in (OBJECT, TAMPER) if metadata.regions and source_type not in names]


def open_event_scores(run_directory: Path, source_type: str) -> Run:
    """Return the run with one question: each unit has the score of the highest event that covers it, or else 0."""
    run = open_question(run_directory)
    rows = run.get_uncorrected_answers()
    spans_by_video = defaultdict(list)
    for detection in detect_events(EventQuery.from_options(run_directory, type=source_type)):
        for event in detection.events:
            for span in event.video_spans:
                spans_by_video[span.video_id].append((span.start_s, span.end_s, event.score))
    middles_s = (rows.start_s + rows.end_s) / 2
    score = np.zeros(len(middles_s))
    for name, low, high in zip(rows.videos, rows.offsets[:-1], rows.offsets[1:], strict=True):
        for start_s, end_s, event_score in spans_by_video[run.videos[name].id]:
            covered = score[slice(*(low + np.searchsorted(middles_s[low:high], (start_s, end_s))))]
            np.maximum(covered, event_score, out=covered)
    question = Question(source_type, f"Does an event of the type {source_type} cover this unit?")
    return run.replace_answers(question, build_binary_loglik(score))
