"""Decoding only the frames that the sampler reads, and with `fast` only the groups of pictures that have motion."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vadscore.engine.video.change_detection import ChangeDetector
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.gop_decoder import DeferredFrame, GopDecoder, Probe
from vadscore.engine.video.gops import SYNTAXES, Gop, iterate_gops
from vadscore.engine.video.local_change import LocalChangeDetector
from vadscore.engine.video.packet_sizes import count_suspect_packets, is_informative
from vadscore.engine.video.pyav import PyAVSource
from vadscore.engine.video.source import FramePlan
from vadscore.store.site import IgnoreMask

ResultT = TypeVar("ResultT")

_MAX_RETAINED_BYTES = 192 << 20
"""Of decoded frames in the groups that are read ahead. A group that needs more by itself is decoded sequentially."""
_MIN_LOCAL_CHANGE_HEIGHT = 240
"""In a smaller frame, one luma cell has so few pixels that two keyframes differ in it by their noise."""
_MAX_MISSES = 2
"""Frames decoded on demand, after which the plan is considered out of phase and every frame is decoded."""


@dataclass(eq=False)
class _GopTask:
    gop: Gop
    is_skippable: bool = False
    get_probe: Callable[[], Probe] = lambda: Probe(None, True)
    keyframe: PyAVFrame | None = None
    """Set if the group has no motion, so that its keyframe replaces all its frames."""
    planned_indices: frozenset[int] = frozenset()
    """Empty if the group must be decoded sequentially."""
    get_frames: Callable[[], dict[int, PyAVFrame] | None] = lambda: None
    retained_bytes: int = 0


class SparseSource(PyAVSource):
    """A `VideoSource` that handles each H.264 or HEVC group of pictures in one of three ways.

    - With `fast`, a group is skipped if the next keyframe equals its own, and so do the frames that its packet sizes
      point to.
    - With a plan, a closed group is decoded only as far as its planned frames require. Groups decode in parallel.
    - Any other group, or one in which an error occurs, is decoded sequentially.
    """

    def __init__(
        self,
        path: Path,
        fast: bool,
        ignore: Sequence[IgnoreMask],
        create_plan: Callable[[float], FramePlan] | None,
        thread_count: int,
        local_detector: LocalChangeDetector | None = None,
    ) -> None:
        self._fast = fast
        self._ignore = ignore
        self._local_detector = local_detector
        self._create_plan = create_plan
        self._thread_count = thread_count
        self._pool = ThreadPoolExecutor(thread_count, "gop") if thread_count > 1 else None
        super().__init__(path, headers_only=True, thread_count=0 if thread_count > 1 else 1)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        super().close()

    def _decode_frames(self) -> Generator[Any, None, None]:
        context = self._context
        if context.name not in SYNTAXES or context.field_order > 1 or not self.container.lookahead:
            yield from super()._decode_frames()
            return
        self._gop_decoder = self._create_gop_decoder()
        self._frame_bytes = context.width * context.height * 3 // 2
        timeline = self._timeline
        skipped_keyframe: PyAVFrame | None = None
        is_sequential = False
        with closing(self._schedule_tasks()) as tasks:
            for task in tasks:
                gop = task.gop
                frames = None if task.keyframe else task.get_frames()
                if task.keyframe or frames:
                    if is_sequential:
                        self._send_packet(None)
                        context.flush_buffers()
                    serials = [timeline.add_packet(timed) for timed in gop.packets]
                    for index in gop.presentation_order:
                        timeline.add_frame(serials[index], task.keyframe or self._get_frame(gop, frames, index))
                    yield from self._pop_ready_frames()
                else:
                    for index, timed in enumerate(gop.packets):
                        if skipped_keyframe and 0 < index <= gop.leading_count:  # Its references were skipped.
                            timeline.add_frame(timeline.add_packet(timed), skipped_keyframe)
                        else:
                            self._send_packet(timed)
                        if index >= gop.leading_count:
                            yield from self._pop_ready_frames()
                is_sequential = not (task.keyframe or frames)
                skipped_keyframe = task.keyframe
        if is_sequential:
            self._send_packet(None)
        yield from self._flush_frames()

    def _create_gop_decoder(self) -> GopDecoder:
        return GopDecoder(self.container)

    def _get_frame(self, gop: Gop, frames: Any, index: int) -> PyAVFrame | DeferredFrame:
        return frames.get(index) or DeferredFrame(self._gop_decoder, gop, index, frames[0])

    def _schedule_tasks(self) -> Generator[_GopTask, None, None]:
        tasks: Iterator[_GopTask] = map(_GopTask, iterate_gops(self.container))
        if self._create_plan:
            tasks = self._plan_frames(tasks, self._create_plan(self.fps))
        if self._fast:
            tasks = self._mark_still_gops(self._read_ahead(self._start_probes(tasks)))
        yield from self._read_ahead(map(self._start_decoding, tasks))

    def _plan_frames(self, tasks: Iterator[_GopTask], plan: FramePlan) -> Iterator[_GopTask]:
        period = 1 / self.fps
        frame_index = 0
        origin = None
        for task, following in _pair_with_next(tasks):
            gop = task.gop
            if gop.times:
                times = [gop.times[index] for index in gop.presentation_order if index not in gop.discarded_indices]
            else:
                times = [(frame_index + index) * period for index in range(len(gop.packets))]
            origin = times[0] if origin is None and times else origin
            if gop.is_closed and gop.is_regular and (following is None or following.gop.is_closed):
                end_time = following.gop.times[0] if following and following.gop.times else times[-1] + period
                is_sampled = plan(frame_index, np.array([*times, end_time]) - origin, following is None)
                indices = frozenset([0, *(gop.presentation_order[rank] for rank in np.flatnonzero(is_sampled))])
                if len(indices) * self._frame_bytes <= _MAX_RETAINED_BYTES:
                    task.planned_indices = indices
            frame_index += len(times)
            yield task

    def _start_probes(self, tasks: Iterator[_GopTask]) -> Iterator[_GopTask]:
        earlier_gops: deque[Gop] = deque(maxlen=2)
        was_skippable = False
        for task, following in _pair_with_next(tasks):
            gop = task.gop
            is_alone = following is None and not earlier_gops
            task.is_skippable = gop.is_random_access and gop.is_regular and not is_alone and is_informative(gop)
            if gop.is_random_access and (task.is_skippable or was_skippable):
                neighbours = [*earlier_gops, following.gop] if following else list(earlier_gops)
                count = count_suspect_packets(gop, neighbours, self.fps, following is None) if task.is_skippable else 0
                task.get_probe = self._submit_call(partial(self._gop_decoder.probe_gop, gop, count, self._ignore))
            yield task
            earlier_gops.append(gop)
            was_skippable = task.is_skippable

    def _mark_still_gops(self, tasks: Iterator[_GopTask]) -> Iterator[_GopTask]:
        is_steady = False  # Whether the last two keyframes were equal. A file's last group has only that evidence.
        for task, following in _pair_with_next(tasks):
            keyframe, has_motion = task.get_probe()
            if following is not None:
                is_steady = self._are_equal(keyframe, following.get_probe().keyframe)
            task.keyframe = keyframe if task.is_skippable and is_steady and not has_motion else None
            yield task

    def _start_decoding(self, task: _GopTask) -> _GopTask:
        if task.planned_indices and not task.keyframe and self._gop_decoder.miss_count <= _MAX_MISSES:
            task.get_frames = self._submit_call(
                partial(self._gop_decoder.decode_frames, task.gop, task.planned_indices)
            )
            task.retained_bytes = len(task.planned_indices) * self._frame_bytes
        return task

    def _submit_call(self, function: Callable[[], ResultT]) -> Callable[[], ResultT]:
        return self._pool.submit(function).result if self._pool else cache(function)

    def _read_ahead(self, tasks: Iterator[_GopTask]) -> Iterator[_GopTask]:
        max_count = 2 * self._thread_count if self._pool else 0
        queued: deque[_GopTask] = deque()
        for task in tasks:
            queued.append(task)
            while len(queued) > max_count or sum(task.retained_bytes for task in queued) > _MAX_RETAINED_BYTES:
                yield queued.popleft()
        while queued:
            yield queued.popleft()

    def _are_equal(self, first: PyAVFrame | None, second: PyAVFrame | None) -> bool:
        if first is None or second is None or first.size != second.size:
            return False
        detector = ChangeDetector(self._ignore)
        detector.is_still(first)
        if self._local_detector is None or first.size[0] < _MIN_LOCAL_CHANGE_HEIGHT:
            return detector.is_still(second)
        has_local_change = self._local_detector.has_changed(first.compute_luma(), second.compute_luma())
        return detector.is_still(second) and not has_local_change


def _pair_with_next(tasks: Iterator[_GopTask]) -> Iterator[tuple[_GopTask, _GopTask | None]]:
    return ((task, following) for task, following in pairwise(chain(tasks, [None])) if task is not None)
