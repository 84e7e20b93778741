"""`vadscore baseline`: taking all of a run's footage as normal."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np

from vadscore.errors import ConflictError, InputError
from vadscore.messages import format_list
from vadscore.scores.run import open_question
from vadscore.scores.unusual.baseline_file import get_camera_key, read_baselines, write_baselines
from vadscore.scores.unusual.counts import DAY_S, BaselineCounts
from vadscore.scores.unusual.monitor import MAX_CROPS
from vadscore.scores.unusual.run_scores import iterate_timelines, require_regions
from vadscore.store.metadata import read_metadata
from vadscore.store.reader import read_videos

_CHUNK_UNITS = 4096


@dataclass(frozen=True)
class BaselineResult:
    units: dict[str, int]
    """The number of normal units by camera name. Videos without a camera have the name ""."""
    notes: tuple[str, ...]


def baseline(run: str | PathLike[str], *, into: Iterable[str | PathLike[str]] = ()) -> BaselineResult:
    """Take all footage of a run as normal, by camera. Events marked true and tampered units are left out.

    Args:
        run: A run with regions. It gains the baselines, and keeps those that it has for other cameras.
        into: More runs of the same model that gain them. Cameras are matched by name; if `run` and such a run each have
            one camera, the names need not agree.

    Returns:
        What was counted, and notes on cameras that got no baseline.

    Raises:
        ConflictError: A run has no regions, another model, or no camera in common with `run`.
        InputError: `run` has no footage.
    """
    run_directory = Path(run)
    metadata = read_metadata(run_directory)
    require_regions(run_directory, metadata)
    counts_by_camera = _count_footage(run_directory)
    updates = {run_directory: counts_by_camera}
    notes = []
    for directory in map(Path, [into] if isinstance(into, str | PathLike) else into):
        other = read_metadata(directory)
        require_regions(directory, other)
        if (other.model, other.revision) != (metadata.model, metadata.revision):
            raise ConflictError(f"{directory} has the model {other.model}, whose crops do not compare with {run}'s")
        cameras = {get_camera_key(video) for video in read_videos(directory).values()}
        updates[directory] = counts_by_camera
        if len(cameras) == len(counts_by_camera) == 1:
            updates[directory] = counts_by_camera | dict(zip(cameras, counts_by_camera.values(), strict=True))
        if unmatched := sorted(cameras - updates[directory].keys()):
            names = format_list([name or "videos without a camera" for name in unmatched])
            if len(unmatched) == len(cameras):
                raise ConflictError(f"{run} has no footage of any camera of {directory} ({names}); score with --camera")
            notes.append(f"{directory}: no baseline for {names}, which keep their own past")
    existing = {directory: _read_existing_counts(directory) for directory in updates}
    for directory, counts in updates.items():
        write_baselines(directory, existing[directory] | counts)
    return BaselineResult({camera: counts.unit_count for camera, counts in counts_by_camera.items()}, tuple(notes))


def _read_existing_counts(run_directory: Path) -> dict[str, BaselineCounts]:
    return {camera: existing.counts for camera, existing in read_baselines(run_directory).items()}


def _count_footage(run_directory: Path) -> dict[str, BaselineCounts]:
    run = open_question(run_directory)
    totals: dict[str, BaselineCounts] = defaultdict(lambda: BaselineCounts(MAX_CROPS))
    observed_hours: dict[str, set[int]] = defaultdict(set)
    for video, _, batch in iterate_timelines(run, run.get_uncorrected_answers()):
        camera = get_camera_key(video)
        for start, stop in pairwise([*range(0, len(batch.times), _CHUNK_UNITS), len(batch.times)]):
            totals[camera].add_units(batch.select_units(start, stop))
        if video.start_time is not None:
            observed_hours[camera] |= set((batch.times[~batch.excluded] // 3600).astype(np.int64).tolist())
    for camera, counts in totals.items():
        hours = np.array(list(observed_hours[camera]), np.int64) % round(DAY_S / 3600)
        counts.observed_days = np.bincount(hours, minlength=24)
    if not totals:
        raise InputError(f"{run_directory} has no scored footage")
    return dict(totals)
