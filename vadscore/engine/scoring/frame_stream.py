"""A stream to which a program pushes frames, and from which it reads scored units."""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Self

import av

from vadscore.engine.scoring.sampler_factory import SamplerFactory
from vadscore.engine.scoring.sampling import DEFAULT_SAMPLING_FPS, Sampler
from vadscore.engine.scoring.unit_stream import UnitStream
from vadscore.engine.video.arrays import MemoryFrame, convert_frames, require_fps
from vadscore.errors import ConflictError, UsageError
from vadscore.scores.correction import UnitCorrection
from vadscore.store.records import ScoredUnit

_END = object()


class FrameStream:
    """One timeline of frames, made by `Scorer.stream`. Every method may be called from any thread.

    Iterating it yields the units in order, and blocks until the next one is scored or the stream is closed. A `with`
    block closes it.
    """

    def __init__(
        self,
        sampler_factory: SamplerFactory,
        open_stream: Callable[[Callable[[list[Any]], None], Callable[[BaseException], None]], UnitStream],
        fps: float | None,
    ) -> None:
        self._sampler_factory = sampler_factory
        self._fps = None if fps is None else require_fps(fps)
        self._sampler: Sampler | None = None
        self._first_timestamp: float | None = None
        self._last_seconds = -math.inf
        self._is_closed = False
        self._push_lock = threading.Lock()
        self._changed = threading.Condition()
        self._outputs: deque[Any] = deque()
        self._error: BaseException | None = None
        self._submitted_count = 0
        self._output_count = 0
        self._correct_unit = UnitCorrection()
        self._stream = open_stream(self._handle_outputs, self._handle_error)

    def push(self, frame: Any, timestamp: float | None = None) -> None:
        """Add the next frame. This blocks only while the model is two batches behind.

        Args:
            frame: An `av.VideoFrame`, a Pillow image, an encoded image as bytes or a file object, or RGB bytes as an
                array or tensor, channels first or last. A 4-dimensional array holds consecutive frames at `fps`.
            timestamp: Seconds on any clock. Without it, a frame follows the previous one at the stream's `fps`; if
                there is none, an `av.VideoFrame` has its own time.

        Raises:
            UsageError: `frame` has another type or shape, or `timestamp` is missing or below the previous one.
            ConflictError: The stream is closed.
        """
        if timestamp is None and self._fps is None and isinstance(frame, av.VideoFrame):
            timestamp = frame.time
        frames = convert_frames(frame)
        with self._push_lock:
            self._raise_error()
            if self._is_closed:
                raise ConflictError("the stream is closed")
            for index, converted in enumerate(frames):
                self._push_frame(converted, None if index else timestamp)

    def poll(self, wait: bool = False) -> list[ScoredUnit]:
        """Take the units that are ready.

        Args:
            wait: Whether to wait first for every unit whose frames have been pushed. With `fast`, that can last until
                further frames are pushed.

        Returns:
            The units in order, each only once.
        """
        with self._changed:
            submitted_count = self._submitted_count
            self._changed.wait_for(lambda: not wait or self._error or self._output_count >= submitted_count)
            if not self._outputs:
                self._raise_error()
            units = []
            while self._outputs and self._outputs[0] is not _END:
                units.append(self._correct_unit(self._outputs.popleft()))
            return units

    def close(self) -> None:
        """Score the remaining frames, and wait for their units, which can still be read afterwards."""
        with self._push_lock:
            if not self._is_closed:
                self._is_closed = True
                try:
                    self._submit_windows(self._sampler.finish() if self._sampler else [])
                    self._stream.close()
                finally:
                    self._end_outputs()
        self._raise_error()

    def __iter__(self) -> Iterator[ScoredUnit]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._outputs or self._error)
                if not self._outputs or self._outputs[0] is _END:
                    self._raise_error()
                    return
                unit = self._correct_unit(self._outputs.popleft())
            yield unit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        elif not sys.is_finalizing():
            self._is_closed = True
            self._end_outputs()

    def _push_frame(self, frame: MemoryFrame, timestamp: float | None) -> None:
        if self._sampler is None:
            self._sampler = self._sampler_factory.create_sampler(
                frame.size, self._fps or DEFAULT_SAMPLING_FPS, force_by_time=self._fps is None
            )
        sampler = self._sampler
        if timestamp is None:
            if self._fps is None:
                raise UsageError("a frame needs a timestamp, since the stream has no fps")
            is_even = self._first_timestamp is None
            seconds = sampler.frame_count / self._fps if is_even else self._last_seconds + 1 / self._fps
        else:
            origin = self._first_timestamp
            if origin is None:
                origin = timestamp - sampler.frame_count / (self._fps or math.inf)
            seconds = timestamp - origin
            if not (math.isfinite(seconds) and seconds >= self._last_seconds):
                raise UsageError(f"timestamp must be finite and not below the previous one, got {timestamp}")
            self._first_timestamp = origin
        self._last_seconds = seconds
        windows = sampler.push(frame.with_timestamp(seconds))
        if self._fps is not None:
            is_even = self._first_timestamp is None
            windows += sampler.expect_frame(sampler.frame_count / self._fps if is_even else seconds + 1 / self._fps)
        self._submit_windows(windows)

    def _submit_windows(self, windows: list[Any]) -> None:
        if windows:
            for window in windows:
                if self._sampler_factory.samples_one_frame:
                    window.load_pixels()
            self._stream.submit(*windows)
            self._submitted_count += len(windows)

    def _end_outputs(self) -> None:
        self._stream.abort()
        with self._changed:
            self._outputs.append(_END)
            self._output_count = self._submitted_count
            self._changed.notify_all()

    def _handle_outputs(self, units: list[Any]) -> None:
        with self._changed:
            if not self._error:
                self._outputs.extend(units)
                self._output_count += len(units)
                self._changed.notify_all()

    def _handle_error(self, error: BaseException) -> None:
        with self._changed:
            self._error = error
            self._changed.notify_all()

    def _raise_error(self) -> None:
        if self._error:
            raise self._error
