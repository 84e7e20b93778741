"""`watch`: running a `Watcher` until a duration, an event or a signal ends it."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from vadscore.engine.live.camera_list import CameraUrls, parse_cameras
from vadscore.engine.live.settings import WatchSettings, require_positive_seconds
from vadscore.engine.live.status import WatchResult
from vadscore.engine.live.watcher import Watcher
from vadscore.engine.scorer import Scorer
from vadscore.events.alerts import Alert

_POLL_INTERVAL_S = 0.05


def watch(
    scorer: Scorer,
    cameras: CameraUrls,
    run: str | Path,
    *,
    on_alert: Callable[[Alert], object] | None = None,
    duration: float | None = None,
    stop: threading.Event | None = None,
    **settings: Any,
) -> WatchResult:
    """Score live cameras into a run until `duration` has passed, `stop` is set, or SIGINT or SIGTERM arrives.

    Args:
        scorer: The detector. The cameras of its site file that have a `url` are watched too.
        cameras: URLs by name, or `[NAME=]URL` strings.
        run: The run directory. An existing run is continued.
        on_alert: Called with each alert on a background thread. It delays later alerts.
        duration: Seconds to watch, from when the model has loaded.
        stop: An event that ends the call.
        **settings: The fields of `WatchSettings`, such as `threshold`, `webhook` and `mqtt`.

    Returns:
        The numbers of units and events by camera, and what could not be reached.

    Raises:
        UsageError: A URL or a setting is invalid, or there is no camera.
        ConflictError: `run` holds a different detector, or another process writes one of the cameras.
        VadscoreError: The model or the disk has failed. What was scored before is stored.
    """
    addresses = parse_cameras(cameras, scorer.settings.cameras)
    if duration is not None:
        require_positive_seconds("duration", duration)
    urls = {name: address.reveal_url() for name, address in addresses.items()}
    watcher = Watcher(scorer, urls, run, WatchSettings(**settings), on_alert)
    received_signals: list[int] = []

    def handle_signal(signal_number: int) -> None:
        received_signals.append(signal_number)
        if len(received_signals) > 1:
            watcher.cancel_drain()

    with watcher, _intercept_signals(handle_signal):
        deadline = time.monotonic() + (duration or math.inf)
        while not (received_signals or (stop and stop.is_set())) and time.monotonic() < deadline:
            if watcher.wait_for_failure(_POLL_INTERVAL_S):
                break
        return watcher.stop()


@contextmanager
def _intercept_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Pass SIGINT and SIGTERM to `handler`, so that neither interrupts a commit."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal.SIGINT, signal.SIGTERM:
                previous_handler = signal.signal(signal_number, lambda received, _: handler(received))
                stack.callback(signal.signal, signal_number, previous_handler)
        yield
