"""The thread that connects to one camera, samples its frames, and reconnects."""

import atexit
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import av

from vadscore.engine.live.freeze_detector import FreezeDetector
from vadscore.engine.live.packet_ring import PacketRing
from vadscore.engine.live.position import StreamPosition
from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.live.status import ConnectionState
from vadscore.engine.live.stream import CameraStream
from vadscore.engine.live.stream_errors import AuthenticationError
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.middle_frame import MiddleFrameSampler
from vadscore.engine.scoring.sampling import Sampler
from vadscore.engine.scoring.scheduler import MAX_LIVE_QUEUE_LENGTH, Priority
from vadscore.engine.scoring.selection import Skipped
from vadscore.engine.video.rotation import rotate_size, unrotate_masks
from vadscore.engine.video.source import Frame
from vadscore.engine.video.windows import Window
from vadscore.errors import InputError, VadscoreError
from vadscore.network.addresses import Address
from vadscore.store.gaps import Gap
from vadscore.store.records import ScoredUnit, Span, Video

log = logging.getLogger(__name__)

INITIAL_BACKOFF_S = 0.5
MAX_BACKOFF_S = 2.0
AUTH_BACKOFF_S = 30.0
"""After a rejected login, since cameras lock out a client that retries more often."""
FREEZE_TIMEOUT_FACTOR = 3
"""An image that is unchanged for this many timeouts is frozen."""
NO_RESPONSE = "no response"
_END_MARKER = object()


class CameraUnit(NamedTuple):
    video: Video
    unit: ScoredUnit
    frame: Frame | None = None
    """The unit's middle frame at the camera's resolution, for the picture of an alert."""


CameraOutput: TypeAlias = CameraUnit | Gap


@dataclass(frozen=True)
class CameraCallbacks:
    """They run on the camera's or the model's thread, and must not block."""

    on_outputs: Callable[[list[CameraOutput]], None]
    on_state: Callable[[ConnectionState, str], None]
    """Receives each new state with its failure reason."""
    on_error: Callable[[BaseException], None]


class CameraThread(threading.Thread):
    """Outputs contiguous units and gaps, in order, from `position` until `close`."""

    def __init__(
        self,
        video: Video,
        address: Address,
        position: StreamPosition,
        scorer: Scorer,
        settings: WatchSettings,
        callbacks: CameraCallbacks,
        packet_ring: PacketRing | None = None,
    ) -> None:
        super().__init__(name="camera", daemon=True)
        self.camera_name = video.name
        self.has_received_frame = False
        self.is_drained = False
        """Whether all units have been output after `stop`."""
        self.failure_reason = ""
        self._video = video
        self._output_video = video
        self._address = address
        self._position = position
        self._origin = position
        self._scorer = scorer
        self._settings = settings
        self._callbacks = callbacks
        self._packet_ring = packet_ring
        self._ignore_masks = scorer.camera_resolver.get_ignore_masks(video)
        self._rotation = scorer.camera_resolver.get_rotation(video)
        self._freeze_detector = FreezeDetector(
            FREEZE_TIMEOUT_FACTOR * settings.timeout, unrotate_masks(self._ignore_masks, self._rotation)
        )
        self._sampler: Sampler | None = None
        self._middle_frames: deque[tuple[int, Frame | None]] = deque(maxlen=MAX_LIVE_QUEUE_LENGTH)
        self._middle_frames_lock = threading.Lock()
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._units = scorer.open_unit_stream(
            self._handle_outputs, callbacks.on_error, settings.fast, Priority.LIVE, max_lag_s=settings.max_lag
        )

    def run(self) -> None:
        backoff_s = INITIAL_BACKOFF_S
        while not self._stopped.is_set():
            previous_origin = self._origin
            min_backoff_s = 0.0
            try:
                self._read_stream()
            except InputError as error:
                self._handle_disconnect(str(error))
                min_backoff_s = AUTH_BACKOFF_S if isinstance(error, AuthenticationError) else 0.0
            except VadscoreError as error:
                self._callbacks.on_error(error)
                return
            except Exception as error:  # One malformed stream must not stop the other cameras, or print its URL.
                self._handle_disconnect(f"the stream cannot be read ({type(error).__name__})")
            if self._origin is not previous_origin:
                backoff_s = INITIAL_BACKOFF_S
            self._stopped.wait(add_jitter(max(backoff_s, min_backoff_s)))
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)

    def stop(self) -> None:
        """Submit the last windows. This does not join the thread, which a silent camera blocks for a timeout."""
        with self._lock:
            if self._stopped.is_set():
                return
            self._stopped.set()
            if self._sampler:
                self._end_connection()
            else:
                self._record_downtime(time.time())
            self._units.submit_marker(_END_MARKER)
            self._callbacks.on_state("stopped", "")

    def close(self) -> None:
        """Stop, and output the units that are not scored yet as gaps."""
        try:
            self.stop()
        finally:
            self._units.close(timeout_s=0)

    def _read_stream(self) -> None:
        resume_time = min(self._position.time, time.time())
        # FFmpeg's log messages quote URLs, and the calling program may have enabled them.
        with (
            av.logging.Capture() as ffmpeg_messages,
            closing(
                CameraStream(
                    self._address,
                    self._settings.timeout,
                    self._settings.any_certificate,
                    resume_time,
                    self._packet_ring,
                )
            ) as stream,
        ):
            sampler = self._scorer.create_sampler(stream, self._ignore_masks, self._rotation)
            sampler.middle_frames = {}
            first_frame_s = 0.0
            for frame in stream.frames():
                ffmpeg_messages.clear()
                is_frozen = self._freeze_detector.is_frozen(frame, stream.start_time + frame.seconds)
                if is_frozen and (self._sampler or frame.seconds > self._freeze_detector.timeout):
                    raise InputError(f"the image has been frozen for {self._freeze_detector.timeout:g} s or more")
                with self._lock:
                    if self._stopped.is_set():
                        return
                    if is_frozen:
                        continue
                    if not self._sampler:
                        first_frame_s = frame.seconds
                        self._begin_connection(stream, sampler, stream.start_time + first_frame_s)
                    if windows := sampler.push(frame.with_timestamp(frame.seconds - first_frame_s)):
                        self._submit_windows(sampler, windows)

    def _begin_connection(self, stream: CameraStream, sampler: Sampler, first_frame_time: float) -> None:
        previous_time = self._position.time
        first_frame_time = max(first_frame_time, previous_time)
        self._record_downtime(first_frame_time, "connecting")
        self._origin = self._position.advance_to(first_frame_time, (first_frame_time - previous_time) * stream.fps)
        self._position = self._origin
        height, width = rotate_size(stream.size, self._rotation)
        start_time = first_frame_time if self._video.start_time is None else self._video.start_time
        self._video = replace(self._video, fps=stream.fps, height=height, width=width, start_time=start_time)
        self._units.submit_marker(self._video)
        self._sampler = sampler
        self.has_received_frame = True
        self.failure_reason = ""
        self._callbacks.on_state("online", "")
        log.info(f"{self.camera_name}: connected, {width}×{height} at {stream.fps:.4g} frames a second")

    def _submit_windows(self, sampler: Sampler, windows: Sequence[Window[Any]]) -> None:
        """Submit windows with their spans shifted from the connection's timeline to the camera's."""
        origin = self._origin
        start_time = self._video.start_time or 0.0
        offset_s = origin.time - start_time
        for window in windows:
            local = window.span
            span = Span(
                origin.unit + local.unit,
                origin.frame + local.start,
                origin.frame + local.end,
                offset_s + local.start_s,
                offset_s + local.end_s,
            )
            middle_frames = sampler.middle_frames or {}
            with self._middle_frames_lock:
                self._middle_frames.append((span.unit, middle_frames.get(local.unit)))
            sampler.middle_frames = {unit: frame for unit, frame in middle_frames.items() if unit > local.unit}
            self._position = StreamPosition(span.unit + 1, span.end, start_time + span.end_s)
            if isinstance(sampler, MiddleFrameSampler) and not window.still:
                window.load_pixels()  # If the selection refines this unit later, the model's thread need not resize it.
            self._units.submit(replace(window, span=span))

    def _end_connection(self) -> None:
        if sampler := self._sampler:
            self._sampler = None
            self._submit_windows(sampler, sampler.finish())
            self._units.reset()

    def _handle_disconnect(self, reason: str) -> None:
        with self._lock:
            if self._stopped.is_set():
                return
            self._end_connection()
            if reason != self.failure_reason:
                self.failure_reason = reason
                self._callbacks.on_state("offline", reason)
                log.warning(f"{self.camera_name}: {reason}; connecting again")
            self._record_downtime(time.time())

    def _record_downtime(self, end_time: float, default_reason: str = NO_RESPONSE) -> None:
        if end_time > self._position.time:
            reason = self.failure_reason or default_reason
            self._units.submit_marker(Gap(self.camera_name, self._position.time, end_time, "down", reason))
            self._position = replace(self._position, time=end_time)

    def _handle_outputs(self, outputs: list[Any]) -> None:
        camera_outputs: list[CameraOutput] = []
        for output in outputs:
            if isinstance(output, ScoredUnit):
                camera_outputs.append(CameraUnit(self._output_video, output, self._pop_middle_frame(output.unit)))
            elif isinstance(output, Skipped):
                span = output.span
                self._pop_middle_frame(span.unit)
                start_time = self._output_video.start_time or 0.0
                gap = Gap(self.camera_name, start_time + span.start_s, start_time + span.end_s, "overload", units=1)
                camera_outputs.append(gap)
            elif isinstance(output, Gap):
                camera_outputs.append(output)
            elif isinstance(output, Video):
                self._output_video = output
            elif output is _END_MARKER:
                self.is_drained = True
        self._callbacks.on_outputs(camera_outputs)

    def _pop_middle_frame(self, unit_index: int) -> Frame | None:
        with self._middle_frames_lock:
            is_retained = self._middle_frames and self._middle_frames[0][0] == unit_index
            return self._middle_frames.popleft()[1] if is_retained else None


def add_jitter(delay_s: float) -> float:
    """Shorten a delay at random, so that cameras that failed together do not reconnect together."""
    return delay_s * random.uniform(0.75, 1)


@atexit.register
def _join_camera_threads() -> None:
    """A thread that is still inside FFmpeg when the interpreter exits could crash the process."""
    threads = [thread for thread in threading.enumerate() if isinstance(thread, CameraThread)]
    with suppress(KeyboardInterrupt):
        for thread in threads:
            thread.close()
        for thread in threads:
            thread.join(1)
            if thread.is_alive():
                log.info(f"Waiting for the connection to {thread.camera_name} to time out.")
                thread.join()
