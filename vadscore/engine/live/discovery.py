"""The Home Assistant entities of one camera."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from vadscore.events.event import Event
from vadscore.store.questions import Question
from vadscore.store.site_rules import OBJECT_CLASSES, SOURCE_TYPES, STATIC_OBJECT_CLASSES
from vadscore.store.snapshots import slugify

DISCOVERY_PREFIX = "homeassistant"


@dataclass(frozen=True)
class CameraDevice:
    """A camera as a device.

    Attributes:
        prefix: The start of all topics.
        name: The camera's name.
        questions: The questions on which it alerts.
        zones: The names of its zones, or None if it has no regions, and so no occupancy and no tamper sensor.
    """

    prefix: str
    name: str
    questions: Sequence[Question] = ()
    zones: Sequence[str] | None = None

    def get_topic(self, leaf: str) -> str:
        return f"{self.prefix}/{slugify(self.name)}/{leaf}"

    def list_occupancy_topics(self) -> dict[tuple[str, str | None], str]:
        """Return the topic of each class and zone. The zone None is the whole frame."""
        return {
            (object_class, zone): self.get_topic(f"occupancy/{object_class}" + (f"/{slugify(zone)}" if zone else ""))
            for zone in (() if self.zones is None else (None, *self.zones))
            for object_class in OBJECT_CLASSES
        }

    def get_event_type(self, event: Event) -> str:
        """Home Assistant drops an event whose type was not announced, so any other label gives way to the source."""
        label = event.label or event.question
        return label if label in self._list_event_types() else event.source_type

    def iterate_configs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the topic and the payload of each discovery message."""
        device_id = slugify(f"{self.prefix}_{self.name}")
        for component, object_id, entity_config in self._iterate_entities():
            # An event and its picture stay available while the camera is down: an intruder may have disconnected it.
            needs_camera = component not in ("event", "image")
            availability_topics = [f"{self.prefix}/status", *[self.get_topic("available")] * needs_camera]
            config = {
                "unique_id": f"{device_id}_{object_id or component}",
                "device": {"identifiers": [device_id], "name": self.name, "manufacturer": "vadscore"},
                "origin": {"name": "vadscore"},
                "availability": [{"topic": topic} for topic in availability_topics],
                "availability_mode": "all",
                "qos": 1,
            }
            path = f"{device_id}/{object_id}" if object_id else device_id
            yield f"{DISCOVERY_PREFIX}/{component}/{path}/config", config | entity_config

    def _iterate_entities(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Yield each entity's component, its ID within the device, and its own configuration."""
        incident_topics = {"state_topic": self.get_topic("state"), "json_attributes_topic": self.get_topic("latest")}
        yield "binary_sensor", "", {"name": "Incident", "device_class": "safety", **incident_topics}
        event_types = self._list_event_types()
        yield "event", "", {"name": "Alert", "state_topic": self.get_topic("event"), "event_types": event_types}
        yield "image", "", {"name": "Picture", "image_topic": self.get_topic("picture"), "content_type": "image/jpeg"}
        if self.zones is not None:
            tamper_topic = self.get_topic("tamper")
            yield "binary_sensor", "tamper", {"name": "Tamper", "device_class": "tamper", "state_topic": tamper_topic}
        for (object_class, zone), topic in self.list_occupancy_topics().items():
            name = f"{object_class.capitalize()} count" + (f" in {zone}" if zone else "")
            object_id = object_class + (f"_{slugify(zone)}" if zone else "")
            yield "sensor", object_id, {"name": name, "state_topic": topic, "state_class": "measurement"}

    def _list_event_types(self) -> list[str]:
        labels = [
            label
            for question in self.questions
            for label in (question.answers[1:] if question.sentences else [question.name])
        ]
        return list(dict.fromkeys([*labels, *SOURCE_TYPES, *OBJECT_CLASSES, *STATIC_OBJECT_CLASSES]))
