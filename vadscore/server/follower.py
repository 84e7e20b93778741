"""Scoring a recorder's directories as it writes them, and announcing their new events."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from vadscore.engine.live import Watcher
from vadscore.engine.scorer import Scorer
from vadscore.engine.scoring.inputs import find_videos
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Scored, Step
from vadscore.engine.scoring.resume import score_missing_units
from vadscore.engine.search import detect_alert_events
from vadscore.errors import VadscoreError
from vadscore.events.delivery import EventDelivery
from vadscore.store.records import Video

log = logging.getLogger(__name__)

MIN_SCAN_INTERVAL_S = 2.0
_IDLE_SCAN_FACTOR = 10
"""A scan that finds nothing is followed by a pause this many times as long, so that a large archive costs little."""
_DESTINATION = "serve"


class _CancelledError(Exception):
    pass


class DirectoryFollower(threading.Thread):
    """Scores `inputs` into `run_directory` until `stop`. A failure is logged once, and the next scan tries again."""

    def __init__(
        self, scorer: Scorer, inputs: Sequence[Path], run_directory: Path, watcher: Watcher, on_unit: Callable[[], None]
    ) -> None:
        super().__init__(name="follower", daemon=True)
        self._scorer = scorer
        self._inputs = inputs
        self._run_directory = run_directory
        self._watcher = watcher
        self._on_unit = on_unit
        self._stopped = threading.Event()
        self._failures = set[str]()
        self._is_delivery_current = False
        """False until all stored events have been examined, since a kill may have come between scoring and delivery."""

    def run(self) -> None:
        while not self._stopped.is_set():
            start_time = time.monotonic()
            has_new_videos = False
            failures = set[str]()
            try:
                has_new_videos = self._scan_inputs(failures)
            except _CancelledError:
                return
            except Exception as error:
                self._is_delivery_current = False
                failures.add(str(error) if isinstance(error, VadscoreError | OSError) else repr(error))
            for failure in sorted(failures - self._failures):
                log.warning(failure)
            self._failures = failures
            idle_pause_s = 0.0 if has_new_videos else _IDLE_SCAN_FACTOR * (time.monotonic() - start_time)
            self._stopped.wait(max(MIN_SCAN_INTERVAL_S, min(idle_pause_s, 60.0)))

    def stop(self) -> None:
        self._stopped.set()
        self.join()

    def _scan_inputs(self, failures: set[str]) -> bool:
        """Return whether any video gained units. Messages about unusable inputs are added to `failures`."""
        available_inputs = []
        for path in self._inputs:  # One unmounted or empty directory must not stop the others.
            try:
                listing = find_videos([path])
                available_inputs.append(path)
            except VadscoreError as error:
                failures.add(str(error))
        if not available_inputs:
            return False
        listing = listing if len(self._inputs) == 1 else find_videos(available_inputs)
        scorer = self._scorer
        result = score_missing_units(
            self._run_directory, listing, scorer.metadata, self._score_jobs, False, scorer.classifier_factory
        )
        failures.update(result.failures.values())
        if result.added or not self._is_delivery_current:
            self._announce_events(result.added if self._is_delivery_current else ())
            self._is_delivery_current = True
        return bool(result.added)

    def _score_jobs(self, jobs: Sequence[Job]) -> Generator[Step, None, None]:
        with closing(self._scorer.score_jobs(jobs)) as steps:
            for step in steps:
                if self._stopped.is_set():
                    raise _CancelledError
                if isinstance(step, Scored):
                    self._on_unit()
                yield step

    def _announce_events(self, added_videos: Sequence[Video]) -> None:
        """Announce the new events from the start of `added_videos` on, or in the whole run."""
        settings = self._watcher.settings
        start_times = [video.start_time for video in added_videos if video.start_time is not None]
        is_dated = bool(start_times) and len(start_times) == len(added_videos)
        detections = detect_alert_events(
            self._run_directory,
            threshold=settings.threshold,
            merge=settings.merge,
            readout=settings.readout,
            select=settings.select,
            since=datetime.fromtimestamp(min(start_times), UTC) if is_dated else None,
        )
        videos = {name: video for detection in detections for name, video in detection.run.videos.items()}
        delivery = EventDelivery(self._run_directory, _DESTINATION, detections)
        events = delivery.select_new_events()
        # The watcher announces live events itself.
        file_events = [event for event in events if event.video in videos and not videos[event.video].live]
        self._watcher.announce_events(
            sorted(file_events, key=lambda event: event.time.timestamp() if event.time else 0)
        )
        delivery.record_events(events)
        delivery.finish()
