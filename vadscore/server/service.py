"""What the server runs beside its routes: one scorer, with the watcher, the follower and retention on it."""

import logging
import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from vadscore.engine.live import Alert, Watcher
from vadscore.engine.live.camera_list import parse_cameras
from vadscore.engine.live.dispatcher import AlertDispatcher
from vadscore.engine.scorer import Scorer
from vadscore.errors import UsageError, VadscoreError
from vadscore.server.auth import Credentials
from vadscore.server.broadcast import AlertBroadcast
from vadscore.server.follower import DirectoryFollower
from vadscore.server.library import EventLibrary
from vadscore.server.settings import ServerSettings
from vadscore.store.files import read_file_signature
from vadscore.store.retention import forget
from vadscore.store.site import CameraConfig, read_site

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 1.0
RESTART_DELAY_S = 10.0
RETENTION_INTERVAL_S = 3600.0


class Service:
    """Starts in the background, so that a run can be read while the model loads or cannot be loaded.

    Raises:
        UsageError: The site file or a URL is invalid.
        NotFoundError: The site file does not exist.
    """

    def __init__(self, settings: ServerSettings, credentials: Credentials) -> None:
        self.settings = settings
        self.credentials = credentials
        self.run_directory = settings.run
        self.scorer: Scorer | None = None
        self.watcher: Watcher | None = None
        """None while the service cannot score."""
        self.status_detail = "the model is loading"
        self.site_error: str | None = None
        """Why the site file's current content is not in effect."""
        self.unit_counts = Counter[str]()
        """Scored units of `file` and `upload` sources. The watcher counts those of cameras."""
        self._site_signature = self._read_site_signature()
        self.site = self._read_site()
        AlertDispatcher(settings.run, settings.watch, {}, None)  # Validates the URLs of the webhook and the broker.
        parse_cameras((), self.site, min_count=0)
        self.library = EventLibrary(settings.run)
        self.broadcast = AlertBroadcast()
        self._pipeline = ExitStack()
        self._pipeline_lock = threading.RLock()
        self._count_lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._supervise_watcher, name="service", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._stop_pipeline("the server is stopping")
        self.library.close()

    def count_unit(self, source: str) -> None:
        with self._count_lock:
            self.unit_counts[source] += 1

    def read_camera_picture(self, camera_name: str) -> bytes:
        """Return a JPEG of a live or recorded camera, or raise `NotFoundError`."""
        watcher = self.watcher
        jpeg = watcher.encode_latest_frame(camera_name) if watcher else None
        return jpeg or self.library.get_recorded_picture_path(camera_name).read_bytes()

    def reload_site(self) -> None:
        """Apply the site file. If it is invalid or conflicts with the run, the previous site stays in effect.

        Raises:
            VadscoreError: The file was not applied.
        """
        with self._pipeline_lock:
            self._site_signature = self._read_site_signature()
            try:
                site = self._read_site()
                if self.watcher and [vars(config) for config in site] != [vars(config) for config in self.site]:
                    self._replace_pipeline(site)
            except VadscoreError as error:
                self.site_error = str(error)
                raise
            self.site = site
            self.site_error = None

    def _supervise_watcher(self) -> None:
        next_start_time = 0.0
        next_retention_time = 0.0
        while not self._stopped.is_set():
            try:
                if self._read_site_signature() != self._site_signature:
                    self.reload_site()
                with self._pipeline_lock:
                    if self.watcher and self.watcher.wait_for_failure(0):
                        self._stop_pipeline("scoring has failed")
                        next_start_time = time.monotonic() + RESTART_DELAY_S
                    # Before a restart, since retention is what frees a full disk.
                    if self.settings.keep_days and self.scorer and time.monotonic() >= next_retention_time:
                        next_retention_time = time.monotonic() + RETENTION_INTERVAL_S
                        forget(self.run_directory, before=datetime.now(UTC) - timedelta(self.settings.keep_days))
                    if not self.watcher and time.monotonic() >= next_start_time:
                        next_start_time = time.monotonic() + RESTART_DELAY_S
                        self._start_pipeline(*self._prepare_pipeline(self.site))
            except Exception as error:
                message = str(error) if isinstance(error, VadscoreError | OSError) else repr(error)
                if message != self.status_detail:
                    log.warning(message)
                if not self.watcher:
                    self.status_detail = message
            self._stopped.wait(POLL_INTERVAL_S)

    def _read_site(self) -> tuple[CameraConfig, ...]:
        path = self.settings.site
        if path is None or (self.settings.has_default_site and not path.exists()):
            return ()
        site = read_site(path)
        if self.settings.has_default_site and any(config.url for config in site):
            # A run may come from someone else, and must not make the server connect to hosts.
            raise UsageError(f"{path} has camera URLs, which are used only if the file is named with --site")
        return site

    def _read_site_signature(self) -> str:
        try:
            return read_file_signature(self.settings.site) if self.settings.site else ""
        except OSError:
            return ""

    def _prepare_pipeline(self, site: tuple[CameraConfig, ...]) -> tuple[Scorer, Watcher]:
        if self.scorer:
            scorer = self.scorer.with_site(site).for_run(self.run_directory)
        else:
            scorer = Scorer.from_settings(replace(self.settings.detector, site=site).for_run(self.run_directory))
        return scorer, Watcher(
            scorer, (), self.run_directory, self.settings.watch, self._publish_alert, self._sign_links
        )

    def _replace_pipeline(self, site: tuple[CameraConfig, ...]) -> None:
        scorer, watcher = self._prepare_pipeline(site)
        self._stop_pipeline("the site file is being applied")
        try:
            self._start_pipeline(scorer, watcher)
        except VadscoreError:
            self._start_pipeline(*self._prepare_pipeline(self.site))
            raise

    def _start_pipeline(self, scorer: Scorer, watcher: Watcher) -> None:
        self._pipeline.enter_context(watcher)
        self.scorer = scorer
        if self.settings.inputs:
            follower = DirectoryFollower(
                scorer, self.settings.inputs, self.run_directory, watcher, lambda: self.count_unit("file")
            )
            follower.start()
            self._pipeline.callback(follower.stop)
        self.watcher = watcher
        self.status_detail = "ready"

    def _stop_pipeline(self, reason: str) -> None:
        with self._pipeline_lock:
            self.watcher = None
            self.status_detail = reason
            try:
                self._pipeline.close()
            except (VadscoreError, OSError) as error:
                self.status_detail = str(error)
                log.warning(f"scoring has failed: {error}")

    def _publish_alert(self, alert: Alert) -> None:
        self.library.remember_events([alert.event])
        self.broadcast.publish(alert.to_json() | self._sign_links(alert.event.id))

    def _sign_links(self, event_id: str) -> dict[str, str]:
        return {
            f"{kind}_url": self.settings.base_url + self.credentials.sign_path(f"/api/events/{event_id}/{kind}")
            for kind in ("picture", "clip")
        }
