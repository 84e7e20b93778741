"""Publishing cameras and alerts over MQTT, with Home Assistant's discovery protocol.

Retained topics are set at once. The `alert` and `event` topics reach only current subscribers, so their messages are
delayed until subscribers can have reconnected. Home Assistant reports that with its birth message.
"""

import json
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from vadscore.engine.live.discovery import DISCOVERY_PREFIX, CameraDevice
from vadscore.engine.live.mqtt_outbox import MAX_QUEUED_ALERTS, MqttOutbox
from vadscore.events.alerts import Alert, AlertLog
from vadscore.network.mqtt import MqttClient
from vadscore.store.questions import Question

STATUS_TOPIC = f"{DISCOVERY_PREFIX}/status"
DISCOVERY_DELAY_S = 2.0
"""Time for Home Assistant to subscribe to an entity's topics after its discovery message."""
RECONNECT_DELAY_S = 30.0
"""The longest wait for a birth message after an outage. Home Assistant retries every 10 s, and needs 5 s more."""
MAX_REPLAY_AGE_S = 3600.0
"""Events up to this age are published again if Home Assistant turns out to have been disconnected."""


def list_destinations(client: MqttClient) -> tuple[str, str]:
    """Return the `AlertLog` keys of the `alert` topics and of the `event` topics."""
    return f"{client.address}/{client.prefix}#alert", f"{client.address}/{client.prefix}#event"


class HomeAssistantPublisher:
    """Publishes each camera as a `CameraDevice`. Thread-safe."""

    def __init__(
        self, client: MqttClient, alert_log: AlertLog, create_links: Callable[[str], Mapping[str, str]] = lambda _: {}
    ) -> None:
        self._client = client
        self._create_links = create_links
        self._run_directory = alert_log.run_directory
        self._open_rules: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by topic
        self._devices: dict[str, CameraDevice] = {}
        self._occupancy_topics: dict[str, dict[tuple[str, str | None], str]] = {}
        self._lock = threading.Lock()
        self._has_seen_birth = False
        self._unconfirmed_events: deque[tuple[float, Alert]] = deque(maxlen=MAX_QUEUED_ALERTS)
        """The publication time and alert of events that were published without a birth message on this connection."""
        alert_destination, event_destination = list_destinations(client)
        self._alerts = MqttOutbox(client, alert_log, alert_destination, self._publish_alert_message)
        self._events = MqttOutbox(client, alert_log, event_destination, self._publish_event_message)
        subscriptions = [STATUS_TOPIC, f"{client.prefix}/+/available", f"{client.prefix}/+/occupancy/#"]
        client.connect(subscriptions, self._handle_connect, self._handle_message)

    def add_camera(self, camera_name: str, questions: Sequence[Question], zones: Sequence[str] | None = None) -> None:
        """Announce a camera, as unavailable until `set_availability` is called. The arguments are `CameraDevice`'s."""
        device = CameraDevice(self._client.prefix, camera_name, questions, zones)
        self._devices[camera_name] = device
        self._occupancy_topics[camera_name] = device.list_occupancy_topics()
        self.set_availability(camera_name, False)
        for leaf in ["state"] if zones is None else ["state", "tamper"]:
            self._client.publish_retained(device.get_topic(leaf), "OFF")
        self.set_occupancy(camera_name, {})
        for topic, config in device.iterate_configs():
            self._client.publish_retained(topic, json.dumps(config))
        with self._lock:
            self._events.release_time = max(self._events.release_time, time.monotonic() + DISCOVERY_DELAY_S)

    def add_recorded_camera(self, camera_name: str, questions: Sequence[Question]) -> None:
        """Announce a camera whose footage comes from files, unless it is announced already."""
        if camera_name not in self._devices:
            self.add_camera(camera_name, questions)
            self.set_availability(camera_name, True)

    def set_availability(self, camera_name: str, is_online: bool) -> None:
        topic = self._devices[camera_name].get_topic("available")
        self._client.publish_retained(topic, "online" if is_online else "offline")

    def set_occupancy(self, camera_name: str, counts: Mapping[tuple[str, str | None], int]) -> None:
        """Publish those of the object counts by class and zone that have changed."""
        for key, topic in self._occupancy_topics[camera_name].items():
            self._client.publish_retained(topic, str(counts.get(key, 0)))

    def send(self, alert: Alert) -> None:
        """Set the camera's retained topics and queue the alert, after `AlertLog.record` was called for it."""
        device = self._get_device(alert)
        self._publish_picture(alert)  # First, so that an automation that the alert triggers finds the picture.
        self._client.publish_retained(device.get_topic("latest"), json.dumps(self._build_payload(alert)))
        if alert.event.source_type != "offline":  # The topic `available` says that.
            topic = device.get_topic("tamper" if alert.event.source_type == "tamper" else "state")
            open_rules = self._open_rules[topic]
            if alert.kind == "start":
                open_rules.add((alert.event.source_type, alert.question))
            else:
                open_rules.discard((alert.event.source_type, alert.question))
            self._client.publish_retained(topic, "ON" if open_rules else "OFF")
        self._alerts.append(alert)
        self._events.append(alert)

    def close(self, timeout: float) -> int:
        """Keep publishing for at most `timeout` seconds, and return how many alerts did not reach the broker."""
        deadline = time.monotonic() + timeout
        self._client.wait_for_first_attempt(timeout)
        unpublished_count = self._alerts.close(deadline)
        self._events.close(deadline)
        self._client.close()
        return unpublished_count

    def _build_payload(self, alert: Alert) -> dict[str, Any]:
        return {**alert.to_json(), **self._create_links(alert.event.id)}

    def _get_device(self, alert: Alert) -> CameraDevice:
        """A pending alert of an earlier process may belong to a camera that is not announced."""
        camera_name = alert.event.camera or alert.event.video
        return self._devices.get(camera_name) or CameraDevice(self._client.prefix, camera_name)

    def _handle_connect(self, is_after_outage: bool) -> None:
        now = time.monotonic()
        with self._lock:
            self._has_seen_birth = False
            self._unconfirmed_events.clear()
            self._alerts.release_time = now + (RECONNECT_DELAY_S if is_after_outage else 0.0)
            self._events.release_time = now + (RECONNECT_DELAY_S if is_after_outage else DISCOVERY_DELAY_S)

    def _handle_message(self, topic: str, payload: bytes, is_retained: bool) -> None:
        if topic != STATUS_TOPIC:
            # An earlier process may have had a camera or a zone that is gone. Home Assistant reads None as unknown.
            if is_retained and (payload == b"online" or payload.isdigit()):
                self._client.publish_retained(topic, "None" if payload.isdigit() else "offline", overwrite=False)
        elif not is_retained and payload == b"online":  # A retained status may predate a restart of the broker.
            self._handle_birth()
        elif not is_retained and payload == b"offline":
            with self._lock:
                self._events.release_time = math.inf
                self._unconfirmed_events.clear()  # Home Assistant was connected until now.

    def _handle_birth(self) -> None:
        self._client.republish_retained()
        now = time.monotonic()
        with self._lock:
            self._has_seen_birth = True
            self._alerts.release_time = min(self._alerts.release_time, now + DISCOVERY_DELAY_S)
            self._events.release_time = now + DISCOVERY_DELAY_S
            # No last will came between these events and the birth message, so Home Assistant was not connected.
            self._events.prepend([alert for sent, alert in self._unconfirmed_events if now - sent < MAX_REPLAY_AGE_S])
            self._unconfirmed_events.clear()

    def _publish_alert_message(self, alert: Alert) -> bool:
        return self._client.publish_confirmed(
            self._get_device(alert).get_topic("alert"), json.dumps(self._build_payload(alert))
        )

    def _publish_event_message(self, alert: Alert) -> bool:
        if alert.kind != "start":
            return True
        self._publish_picture(alert)  # A later alert may have replaced it.
        with self._lock:
            if not self._has_seen_birth:
                self._unconfirmed_events.append((time.monotonic(), alert))
        payload = {"event_type": self._get_device(alert).get_event_type(alert.event)} | self._build_payload(alert)
        return self._client.publish_confirmed(self._get_device(alert).get_topic("event"), json.dumps(payload))

    def _publish_picture(self, alert: Alert) -> None:
        if alert.picture:
            with suppress(OSError):
                jpeg = (self._run_directory / alert.picture).read_bytes()
                self._client.publish_retained(self._get_device(alert).get_topic("picture"), jpeg)
