"""Writing a clip around each live alert, on a thread of its own and under a disk quota."""

import logging
import threading
import time
from pathlib import Path
from typing import NamedTuple

import av

from vadscore.engine.live.packet_ring import PacketRing, remux_packets
from vadscore.events.event import Event
from vadscore.store.files import atomic_write, remove_temporary_files
from vadscore.store.live_clips import CLIP_DIRECTORY, get_live_clip_path, trim_live_clips

MARGIN_S = 10.0
"""A clip begins this long before its event, and ends this long after the event's first alert."""
_MAX_ALERT_DELAY_S = 12.0  # From an event's start to its alert: a minimum duration, and the model's queue.
_MAX_WAIT_S = 5.0  # How long after a clip's end its last packets may still arrive.
_POLL_INTERVAL_S = 0.2

log = logging.getLogger(__name__)


class _Request(NamedTuple):
    event: Event
    ring: PacketRing
    rotation: int
    start_time: float
    end_time: float


class LiveClipRecorder:
    """All methods are thread-safe. A clip that cannot be written is logged, and never delays an alert.

    Args:
        run_directory: The run.
        quota_bytes: The limit on all clips of the run. The oldest are removed first. With 0, nothing is recorded.
    """

    def __init__(self, run_directory: Path, quota_bytes: float) -> None:
        self._run_directory = run_directory
        self._quota_bytes = quota_bytes
        self._cameras: dict[str, tuple[PacketRing, int]] = {}
        self._requests: list[_Request] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._write_due_clips, name="clips", daemon=True)

    def start(self) -> None:
        if self._quota_bytes:
            remove_temporary_files(self._run_directory / CLIP_DIRECTORY, "*.mp4")
            self._thread.start()

    def add_camera(self, name: str, rotation: int = 0) -> PacketRing | None:
        """Return the ring that must receive the camera's packets, or None if nothing is recorded."""
        if not self._quota_bytes:
            return None
        ring = PacketRing(MARGIN_S + _MAX_ALERT_DELAY_S)
        self._cameras[name] = ring, rotation
        return ring

    def remove_camera(self, name: str) -> None:
        self._cameras.pop(name, None)

    def request_clip(self, event: Event) -> None:
        """Write the clip of `event`, which has just begun, once its last packets have arrived."""
        if event.time and (camera := self._cameras.get(event.video)):
            ring, rotation = camera
            start_time = event.time.timestamp() - MARGIN_S
            ring.hold(start_time)
            end_time = event.time.timestamp() + event.end_s - event.start_s + MARGIN_S
            self._requests.append(_Request(event, ring, rotation, start_time, end_time))

    def close(self) -> None:
        """Write the requested clips with the packets that have arrived."""
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _write_due_clips(self) -> None:
        is_closed = False
        while not is_closed:
            is_closed = self._closed.wait(_POLL_INTERVAL_S)
            for request in list(self._requests):
                has_arrived = request.ring.last_capture_time > request.end_time
                if is_closed or has_arrived or time.time() > request.end_time + _MAX_WAIT_S:
                    self._requests.remove(request)
                    try:
                        self._write_clip(request)
                    except (OSError, ValueError, av.FFmpegError) as error:
                        log.warning(f"{request.event.video}: the clip of event {request.event.id} is lost: {error}")

    def _write_clip(self, request: _Request) -> None:
        # The end of the event so far: the camera may have reconnected just before the event began.
        packets = request.ring.take_packets(request.start_time, request.end_time, request.end_time - MARGIN_S)
        if not packets:
            return
        content = remux_packets(packets, request.rotation)
        if len(content) > self._quota_bytes:
            raise ValueError(f"the clip's {len(content):,} bytes exceed the quota")
        trim_live_clips(self._run_directory, self._quota_bytes - len(content))
        path = get_live_clip_path(self._run_directory, request.event.id)
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
