"""Queueing alerts until an MQTT broker has acknowledged them."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from vadscore.errors import VadscoreError
from vadscore.events.alerts import Alert, AlertLog
from vadscore.network.mqtt import MqttClient

MAX_QUEUED_ALERTS = 10_000
"""Older alerts are dropped from memory. They stay pending in the run, for the next `watch`."""
_POLL_INTERVAL_S = 0.05


class MqttOutbox:
    """Publishes alerts in order from its own thread, beginning with those that `alert_log` has pending.

    Args:
        client: Nothing is published while it is disconnected.
        alert_log: Records each delivery against `destination`.
        destination: The outbox's key in `alert_log`.
        publish: Publishes one alert, and returns whether the broker acknowledged it.
    """

    def __init__(
        self, client: MqttClient, alert_log: AlertLog, destination: str, publish: Callable[[Alert], bool]
    ) -> None:
        self.release_time = 0.0
        """Nothing is published before this value of `time.monotonic()`."""
        self._client = client
        self._alert_log = alert_log
        self._destination = destination
        self._publish = publish
        self._queue = deque(alert_log.list_pending(destination), maxlen=MAX_QUEUED_ALERTS)
        self._unpublished_count = len(self._queue)
        self._changed = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._publish_alerts, name="mqtt-outbox", daemon=True).start()

    def append(self, alert: Alert) -> None:
        with self._changed:
            self._queue.append(alert)
            self._unpublished_count += 1
            self._changed.notify_all()

    def prepend(self, alerts: Sequence[Alert]) -> None:
        with self._changed:
            self._queue = deque((*alerts, *self._queue), maxlen=MAX_QUEUED_ALERTS)
            self._unpublished_count += len(alerts)
            self._changed.notify_all()

    def close(self, deadline: float) -> int:
        """Keep publishing until the `time.monotonic()` value `deadline`, and return how many alerts are left."""
        with self._changed:
            if self.release_time < math.inf:
                self._changed.wait_for(lambda: not self._unpublished_count, deadline - time.monotonic())
            self._is_closed = True
            self._changed.notify_all()
            return self._unpublished_count

    def _publish_alerts(self) -> None:
        while alert := self._wait_for_alert():
            is_published = self._publish(alert)
            if is_published:
                with suppress(OSError, VadscoreError):  # The alert stays pending, and the next `watch` repeats it.
                    self._alert_log.mark_delivered(self._destination, alert)
            else:
                self.prepend([alert])
                time.sleep(_POLL_INTERVAL_S)
            with self._changed:
                self._unpublished_count -= 1
                self._changed.notify_all()

    def _wait_for_alert(self) -> Alert | None:
        with self._changed:
            while not self._is_closed:
                if self._queue and self._client.is_connected and time.monotonic() >= self.release_time:
                    return self._queue.popleft()
                self._changed.wait(_POLL_INTERVAL_S if self._queue else None)
        return None
