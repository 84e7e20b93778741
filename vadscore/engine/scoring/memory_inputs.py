"""Videos without a path: encoded bytes, file objects and frames."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Ended, Failed, Scored, Step
from vadscore.engine.scoring.resume import ScoringResult
from vadscore.engine.video.arrays import is_single_frame
from vadscore.engine.video.encoded import is_encoded
from vadscore.errors import ConflictError, InputError
from vadscore.store.background import BackgroundWriter
from vadscore.store.metadata import DetectorMetadata
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter


def classify_inputs(inputs: Any) -> tuple[Any, bool]:
    """Return `inputs`, restored if it is an iterator, and whether it is one or more paths."""
    if isinstance(inputs, str | Path):
        return inputs, True
    if is_encoded(inputs) or is_single_frame(inputs) or not isinstance(inputs, Iterable):
        return inputs, False
    iterator = iter(inputs)
    head = list(islice(iterator, 1))
    if all(isinstance(item, str | Path) for item in head):
        return [*head, *iterator], True
    return chain(head, iterator), False


def hide_source(steps: Iterable[Step], path: Path) -> Generator[Step, None, None]:
    """The steps of a temporary file, without its path."""
    for step in steps:
        if isinstance(step, Failed):
            step = replace(step, message=step.message.replace(str(path), step.video.name))
        yield replace(step, video=replace(step.video, source="", file_signature=""))


def store_new_video(
    run_directory: Path,
    metadata: DetectorMetadata,
    name: str | None,
    fast: bool,
    score_job: Callable[[Job], Generator[Step, None, None]],
) -> ScoringResult:
    """Store one video that has no file, and therefore cannot be matched with a stored one or resumed."""
    with RunWriter(run_directory, metadata) as writer:
        with writer.plan_changes():
            used_names = {*writer.videos, *writer.foreign_videos}
            if name in used_names:
                raise ConflictError(f"{run_directory} has a video named {name!r} already")
            name = name or next(name for index in count(1) if (name := f"frames-{index}") not in used_names)
            job = Job(Video(name, ""), fast)
            writer.claim_videos([job.video])
        unit_count = 0
        with closing(score_job(job)) as steps, BackgroundWriter(writer) as background:
            for step in steps:
                if isinstance(step, Scored):
                    background.submit(writer.append_unit, step.video, step.unit)
                    unit_count += 1
                elif isinstance(step, Ended):
                    background.submit(writer.finish_video, step.video)
                elif isinstance(step, Failed):
                    raise InputError(step.message)
    video = writer.videos[name]
    failures = {name: f"{name} is incomplete, and its good part is scored: {video.damage}"} if video.damage else {}
    return ScoringResult((name,), failures, unit_count, (video,))
