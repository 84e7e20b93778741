"""Extracts events from their source files, as browser-compatible clips and as thumbnails."""

import logging
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from vadscore.engine.clips.encoding import ClipSpec, FrameWriter, open_writer
from vadscore.engine.clips.excerpts import Excerpt, ExcerptLocator, ExcerptPart
from vadscore.engine.clips.seek import MIN_SEEK_DISTANCE_S, can_seek, iter_frames_from
from vadscore.engine.clips.source_files import SourceFileLocator
from vadscore.errors import InputError, UsageError
from vadscore.events.grouping import Event, ScoreCurves
from vadscore.kernels.threads import resolve_thread_count
from vadscore.scores.run import Run
from vadscore.store.files import compute_key, remove_temporary_files

log = logging.getLogger(__name__)

MARGIN_S = 5.0
"""The context before and after an event. It equals a generative model's window around a unit at 30 fps."""
WORKER_COUNT = min(8, resolve_thread_count())


def cut_events(
    run: Run, events: Sequence[Event], output_directory: str | Path, source_files: SourceFileLocator | None = None
) -> list[Path | None]:
    """Write a full-resolution H.264 clip of each event, with its box and zone.

    Args:
        run: The run that contains `events`.
        events: Events of one question, in rank order.
        output_directory: Where to write the clips. It is created if necessary.
        source_files: Locates the source files if they have moved.

    Returns:
        The path of each event's clip, or None, with a logged warning, if its source file is missing or has changed.

    Raises:
        UsageError: `events` do not belong to a single question of `run`.
    """
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    remove_temporary_files(output_directory, "*.mp4")
    locator = ExcerptLocator(_load_event_curves(run, events), source_files or SourceFileLocator(), run)
    paths = []
    excerpts: dict[Path, Excerpt] = {}
    failures: dict[Path, str] = {}
    for rank, event in enumerate(events, 1):
        # The name is reduced to safe characters, and the key keeps the file names unique.
        name = re.sub(r"\W+", "-", event.video)[-40:].strip("-")
        key = compute_key(event.video, run.videos[event.video].digest, event.start, event.end)[:6]
        paths.append(path := output_directory / f"{rank:03}_{name}_{event.start_s:.0f}s_{key}.mp4")
        try:
            excerpts[path] = locator.locate_interval(event, event.start_s - MARGIN_S, event.end_s + MARGIN_S)
        except InputError as error:
            failures[path] = str(error)
    failures |= write_excerpts(excerpts)
    for failure in dict.fromkeys(failures.values()):
        log.warning(f"no clips: {failure}")
    return [None if path in failures else path for path in paths]


def _load_event_curves(run: Run, events: Sequence[Event]) -> ScoreCurves:
    """Load the curves of the first question that covers all videos of `events`."""
    video_names = {name for event in events for name in (event.video, *event.later_videos)}
    for question in run.card.questions:
        if video_names <= set((rows := run.get_uncorrected_answers(question.name)).videos):
            return ScoreCurves.from_answers(rows, videos=run.videos)
    raise UsageError(f"events must belong to a single question of {run.path}")


def write_excerpts(excerpts: Mapping[Path, Excerpt]) -> dict[Path, str]:
    """Write each excerpt to its path. Returns an error message for each path that failed."""
    specs_by_parts = defaultdict(list)
    for path, excerpt in excerpts.items():
        specs_by_parts[excerpt.parts].append(
            ClipSpec(path, excerpt.start_s, excerpt.end_s, excerpt.longest_side, excerpt.annotation)
        )

    def write_group(parts: tuple[ExcerptPart, ...]) -> dict[Path, str]:
        try:
            if len(parts) == 1:
                write_clips(parts[0].path, specs_by_parts[parts], parts[0].length_s)
            else:
                for spec in specs_by_parts[parts]:
                    _write_multi_file_clip(parts, spec)
        except InputError as error:
            return {spec.path: str(error) for spec in specs_by_parts[parts]}
        return {}

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        return {
            path: message for failures in pool.map(write_group, specs_by_parts) for path, message in failures.items()
        }


def write_clips(source: Path, specs: Sequence[ClipSpec], length_s: float | None = None) -> None:
    """Write `specs` from `source`, decoding no frame twice. With the scored `length_s`, it may seek between them."""
    pending_specs = deque(sorted(specs, key=lambda spec: spec.start_s))
    may_seek = bool(pending_specs) and pending_specs[-1].start_s >= MIN_SEEK_DISTANCE_S and can_seek(source, length_s)
    while pending_specs:
        with ExitStack() as stack:
            frames = stack.enter_context(
                closing(iter_frames_from(source, pending_specs[0].start_s if may_seek else 0.0))
            )
            writers: dict[ClipSpec, FrameWriter] = {}
            pending_count = len(pending_specs)
            for frame, until_s in frames:
                while pending_specs and pending_specs[0].start_s < until_s:
                    spec = pending_specs.popleft()
                    writers[spec] = stack.enter_context(closing(open_writer(spec)))
                for spec, writer in list(writers.items()):
                    writer.send((frame, until_s))
                    if spec.end_s <= until_s:
                        next(writers.pop(spec), None)
                should_seek = (
                    may_seek
                    and len(pending_specs) < pending_count
                    and pending_specs
                    and pending_specs[0].start_s > until_s + MIN_SEEK_DISTANCE_S
                )
                if not writers and (should_seek or not pending_specs):
                    break
            else:
                for writer in writers.values():
                    next(writer, None)
                if pending_specs:
                    raise InputError(
                        f"{source}: the file ends before second {pending_specs[0].start_s:.1f}, which was scored"
                    )


def _write_multi_file_clip(parts: Sequence[ExcerptPart], spec: ClipSpec) -> None:
    """Concatenate `parts`. The last frame is held during a gap, and an overlap is cut from the earlier file."""
    with closing(open_writer(spec)) as writer:
        for part, end_s in zip(parts, [*(later_part.shift_s for later_part in parts[1:]), spec.end_s], strict=True):
            start_s = spec.start_s - part.shift_s
            may_seek = start_s >= MIN_SEEK_DISTANCE_S and can_seek(part.path, part.length_s)
            with closing(iter_frames_from(part.path, start_s if may_seek else 0.0)) as frames:
                for frame, until_s in frames:
                    writer.send(
                        (frame.with_timestamp(part.shift_s + frame.seconds), min(part.shift_s + until_s, end_s))
                    )
                    if part.shift_s + until_s >= end_s:
                        break
        next(writer, None)
