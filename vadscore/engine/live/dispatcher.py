"""Storing each alert with its picture, and passing it to the webhook, the MQTT broker and the caller."""

import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from vadscore.engine.live.home_assistant import HomeAssistantPublisher, list_destinations
from vadscore.engine.live.settings import WatchSettings
from vadscore.engine.video.change_detection import mask_pixels
from vadscore.engine.video.overlay import Box, Polygon, draw_overlay
from vadscore.engine.video.source import Frame
from vadscore.events.alerts import Alert, AlertLog
from vadscore.events.event import Event
from vadscore.events.sources.objects import count_occupancy
from vadscore.events.webhook import PostResult, WebhookClient, WebhookWorker
from vadscore.network.mqtt import MqttClient
from vadscore.store.files import atomic_write
from vadscore.store.locks import translate_write_errors
from vadscore.store.records import ScoredUnit
from vadscore.store.site import CameraConfig, IgnoreMask
from vadscore.store.snapshots import get_snapshot_path

DELIVERY_GRACE_S = 5.0
"""How long `close` waits for the webhook, and then for the broker."""
MAX_PICTURE_SIDE = 1280
_JPEG_QUALITY = 85

LinkFactory: TypeAlias = Callable[[str], Mapping[str, str]]
"""Returns the fields to add to a sent alert, given its event's ID. They grant access, so they are not stored."""


class _LinkingWebhookClient(WebhookClient):
    def __init__(self, url: str, create_links: LinkFactory) -> None:
        super().__init__(url)
        self._create_links = create_links

    def post_json(self, payload: Mapping[str, Any]) -> PostResult:
        return super().post_json({**payload, **self._create_links(payload["id"])})


class AlertDispatcher:
    """The constructor only validates the URLs in `settings`. `start` needs an existing run.

    Raises:
        UsageError: The URL of the webhook or of the broker is invalid.
    """

    def __init__(
        self,
        run_directory: Path,
        settings: WatchSettings,
        ignore_masks: Mapping[str, Sequence[IgnoreMask]],
        on_alert: Callable[[Alert], object] | None,
        create_links: LinkFactory | None = None,
    ) -> None:
        self.publisher: HomeAssistantPublisher | None = None
        self.undelivered_count = 0
        self.unpublished_count = 0
        self._run_directory = run_directory
        self._ignore_masks = ignore_masks
        self._on_alert = on_alert
        self._create_links = create_links or (lambda _: {})
        url = settings.webhook
        self._webhook_client = None if url is None else _LinkingWebhookClient(url, self._create_links)
        self._mqtt_client = None if settings.mqtt is None else MqttClient(settings.mqtt, settings.any_certificate)
        self._webhook_worker: WebhookWorker | None = None
        destinations = [self._webhook_client.destination] if self._webhook_client else []
        destinations += list_destinations(self._mqtt_client) if self._mqtt_client else []
        self._alert_log = AlertLog(run_directory, destinations)

    def start(self) -> None:
        """Connect, and begin with the alerts that an earlier process left pending."""
        if self._webhook_client:
            self._webhook_worker = WebhookWorker(self._webhook_client, self._alert_log)
        if self._mqtt_client:
            self.publisher = HomeAssistantPublisher(self._mqtt_client, self._alert_log, self._create_links)

    def dispatch_alert(self, alert: Alert, peak_frame: Frame | None = None, zone: Polygon = ()) -> None:
        """Store `alert` and then send it, so that a receiver finds its picture. It is sent even if the disk is full."""
        event = alert.event
        if peak_frame and event.time:
            peak_time = event.time.timestamp() + event.peak_s - event.start_s
            # Events that peak in the same frame share a picture, unless one has outlines of its own.
            name = f"{event.video}-{event.id[:8]}" if event.box or zone else event.video
            alert = alert.with_picture(get_snapshot_path(name, peak_time))
        with ExitStack() as steps:  # Callbacks run in reverse order, and each runs even if an earlier one fails.
            if self._on_alert:
                steps.callback(self._on_alert, alert)
            for sender in self.publisher, self._webhook_worker:
                if sender:
                    steps.callback(sender.send, alert)
            steps.callback(self._alert_log.record, alert)
            if peak_frame and alert.picture:
                self._write_picture(self._run_directory / alert.picture, peak_frame, event, zone)

    def publish_occupancy(self, camera_name: str, config: CameraConfig | None, unit: ScoredUnit) -> None:
        if self.publisher and (unit.scene or not unit.still):  # A still unit without a scene changes nothing.
            self.publisher.set_occupancy(camera_name, count_occupancy(unit.scene, config) if unit.scene else {})

    def close(self) -> None:
        if self._webhook_worker:
            self.undelivered_count = self._webhook_worker.close(DELIVERY_GRACE_S)
        if self.publisher:
            self.unpublished_count = self.publisher.close(DELIVERY_GRACE_S)

    def count_undelivered_alerts(self) -> dict[str, int]:
        return {
            name: len(self._alert_log.list_pending(destination))
            for name, destination in (
                ("webhook", self._webhook_client and self._webhook_client.destination),
                ("mqtt", self._mqtt_client and list_destinations(self._mqtt_client)[0]),
            )
            if destination
        }

    def encode_picture(self, frame: Frame, camera_name: str, box: Box | None = None, zone: Polygon = ()) -> bytes:
        image = Image.fromarray(np.asarray(mask_pixels(frame.rgb(), self._ignore_masks.get(camera_name, ()))))
        image.thumbnail((MAX_PICTURE_SIDE, MAX_PICTURE_SIDE))
        draw_overlay(image, box, zone)
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=_JPEG_QUALITY)
        return jpeg.getvalue()

    def _write_picture(self, path: Path, frame: Frame, event: Event, zone: Polygon) -> None:
        with translate_write_errors(self._run_directory):
            path.parent.mkdir(exist_ok=True)
            with atomic_write(path) as file:
                file.write(self.encode_picture(frame, event.video, event.box, zone))
