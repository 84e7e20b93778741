"""Watching cameras in the background.

Each camera's thread decodes and samples, the scorer's scheduler runs the model, a `TaskThread` turns units into rows
and alerts, and further threads commit and deliver those.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from vadscore.engine.live.camera_group import CameraGroup
from vadscore.engine.live.camera_list import CameraUrls, parse_cameras
from vadscore.engine.live.camera_thread import NO_RESPONSE
from vadscore.engine.live.dispatcher import AlertDispatcher, LinkFactory
from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.live.status import CameraStatus, WatchResult
from vadscore.engine.live.task_thread import TaskThread
from vadscore.engine.scorer import Scorer
from vadscore.errors import ConflictError, NotFoundError, UsageError
from vadscore.events.alerts import Alert
from vadscore.events.event import Event
from vadscore.store.background import BackgroundWriter
from vadscore.store.site import MAX_CAMERAS
from vadscore.store.writer import RunWriter


class Watcher:
    """Scores live cameras into a run from `start` to `stop`, or within a `with` block. All methods are thread-safe.

    Other clients of `scorer` share its model meanwhile, and the cameras have priority.

    Args:
        scorer: The detector. The cameras of its site file that have a `url` are watched too.
        cameras: URLs by name, or `[NAME=]URL` strings. It may be empty.
        run: The run directory. An existing run is continued.
        settings: Thresholds, destinations and timeouts.
        on_alert: Called with each alert on the watcher's thread. It delays later alerts, and may call only
            `get_camera_states`.
        create_links: Returns further fields for the webhook and MQTT, given an event's ID.

    Raises:
        UsageError: A URL or a setting is invalid.
        ConflictError: `run` holds a different detector.
    """

    def __init__(
        self,
        scorer: Scorer,
        cameras: CameraUrls,
        run: str | Path,
        settings: WatchSettings | None = None,
        on_alert: Callable[[Alert], object] | None = None,
        create_links: LinkFactory | None = None,
    ) -> None:
        self.settings = settings or WatchSettings()
        self._initial_addresses = parse_cameras(cameras, scorer.settings.cameras, min_count=0)
        if scorer.settings.decoder == "nvdec":
            raise UsageError("cameras are decoded on the CPU; leave out --decoder nvdec")
        self._run_directory = Path(run)
        scorer = scorer.for_run(run)
        self._metadata = scorer.metadata
        self._dispatcher = AlertDispatcher(
            self._run_directory, self.settings, self._metadata.ignore_masks, on_alert, create_links
        )
        self._tasks = TaskThread(self._handle_error)
        self._group = CameraGroup(scorer, self._run_directory, self.settings, self._dispatcher, self._tasks)
        self._lock = threading.Lock()
        self._resources: ExitStack | None = None
        self._failed = threading.Event()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Open the run, load the model, and begin connecting to the cameras.

        Raises:
            ConflictError: The watcher was started before, or another process or a video file has a camera's name.
        """
        with self._lock, ExitStack() as resources:
            if self._tasks.ident is not None:
                raise ConflictError("a Watcher can be started only once; create a new one")
            writer = resources.enter_context(RunWriter(self._run_directory, self._metadata))
            resources.callback(self._dispatcher.close)
            store = resources.enter_context(BackgroundWriter(writer))
            resources.enter_context(self._group.open(store, self._initial_addresses))
            self._resources = resources.pop_all()

    def add_camera(self, name: str, url: str) -> None:
        """Begin watching another camera. The site file's table of that name applies to it.

        Raises:
            UsageError: `url` is invalid.
            ConflictError: The watcher is not running, or the name is in use.
        """
        [(name, address)] = parse_cameras({name: url}).items()
        with self._lock:
            self._require_running()
            if name in self._group.cameras:
                raise ConflictError(f"camera {name!r} is being watched already")
            if len(self._group.cameras) >= MAX_CAMERAS:
                raise ConflictError(f"cannot add camera {name!r}: the limit is {MAX_CAMERAS:,} cameras")
            self._group.start_cameras([self._group.claim_camera(name, address)], {name: address})

    def remove_camera(self, name: str) -> CameraStatus:
        """Stop watching a camera, as `stop` does for all, and return its final status. Its rows stay in the run.

        Raises:
            NotFoundError: No camera of that name is being watched.
            ConflictError: The watcher is not running.
        """
        with self._lock:
            self._require_running()
            if name not in self._group.cameras:
                raise NotFoundError(f"camera {name!r} is not being watched")
            return self._group.remove_camera(name)

    def get_camera_states(self) -> dict[str, CameraStatus]:
        """Return the current status of each camera by name, without blocking."""
        return {name: camera.recorder.get_status() for name, camera in self._group.cameras.items()}

    def encode_latest_frame(self, name: str) -> bytes | None:
        """Return a JPEG of a camera's newest scored frame, with ignored regions grey, or None if there is none."""
        frame = camera.recorder.latest_frame if (camera := self._group.cameras.get(name)) else None
        return self._dispatcher.encode_picture(frame, name) if frame else None

    def count_undelivered_alerts(self) -> dict[str, int]:
        """Return how many alerts are pending for the `webhook` and for `mqtt`, where those are set."""
        return self._dispatcher.count_undelivered_alerts()

    def announce_events(self, events: Iterable[Event]) -> None:
        """Store and send a `start` and an `end` for each of `events`, which were found in the run's files."""
        for event in events:
            if publisher := self._dispatcher.publisher:
                publisher.add_recorded_camera(event.camera or event.video, self._metadata.questions)
            for kind in "start", "end":
                self._tasks.submit(self._dispatcher.dispatch_alert, Alert(kind, event))
        self._tasks.wait_until_idle()
        if self._error:
            raise self._error

    def wait_for_failure(self, timeout: float | None = None) -> bool:
        """Return whether the model, the disk or `on_alert` fails within `timeout` seconds. `stop` raises the error."""
        return self._failed.wait(timeout)

    def cancel_drain(self) -> None:
        """Make `stop` record the remaining units as gaps without scoring them. Safe in a signal handler."""
        self._group.is_drain_cancelled = True

    def stop(self) -> WatchResult:
        """Score the remaining units for up to `max_lag` seconds, end open events, and store and deliver everything.

        Returns:
            The counts of the cameras that were not removed. Another call returns them again.

        Raises:
            VadscoreError: The model or the disk has failed. An exception of `on_alert` is raised here too.
        """
        with self._lock:
            resources = self._resources or ExitStack()
            self._resources = None
            with resources:
                if self._error:  # Raised inside the block, so that the writer can undo a run that has no rows.
                    raise self._error
        if self._error:
            raise self._error
        states = self.get_camera_states()
        return WatchResult(
            scored={name: status.scored_count for name, status in states.items()},
            interpolated={name: status.interpolated_count for name, status in states.items()},
            skipped={name: status.skipped_count for name, status in states.items()},
            events={name: status.event_count for name, status in states.items()},
            failures={
                name: thread.failure_reason or NO_RESPONSE
                for name, (thread, _) in self._group.cameras.items()
                if not thread.has_received_frame
            },
            undelivered=self._dispatcher.undelivered_count,
            unpublished=self._dispatcher.unpublished_count,
        )

    def _require_running(self) -> None:
        if self._resources is None:
            raise ConflictError("the Watcher is not running")

    def _handle_error(self, error: BaseException) -> None:
        self._error = self._error or error
        self.cancel_drain()
        self._failed.set()
