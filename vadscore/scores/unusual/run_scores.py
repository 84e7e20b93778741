"""`--select unusual`: a run's scores against its baselines, as a question without stored rows."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import ConflictError
from vadscore.scores.answers import Answers
from vadscore.scores.correction import find_true_event_rows
from vadscore.scores.run import Run, open_question
from vadscore.scores.scenes import read_scenes
from vadscore.scores.timelines import Timelines
from vadscore.scores.unusual.baseline_file import get_camera_key, read_baselines
from vadscore.scores.unusual.batches import SCENE_COLUMNS, UnitBatch
from vadscore.scores.unusual.counts import DAY_S
from vadscore.scores.unusual.monitor import HISTORY_DAYS, UnusualMonitor, UnusualScores
from vadscore.store.metadata import DetectorMetadata, read_metadata
from vadscore.store.questions import Question
from vadscore.store.reader import TimeRange
from vadscore.store.records import Video
from vadscore.store.segments import ALL_TIME

UNUSUAL = "unusual"
_MIN_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class UnusualRun(Run):
    parts: tuple[tuple[np.ndarray, UnusualScores], ...] = ()
    """The scores of consecutive units with their row indices, from which each unit's box can be derived."""


def has_unusual_scores(metadata: DetectorMetadata) -> bool:
    """Return whether `--select unusual` means these scores: a stored question of that name takes precedence."""
    return metadata.regions and all(question.name != UNUSUAL for question in metadata.questions)


def require_regions(run_directory: Path, metadata: DetectorMetadata) -> None:
    if not metadata.regions:
        raise ConflictError(
            f"{run_directory} was scored without regions, so it has no baseline and no {UNUSUAL} scores. "
            "Score the footage into a new run with the default model"
        )


def open_selection(path: str | Path, select: str | None = None, time_range: TimeRange = ALL_TIME) -> Run:
    """As `open_question`, and `select` may also be `unusual`."""
    path = Path(path)
    if select != UNUSUAL or any(question.name == UNUSUAL for question in read_metadata(path).questions):
        return open_question(path, select, time_range)
    require_regions(path, read_metadata(path))
    run = open_question(path, None, (time_range[0] - (HISTORY_DAYS + 1) * DAY_S, time_range[1]))
    rows = run.get_uncorrected_answers()
    baselines = read_baselines(path)
    score = np.zeros(len(rows.unit))
    parts = []
    for video, row_indices, batch in iterate_timelines(run, rows):
        start = 0
        for part in UnusualMonitor(baselines.get(get_camera_key(video))).add_units(batch):
            parts.append((row_indices[start : start + len(part.score)], part))
            score[parts[-1][0]] = part.score
            start += len(part.score)
    origin = "named baseline" if baselines else "own past"
    question = Question(UNUSUAL, f"Is this unlike the camera's {origin}?")
    derived = run.replace_answers(question, build_binary_loglik(score))
    return UnusualRun(**{field.name: getattr(derived, field.name) for field in fields(Run)}, parts=tuple(parts))


def build_binary_loglik(score: NDArray[np.float64]) -> NDArray[np.float32]:
    """The log-likelihoods [units, 2] whose `prob` readout is `score`."""
    return np.log(np.column_stack([1 - score, score]).clip(_MIN_PROBABILITY)).astype(np.float32)


def iterate_timelines(run: Run, rows: Answers) -> Iterator[tuple[Video, np.ndarray, UnitBatch]]:
    """Yield each timeline's first video, the indices of its units in `rows`, and those units."""
    if not rows.videos:
        return
    timelines = Timelines.from_answers(rows, run.videos)
    order = rows.get_row_indices(timelines.order)
    ordered = rows.take(order)
    times = np.repeat(timelines.start_times, np.diff(ordered.offsets)) + ordered.start_s
    excluded = find_true_event_rows(ordered, run.videos, run.excluded_spans)
    batch = UnitBatch.from_scenes(read_scenes(run, ordered, SCENE_COLUMNS), times, excluded)
    for first_video, end_video in pairwise(timelines.offsets.tolist()):
        start, stop = ordered.offsets[[first_video, end_video]].tolist()
        yield run.videos[ordered.videos[first_video]], order[start:stop], batch.select_units(start, stop)
