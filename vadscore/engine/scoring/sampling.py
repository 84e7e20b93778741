"""From a stream of frames to each unit's window of samples, in one pass and in bounded memory."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from vadscore.engine.video.change_detection import Signature, mask_pixels
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.gop_decoder import DeferredFrame
from vadscore.engine.video.rotation import rotate_frame
from vadscore.engine.video.source import Frame, Pixels, VideoSource
from vadscore.engine.video.windows import MAX_WINDOW_FRAMES, Group, Prompt, Sample, Sampling, Window
from vadscore.scores.series import FRAMES_PER_UNIT
from vadscore.store.records import Span
from vadscore.store.site import IgnoreMask

NATIVE_FPS_RANGE = (23.0, 31.0)
"""Video within these rates is sampled by frame index, as in the benchmarks' protocols."""
DEFAULT_SAMPLING_FPS = 30.0
TIMESTAMP_TOLERANCE_S = 1e-3
"""Some containers round timestamps to milliseconds."""
MIDDLE_TICK = FRAMES_PER_UNIT // 2


def get_sampling_rate(native_fps: float, requested_fps: float | None, by_time: bool) -> float | None:
    """The rate at which frames are sampled by timestamp, or None to sample by frame index."""
    is_native = NATIVE_FPS_RANGE[0] <= round(native_fps, 2) <= NATIVE_FPS_RANGE[1]
    return requested_fps or (DEFAULT_SAMPLING_FPS if by_time and not is_native else None)


def estimate_unit_count(video_source: VideoSource, fps: float | None) -> int | None:
    """From the header, which may be wrong."""
    tick_count = (video_source.expected_frames or 0) * ((fps or video_source.fps) / video_source.fps)
    return math.ceil(tick_count / FRAMES_PER_UNIT) or None


class Sampler:
    """Takes a video's frames one by one, and returns each unit's window as soon as its last sample has arrived.

    Units and offsets count *ticks*. Without `fps` each frame is one tick. With `fps`, ticks come at that rate and take
    the frame that is displayed then. Spans always count the file's frames, so that labels fit.
    """

    def __init__(
        self,
        prompt: Prompt,
        native_fps: float,
        fps: float | None = None,
        ignore: Sequence[IgnoreMask] = (),
        rotation: int = 0,
    ) -> None:
        self.prompt = prompt
        self.fps = fps
        self.frame_count = 0
        self.middle_frames: dict[int, Frame] | None = None
        """If set to a dictionary, it receives each unit's middle frame by unit index."""
        self._ignore = ignore
        self._rotation = rotation
        self._frame_duration = 1 / native_fps
        self._offsets = [MIDDLE_TICK + offset for offset in self._get_offsets()]
        self._phases = {offset % FRAMES_PER_UNIT for offset in self._offsets}
        self._retained: dict[int, Any] = {}  # by tick
        self._groups: dict[tuple[int, ...], Group] = {}
        self._starts: deque[tuple[int, float]] = deque()  # frame index and seconds of each unit that has no window yet
        self._has_predicted_start = False
        self._unit_index = 0
        self._tick_count = 0
        self._clock_ticks = 0
        # A unit's end is known once the next unit has begun.
        self._ready_tick_count = max(self._offsets[-1], FRAMES_PER_UNIT) + 1

    @property
    def reference(self) -> Signature | None:
        """The signature of the last moving unit, if still units are detected."""
        return None

    def iterate_windows(self, frames: Iterable[Frame]) -> Iterator[Window[Any]]:
        for frame in frames:
            if windows := self.push(frame):
                yield from windows
        yield from self.finish()

    def push(self, frame: Frame) -> list[Window[Any]]:
        if self.fps is None:
            self._add_tick(frame, self.frame_count)
        elif self.frame_count:
            self._add_ticks_until(frame.seconds, self.fps)
        self._displayed_frame = frame
        self.frame_count += 1
        return self._pop_ready_windows() if self._tick_count >= self._ready_tick_count else []

    def expect_frame(self, seconds: float) -> list[Window[Any]]:
        """Announce the next frame's timestamp, so that a unit whose last frame was just pushed is returned now."""
        if self.fps is not None:
            self._add_ticks_until(seconds, self.fps)
        windows = self._pop_ready_windows()
        has_tick = self.fps is None or count_ticks(seconds + self._frame_duration, self.fps) > self._clock_ticks
        is_complete = self._tick_count == (self._unit_index + 1) * FRAMES_PER_UNIT
        if has_tick and is_complete and self._offsets[-1] < FRAMES_PER_UNIT:
            self._starts.append((self.frame_count, seconds))
            self._has_predicted_start = True
            windows += self._pop_window()
        return windows

    def finish(self) -> list[Window[Any]]:
        """The remaining windows. Their samples past the end are the video's last frame."""
        if not self.frame_count:
            return []
        end_s = self._displayed_frame.seconds + self._frame_duration
        if self.fps is not None:
            self._add_ticks_until(end_s, self.fps)
        if self._has_predicted_start:
            return []
        self._retained.setdefault(self._tick_count - 1, self._retain_frame(*self._last_tick))
        self._starts.append((self.frame_count, end_s))
        return [window for _ in range(len(self._starts) - 1) for window in self._pop_window()]

    def _add_ticks_until(self, seconds: float, fps: float) -> None:
        clock_ticks = max(count_ticks(seconds, fps), self._clock_ticks, 1)
        # A pause longer than two windows changes no sample, and a corrupt timestamp could make it endless.
        for _ in range(min(clock_ticks - self._clock_ticks, 2 * MAX_WINDOW_FRAMES)):
            self._add_tick(self._displayed_frame, self.frame_count - 1)
        self._clock_ticks = clock_ticks

    def _add_tick(self, frame: Frame, frame_index: int) -> None:
        tick = self._tick_count
        phase = tick % FRAMES_PER_UNIT
        if not phase:
            if self._has_predicted_start:
                self._has_predicted_start = False
            else:
                self._starts.append((frame_index, frame.seconds))
        if phase in self._phases or not tick:
            self._retained[tick] = self._retain_frame(frame, frame_index)
        if self.middle_frames is not None and phase <= MIDDLE_TICK:
            self.middle_frames[tick // FRAMES_PER_UNIT] = rotate_frame(frame, self._rotation)
        self._last_tick = frame, frame_index
        self._tick_count = tick + 1

    def _pop_ready_windows(self) -> list[Window[Any]]:
        windows = []
        while self._tick_count >= self._ready_tick_count:
            windows += self._pop_window()
        return windows

    def _pop_window(self) -> list[Window[Any]]:
        """The next unit's window. A unit has none if one frame is displayed throughout it and beyond."""
        start, start_s = self._starts.popleft()
        end, end_s = self._starts[0]
        first_tick = self._unit_index * FRAMES_PER_UNIT
        ticks = [min(max(first_tick + offset, 0), self._tick_count - 1) for offset in self._offsets]
        windows = [self._build_window(Span(self._unit_index, start, end, start_s, end_s), ticks)] if start < end else []
        self._unit_index += 1
        self._ready_tick_count += FRAMES_PER_UNIT
        min_tick = first_tick + FRAMES_PER_UNIT + self._offsets[0]
        self._retained = {tick: sample for tick, sample in self._retained.items() if tick >= min_tick}
        self._groups = {key: group for key, group in self._groups.items() if key[0] >= min_tick}
        return windows

    def _get_offsets(self) -> tuple[int, ...]:
        return self.prompt.sampling.offsets

    def _retain_frame(self, frame: Frame, frame_index: int) -> Any:
        return self._create_sample(rotate_frame(frame, self._rotation))

    def _create_sample(self, frame: Frame) -> Sample:
        return Sample(partial(_load_sample, frame, self.prompt.sampling, self._ignore))

    def _build_window(self, span: Span, ticks: list[int]) -> Window[Any]:
        group_size = self.prompt.sampling.group_size
        keys = [tuple(ticks[start : start + group_size]) for start in range(0, len(ticks), group_size)]
        for key in keys:
            if key not in self._groups:
                self._groups[key] = Group(tuple(self._retained[tick] for tick in key))
        return Window(span, tuple(self._groups[key] for key in keys), self.prompt)


def count_ticks(seconds: float, fps: float) -> int:
    return math.ceil((seconds - TIMESTAMP_TOLERANCE_S) * fps)


def _load_sample(frame: Frame, sampling: Sampling, ignore: Sequence[IgnoreMask]) -> Pixels:
    frame = frame.decode() if isinstance(frame, DeferredFrame) else frame
    if not ignore and isinstance(frame, PyAVFrame) and sampling.device == "cpu" and len(sampling.sizes) == 1:
        return frame.to_resized_rgb(sampling.sizes[0], sampling.resample)
    pixels = frame.rgb()
    return sampling.resize_frame(mask_pixels(pixels, ignore) if ignore else pixels)
