"""Starting and stopping the cameras of a `Watcher`, and routing their outputs."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vadscore.engine.live.camera_recorder import CameraRecorder
from vadscore.engine.live.camera_thread import CameraCallbacks, CameraOutput, CameraThread, CameraUnit
from vadscore.engine.live.clip_recorder import LiveClipRecorder
from vadscore.engine.live.dispatcher import AlertDispatcher
from vadscore.engine.live.position import StreamPosition, read_last_position
from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.live.status import CameraStatus, ConnectionState
from vadscore.engine.live.task_thread import TaskThread
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.orientation import OrientationCheck
from vadscore.engine.video.source import Frame
from vadscore.errors import ConflictError
from vadscore.events.alerts import Alert
from vadscore.events.monitor import CameraMonitor, close_unfinished_events, restore_history
from vadscore.events.rules import AlertRule
from vadscore.events.sources import build_alert_rules
from vadscore.network.addresses import Address
from vadscore.scores.learned import LEARNED_QUESTION, read_learned
from vadscore.store.background import BackgroundWriter
from vadscore.store.cameras import set_camera_status
from vadscore.store.gaps import Gap
from vadscore.store.records import Video
from vadscore.store.writer import merge_run_metadata

_MAX_QUEUED_TASKS_PER_CAMERA = 64
"""Beyond this backlog, units are queued without their frames, so that a slow `on_alert` cannot exhaust the memory."""
_DRAIN_POLL_INTERVAL_S = 0.02


class WatchedCamera(NamedTuple):
    thread: CameraThread
    recorder: CameraRecorder


class CameraGroup:
    """One thread at a time changes it, after `open`. Any thread may read `cameras`.

    Raises:
        UsageError: `settings` selects an unknown question.
        ConflictError: The run holds a different detector.
    """

    def __init__(
        self,
        scorer: Scorer,
        run_directory: Path,
        settings: WatchSettings,
        dispatcher: AlertDispatcher,
        tasks: TaskThread,
    ) -> None:
        self.cameras: dict[str, WatchedCamera] = {}  # Replaced on each change, so that readers need no lock.
        self.is_drain_cancelled = False
        self._scorer = scorer
        self._metadata = scorer.metadata
        self._run_directory = run_directory
        self._settings = settings
        self._dispatcher = dispatcher
        self._tasks = tasks
        self._clip_recorder = LiveClipRecorder(run_directory, settings.clip_quota * 1e6)
        run_metadata = merge_run_metadata(self._run_directory, self._metadata)
        is_learned = settings.select == LEARNED_QUESTION
        self._learned = read_learned(self._run_directory, run_metadata) if is_learned else None
        self._alert_options = settings.build_alert_options(tuple(self._scorer.settings.ask))
        self._camera_configs = {config.name: config for config in self._scorer.settings.cameras}
        self._build_rules("")  # Rejects an unknown question before the run is created.

    @contextmanager
    def open(self, store: BackgroundWriter, addresses: Mapping[str, Address]) -> Iterator[None]:
        """Load the model and start the cameras at `addresses`. Leaving the block stops all cameras."""
        self._store = store
        videos = [self.claim_camera(name, address) for name, address in addresses.items()]
        self._scorer.load()  # Before connecting, since frames could only pile up until then.
        self._orientation_check = OrientationCheck(self._scorer)
        self._dispatcher.start()
        with ExitStack() as resources:
            self._clip_recorder.start()
            resources.callback(self._clip_recorder.close)
            self._tasks.start()
            resources.callback(self._tasks.close)
            resources.callback(lambda: self.stop_cameras(self.cameras.values()))
            self.start_cameras(videos, addresses)
            yield

    def remove_camera(self, name: str) -> CameraStatus:
        camera = self.cameras[name]
        self.stop_cameras([camera])
        self._clip_recorder.remove_camera(name)
        self.cameras = {other_name: other for other_name, other in self.cameras.items() if other is not camera}
        self._store.call(self._store.writer.release_video, name)
        return camera.recorder.get_status()

    def claim_camera(self, name: str, address: Address) -> Video:
        writer = self._store.writer
        video_id = self._store.call(writer.claim_video, name)
        stored = writer.videos.get(name)
        if stored and not stored.live:
            self._store.call(writer.release_video, name)
            raise ConflictError(f"{writer.path} holds a video file named {name!r}; give the camera another name")
        config = self._camera_configs.get(name)
        return Video(
            name,
            str(address),
            id=video_id,
            decoder="pyav",
            device=self._scorer.runtime_config.device,
            start_time=stored.start_time if stored else None,
            camera=name,
            timezone=config.timezone if config else None,
        )

    def start_cameras(self, videos: Collection[Video], addresses: Mapping[str, Address]) -> None:
        monitors = {
            name: [CameraMonitor[Frame](self._run_directory, rule) for rule in self._build_rules(name)]
            for name in addresses
        }
        restore_history(self._run_directory, monitors, time.time())
        if publisher := self._dispatcher.publisher:
            for name, camera_monitors in monitors.items():
                config = self._camera_configs.get(name)
                zones = list(config.zones if config else ()) if self._metadata.regions else None
                publisher.add_camera(name, [monitor.rule.question for monitor in camera_monitors], zones)
        for alert in close_unfinished_events(self._run_directory, addresses, self._alert_options):
            self._tasks.submit(self._dispatch_alert, alert, None)
        for video in videos:
            on_unit = partial(self._dispatcher.publish_occupancy, video.name, self._camera_configs.get(video.name))
            recorder = CameraRecorder(
                video, self._store, monitors[video.name], self._learned, self._dispatch_alert, on_unit
            )
            now = time.time()
            last = self._store.call(read_last_position, self._store.writer, video.name) or StreamPosition(0, 0, now)
            if last.time < now:
                self._tasks.submit(recorder.add_outputs, [Gap(video.name, last.time, now, "stopped")])
            position = StreamPosition(last.unit, last.frame, max(last.time, now))
            callbacks = CameraCallbacks(
                partial(self._queue_outputs, recorder),
                partial(self._tasks.submit, self._record_state, video.name, recorder),
                self._tasks.on_error,
            )
            ring = self._clip_recorder.add_camera(video.name, self._scorer.camera_resolver.get_rotation(video))
            thread = CameraThread(video, addresses[video.name], position, self._scorer, self._settings, callbacks, ring)
            self.cameras = self.cameras | {video.name: WatchedCamera(thread, recorder)}
            thread.start()

    def stop_cameras(self, cameras: Collection[WatchedCamera]) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self._tasks.wait_until_idle)
            for thread, recorder in cameras:
                cleanup.callback(self._tasks.submit, recorder.close)
                cleanup.callback(thread.close)
            for thread, _ in cameras:
                thread.stop()
            deadline = time.monotonic() + self._settings.max_lag
            while not (self.is_drain_cancelled or all(thread.is_drained for thread, _ in cameras)):
                if time.monotonic() >= deadline:
                    break
                time.sleep(_DRAIN_POLL_INTERVAL_S)

    def _build_rules(self, name: str) -> list[AlertRule]:
        return build_alert_rules(self._metadata, self._camera_configs.get(name), self._alert_options, self._learned)

    def _queue_outputs(self, recorder: CameraRecorder, outputs: list[CameraOutput]) -> None:
        if self._tasks.queue_length > _MAX_QUEUED_TASKS_PER_CAMERA * len(self.cameras):
            outputs = [output if isinstance(output, Gap) else output._replace(frame=None) for output in outputs]
        self._tasks.submit(self._record_outputs, recorder, outputs)

    def _record_outputs(self, recorder: CameraRecorder, outputs: list[CameraOutput]) -> None:
        recorder.add_outputs(outputs)
        for output in outputs:
            if isinstance(output, CameraUnit):
                self._orientation_check.check_live_unit(*output)

    def _record_state(self, name: str, recorder: CameraRecorder, state: ConnectionState, failure_reason: str) -> None:
        recorder.connection = state, failure_reason
        if publisher := self._dispatcher.publisher:
            publisher.set_availability(name, state == "online")
        self._store.submit(set_camera_status, self._run_directory, name, state, {"failure_reason": failure_reason})

    def _dispatch_alert(self, alert: Alert, peak_frame: Frame | None) -> None:
        if alert.kind == "start":
            self._clip_recorder.request_clip(alert.event)
        config = self._camera_configs.get(alert.event.video)
        self._dispatcher.dispatch_alert(
            alert, peak_frame, config.zones.get(alert.event.zone or "", ()) if config else ()
        )
        self._store.submit(self._store.writer.flush)  # A receiver of the alert may read its rows.
