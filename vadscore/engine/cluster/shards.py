"""Splitting jobs into shards for the workers, and reassigning the shard of a worker that died."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path

from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Failed, FinalStep, Opened, Step
from vadscore.engine.scoring.timelines import group_into_timelines
from vadscore.errors import VadscoreError
from vadscore.store.records import ScoredUnit

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4
"""Worker deaths after which a video fails. From the second on it is scored alone, so that no other video fails too."""


@dataclass
class _VideoProgress:
    job: Job
    units: dict[int, ScoredUnit] = field(default_factory=dict)
    opened: bool = False


class PendingVideos:
    """The steps received for each unfinished video, so that another worker can resume where a dead one stopped."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._videos = {job.video.name: _VideoProgress(job) for job in jobs}
        self._attempt_counts = Counter[str]()
        self._deaths_without_progress = 0

    def __bool__(self) -> bool:
        return bool(self._videos)

    def filter_new_steps(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            progress = self._videos[step.video.name]
            if isinstance(step, FinalStep):
                del self._videos[step.video.name]
            elif isinstance(step, Opened):
                if progress.opened:
                    continue
                progress.opened = True
            elif step.unit.unit in progress.units:  # Interpolated units are computed again after a restart.
                continue
            else:
                progress.units[step.unit.unit] = step.unit
                self._deaths_without_progress = 0
            yield step

    def reassign_shard(self, shard: list[Job], worker_count: int) -> tuple[list[list[Job]], list[Failed]]:
        """Return the shards to submit again, and the failures of videos that have used up their attempts."""
        self._deaths_without_progress += 1
        if self._deaths_without_progress > MAX_ATTEMPTS * (worker_count + 1):
            raise VadscoreError("Ray's workers keep dying before they score anything; they may lack memory")
        unfinished = [self._videos[job.video.name] for job in shard if job.video.name in self._videos]
        self._attempt_counts.update(progress.job.video.name for progress in unfinished)
        attempt_count = max((self._attempt_counts[progress.job.video.name] for progress in unfinished), default=0)
        if attempt_count >= MAX_ATTEMPTS:
            videos = [self._videos.pop(progress.job.video.name).job.video for progress in unfinished]
            return [], [Failed(video, f"{video.source}: its worker died {MAX_ATTEMPTS} times") for video in videos]
        if unfinished:
            log.warning(f"A Ray worker died. Its unfinished videos ({len(unfinished)}) resume from their last units.")
        jobs = [
            replace(progress.job, stored=_merge_stored_units(progress.job, progress.units.values()))
            for progress in unfinished
        ]
        return [jobs] if attempt_count == 1 else [[job] for job in jobs], []


def _merge_stored_units(job: Job, units: Iterable[ScoredUnit]) -> dict[int, ScoredUnit]:
    stored = dict(job.stored)
    for unit in units:
        if unit.scored:
            stored_logliks = stored[unit.unit].loglik if unit.unit in stored else {}
            stored[unit.unit] = replace(unit, loglik={**stored_logliks, **unit.loglik})
    return stored


def split_into_shards(jobs: Sequence[Job], worker_count: int, link_files: bool = False) -> list[list[Job]]:
    """Return shards of decreasing size: large ones fill batches, and small ones let the workers finish together.

    With `link_files`, a camera's consecutive files stay in one shard and in order, because each continues the last.
    """
    timelines = group_into_timelines(jobs) if link_files else [[job] for job in jobs]
    sized_timelines = [(sum(map(_get_file_size, timeline)), timeline) for timeline in timelines]
    total_bytes = sum(size for size, _ in sized_timelines)
    remaining_bytes = total_bytes
    shards: list[list[Job]] = []
    capacity = 0.0
    for size, timeline in sorted(sized_timelines, key=itemgetter(0), reverse=True):
        if size > capacity:
            shards.append([])
            capacity = max(remaining_bytes / 2, total_bytes / 16) / worker_count
        shards[-1] += timeline
        capacity -= size
        remaining_bytes -= size
    return shards


def _get_file_size(job: Job) -> int:
    path = Path(job.video.source)
    return max(path.stat().st_size, 1) if path.is_file() else 1
