"""Video files as a client of the scheduler: decoder threads submit windows, and the caller iterates the steps."""

import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from vadscore.engine.scoring.decoding import Boundary, DecodedItem, DecodeWarning
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Ended, FinalStep, Opened, Scored, Step
from vadscore.engine.scoring.timelines import MAX_FILE_GAP_S
from vadscore.engine.scoring.unit_stream import UnitStream
from vadscore.engine.video.change_detection import Signature
from vadscore.engine.video.windows import Window
from vadscore.store.questions import Question
from vadscore.store.records import ScoredUnit, Video

log = logging.getLogger(__name__)

DecodeFunction = Callable[[Job], Generator[list[DecodedItem], None, None]]
OpenStream = Callable[[Callable[[list[Any]], None], Callable[[BaseException], None], bool], UnitStream]

_CONTINUATION_READ_AHEAD = 256
"""Items that are decoded while the previous file is not yet submitted. They cover `MAX_LINKED_FILE_S`."""
_LOADING_READ_AHEAD = 4
_MAX_QUEUED_STEPS = 256


@dataclass(eq=False)
class _Timeline:
    """Consecutive files of one camera, which share a `UnitStream`."""

    stream: UnitStream | None = None
    reference: Signature | None = None
    """The signature of the frame that a still unit repeats."""
    end_time: float | None = None
    current: tuple[Job, Video] | None = None
    """The video whose units are being output."""


@dataclass(eq=False)
class _Task:
    job: Job
    timeline: _Timeline
    previous_submitted: threading.Event | None = None
    submitted: threading.Event = field(default_factory=threading.Event)
    is_last: bool = True


@dataclass(eq=False)
class _EndOfTimeline:
    stream: UnitStream


class FileScoring:
    """One call's jobs, from their files to their steps.

    Args:
        questions: The detector's questions.
        open_stream: Opens a `UnitStream`, given its two callbacks and `fast`.
        load_model: Called on the iterating thread once a file has opened, where Ctrl-C can interrupt it.
        device: The model's device.
        is_decoder_stateful: Whether a timeline's files need the same decoder, which carries tracks between them.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        open_stream: OpenStream,
        load_model: Callable[[], None],
        device: str,
        is_decoder_stateful: bool,
    ) -> None:
        self._questions = questions
        self._open_stream = open_stream
        self._load_model = load_model
        self._device = device
        self._is_decoder_stateful = is_decoder_stateful
        self._changed = threading.Condition()
        self._steps: deque[Step | _EndOfTimeline] = deque()
        self._streams: set[UnitStream] = set()
        self._model_loaded = threading.Event()
        self._error: BaseException | None = None
        self._is_stopped = False
        self._running_count = 0

    def iterate_steps(
        self, timelines: Sequence[Sequence[Job]], decoders: Sequence[AbstractContextManager[DecodeFunction]]
    ) -> Generator[Step, None, None]:
        """Score lists of linked jobs with one thread for each of `decoders`. Each video's steps keep their order."""
        tasks = deque(self._plan_tasks(timelines))
        threads = [
            threading.Thread(target=self._run_tasks, args=(tasks, decoder), name="decode", daemon=True)
            for decoder in decoders
        ]
        self._running_count = len(threads)
        for thread in threads:
            thread.start()
        # A finalizer also runs at interpreter exit, where an unfinished generator is closed too late.
        stop_threads = weakref.finalize(self, self._stop_threads, threads)
        try:
            while steps := self._take_steps():
                for step in steps:
                    if isinstance(step, _EndOfTimeline):
                        with self._changed:
                            self._streams.remove(step.stream)
                        step.stream.abort(wait=not self._running_count)
                        continue
                    yield step
                    if isinstance(step, Opened) and not self._model_loaded.is_set():
                        self._load_model()
                        self._model_loaded.set()
        finally:
            stop_threads()

    def _plan_tasks(self, timelines: Sequence[Sequence[Job]]) -> Iterator[list[_Task]]:
        """Each list is decoded in order by one decoder."""
        for jobs in timelines:
            timeline = _Timeline()
            tasks: list[_Task] = []
            for job in jobs:
                tasks.append(_Task(job, timeline, tasks[-1].submitted if tasks else None, is_last=job is jobs[-1]))
            yield from [tasks] if self._is_decoder_stateful else ([task] for task in tasks)

    def _take_steps(self) -> list[Step | _EndOfTimeline]:
        with self._changed:
            self._changed.wait_for(lambda: self._steps or self._error or not (self._running_count or self._streams))
            if self._error and not self._steps:
                raise self._error
            steps = list(self._steps)
            self._steps.clear()
            self._changed.notify_all()
            return steps

    def _put_steps(self, steps: Iterable[Step | _EndOfTimeline]) -> None:
        with self._changed:
            self._steps.extend(steps)
            self._changed.notify_all()

    def _record_error(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._is_stopped = True
            self._changed.notify_all()

    def _stop_threads(self, threads: Sequence[threading.Thread]) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        self._model_loaded.set()
        for stream in list(self._streams):
            stream.abort(wait=False)
        # A thread that is inside a decoder or the model when the interpreter exits would crash the process.
        for thread in threads:
            thread.join()
        for stream in self._streams:
            stream.abort()

    def _run_tasks(self, tasks: deque[list[_Task]], decoder: AbstractContextManager[DecodeFunction]) -> None:
        try:
            with decoder as decode_job, _explain_out_of_memory(self._device):
                for task in chain.from_iterable(iter(lambda: self._pop_tasks(tasks), None)):
                    try:
                        if not self._is_stopped:
                            with closing(decode_job(task.job)) as batches:
                                self._submit_task(task, batches)
                    finally:
                        task.submitted.set()
        except BaseException as error:
            self._record_error(error)
        with self._changed:
            self._running_count -= 1
            self._changed.notify_all()

    def _pop_tasks(self, tasks: deque[list[_Task]]) -> list[_Task] | None:
        with self._changed:
            return tasks.popleft() if tasks and not self._is_stopped else None

    def _submit_task(self, task: _Task, batches: Iterator[list[DecodedItem]]) -> None:
        job = task.job
        timeline = task.timeline
        first, *first_items = next(batches)
        read_ahead = [first_items]
        if isinstance(first, Opened):
            self._put_steps([first])
            self._read_ahead(batches, read_ahead, self._model_loaded, _LOADING_READ_AHEAD)
        if task.previous_submitted:
            self._read_ahead(batches, read_ahead, task.previous_submitted, _CONTINUATION_READ_AHEAD)
        if self._is_stopped:
            return
        if isinstance(first, Opened):
            self._submit_windows(job, first.video, timeline, chain(read_ahead, batches))
        else:
            assert isinstance(first, FinalStep)
            self._put_steps([first])
        if task.is_last and timeline.stream:
            timeline.stream.submit_marker(_EndOfTimeline(timeline.stream))

    def _read_ahead(
        self,
        batches: Iterator[list[DecodedItem]],
        read: list[list[DecodedItem]],
        event: threading.Event,
        max_count: int,
    ) -> None:
        """Decode up to `max_count` items into `read` while waiting for `event`."""
        count = 0
        while count < max_count and not event.is_set() and not self._is_stopped and (batch := next(batches, None)):
            read.append(batch)
            count += len(batch)
        event.wait()

    def _submit_windows(
        self, job: Job, video: Video, timeline: _Timeline, batches: Iterable[list[DecodedItem]]
    ) -> None:
        stream = timeline.stream or self._open_timeline(timeline, job.fast)
        if timeline.end_time is None or abs((video.start_time or 0.0) - timeline.end_time) > MAX_FILE_GAP_S:
            stream.reset()
            timeline.reference = None
        stream.submit_marker((job, video))
        timeline.end_time = None
        last_window = None
        starts_still = False
        for batch in batches:
            windows = []
            for item in batch:
                if isinstance(item, Window):
                    if last_window is None and starts_still and not _has_moving_region(item):
                        item = replace(item, groups=(), still=True)
                    elif job.stored and not item.still:
                        item = replace(item, stored_unit=job.get_stored_unit(item, self._questions))
                    windows.append(last_window := item)
                elif isinstance(item, Boundary):
                    starts_still = last_window is None and item.signature.repeats(timeline.reference)
                    timeline.reference = timeline.reference if starts_still else item.signature
                elif isinstance(item, DecodeWarning):
                    log.warning(item.message)
            with self._changed:
                self._changed.wait_for(lambda: len(self._steps) < _MAX_QUEUED_STEPS or self._is_stopped)
            if self._is_stopped:
                return
            stream.submit(*windows)
            if batch and isinstance(final_step := batch[-1], FinalStep):
                stream.submit_marker(final_step)
                if isinstance(final_step, Ended) and last_window and video.start_time is not None:
                    timeline.end_time = video.start_time + last_window.span.end_s

    def _open_timeline(self, timeline: _Timeline, fast: bool) -> UnitStream:
        def on_outputs(outputs: list[Any]) -> None:
            steps: list[Step | _EndOfTimeline] = []
            for output in outputs:
                if isinstance(output, tuple):
                    timeline.current = output
                elif not isinstance(output, ScoredUnit):
                    steps.append(output)
                elif timeline.current and (unit := timeline.current[0].remove_stored_answers(output)):
                    steps.append(Scored(timeline.current[1], unit))
            if steps:
                self._put_steps(steps)

        timeline.stream = self._open_stream(on_outputs, self._record_error, fast)
        with self._changed:
            self._streams.add(timeline.stream)
        return timeline.stream


def _has_moving_region(window: Window[Any]) -> bool:
    return window.scene is not None and any(region.state == "moving" for region in window.scene.regions)


def _explain_out_of_memory(device: str) -> AbstractContextManager[None]:
    if device == "cpu":
        return nullcontext()
    from vadscore.models.devices import explain_out_of_memory  # It imports torch.

    return explain_out_of_memory("decoded frames", device)
