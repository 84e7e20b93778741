"""MQTT publishing against a real mosquitto."""

import json
import re
import time
from contextlib import closing
from dataclasses import replace

import pytest

from tests.factories.embeddings import INCIDENT
from tests.factories.runs import YES_NO, write_run
from tests.servers import Mosquitto, wait_until, write_certificate
from vadscore import UsageError
from vadscore.engine.live import Alert, home_assistant
from vadscore.engine.live.home_assistant import STATUS_TOPIC, HomeAssistantPublisher, list_destinations
from vadscore.events.alerts import AlertLog
from vadscore.events.event import create_event
from vadscore.network import mqtt
from vadscore.network.mqtt import MqttClient
from vadscore.store.event_tables import VideoSpan
from vadscore.store.records import Video

SETTLE_S = 0.3
"""Long enough for an alert that is not held back to be published."""


def create_alert(kind="start", number=0, question="incident", label="fire", camera_name="door"):
    video = Video(camera_name, "rtsp://door.test", start_time=60.0, id="door")
    extent = {"end": 16 * number + 16, "end_s": number + 1.0, "peak_s": number + 0.5, "peak_unit": number}
    spans = (VideoSpan(video.id, number, number + 1.0),)
    event = create_event(
        video, question, 16 * number, float(number), score=0.9, label=label, video_spans=spans, **extent
    )
    return Alert(kind, event).with_picture("peak.jpg")


class RecordingPublisher(HomeAssistantPublisher):
    """Records each alert in the run before it sends it, as `Watcher` does."""

    def __init__(self, url, run_directory, camera_names=("door",), **options):
        self.client = MqttClient(url, **options)
        self.alert_log = AlertLog(run_directory, list_destinations(self.client))
        super().__init__(self.client, self.alert_log)
        for camera_name in camera_names:
            self.add_camera(camera_name, [INCIDENT, YES_NO])

    def send(self, alert):
        self.alert_log.record(alert)
        super().send(alert)


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(home_assistant, "DISCOVERY_DELAY_S", 0.05)
    monkeypatch.setattr(home_assistant, "RECONNECT_DELAY_S", 600)
    monkeypatch.setattr(mqtt, "_MIN_RECONNECT_DELAY_S", 0.05)
    monkeypatch.setattr(mqtt, "_MAX_RECONNECT_DELAY_S", 0.05)


@pytest.fixture
def run_directory(tmp_path):
    run_directory = write_run(tmp_path / "run", {"a": [0.1]})
    (run_directory / "peak.jpg").write_bytes(b"\xff\xd8peak")
    return run_directory


@pytest.fixture
def broker(tmp_path):
    with closing(Mosquitto(tmp_path)) as broker:
        yield broker


def get_payloads(messages, topic):
    return [payload for message_topic, payload in messages if message_topic == topic]


def get_numbers(messages, leaf):
    return [json.loads(payload)["start_s"] for payload in get_payloads(messages, f"vadscore/door/{leaf}")]


def test_publisher_discovery_messages_match_the_published_topics(tmp_path, run_directory):
    camera_name = "Tür #1/+"
    with closing(Mosquitto(tmp_path, ("me", "s3cr3t:@é"))) as broker:
        messages = broker.subscribe_all()
        url = broker.get_url("me:s3cr3t:@é@", "/site/a")
        publisher = RecordingPublisher(url, run_directory, [camera_name, "Tür #1/-"])
        wait_until(lambda: sum(topic.endswith("/config") for topic, _ in messages) == 6)
        publisher.set_availability(camera_name, True)
        alerts = [
            create_alert(kind, 0, question, label, camera_name)
            for kind in ("start", "end")
            for question, label in (("incident", "fire"), ("yes-no", None))
        ]
        for alert in alerts:
            publisher.send(alert)
        assert publisher.close(60) == 0
        wait_until(lambda: get_payloads(messages, "site/a/status") == [b"online", b"offline"])
        retained = broker.subscribe_all()
        expected_retained = {topic for topic, _ in messages if not topic.endswith(("/event", "/alert"))}
        wait_until(lambda: {topic for topic, _ in retained} == expected_retained)
    configs = {topic: json.loads(payload) for topic, payload in messages if topic.startswith("homeassistant/")}
    assert all(re.fullmatch(r"homeassistant/\w+/[\w-]+/config", topic, re.ASCII) for topic in configs)
    assert len({config["unique_id"] for config in configs.values()}) == 6
    entities = {
        topic.split("/")[1]: config for topic, config in configs.items() if config["device"]["name"] == camera_name
    }
    sensor = entities["binary_sensor"]
    assert get_payloads(messages, sensor["state_topic"]) == [b"OFF", b"ON", b"OFF"]
    assert get_payloads(messages, sensor["availability"][1]["topic"]) == [b"offline", b"online"]
    assert json.loads(get_payloads(messages, sensor["json_attributes_topic"])[0]) == alerts[0].to_json()
    event_topic = entities["event"]["state_topic"]
    event_types = [json.loads(payload)["event_type"] for payload in get_payloads(messages, event_topic)]
    assert event_types == ["fire", "yes-no"] and set(event_types) < set(entities["event"]["event_types"])
    image_topic = entities["image"]["image_topic"]
    assert get_payloads(messages, image_topic) == [b"\xff\xd8peak"]
    topics = [topic for topic, _ in messages]
    assert topics.index(image_topic) < topics.index(event_topic)
    assert "s3cr3t" not in repr(messages)


def test_publisher_broker_restart_holds_alerts_until_birth_and_loses_none(broker, run_directory, caplog):
    messages = broker.subscribe_all()
    publisher = RecordingPublisher(broker.get_url(), run_directory)
    publisher.send(create_alert(number=0))
    wait_until(lambda: get_numbers(messages, "event") == get_numbers(messages, "alert") == [0])
    broker.close()
    wait_until(lambda: f"broker at {broker.get_url()} cannot be reached (Connection refused)" in caplog.text)
    publisher.send(create_alert(number=1))
    broker.start()
    wait_until(lambda: publisher.client.is_connected)
    publisher.send(create_alert(number=2))
    time.sleep(SETTLE_S)
    messages = broker.subscribe_all()  # Like Home Assistant, this subscriber reconnects after the publisher.
    wait_until(lambda: ("vadscore/door/state", b"ON") in messages)
    broker.publish(STATUS_TOPIC, "online")
    assert publisher.close(60) == 0
    wait_until(lambda: ("vadscore/status", b"offline") in messages)
    assert get_numbers(messages, "event") == get_numbers(messages, "alert") == [1, 2]
    topics = [topic for topic, _ in messages]
    assert (
        "homeassistant/event/vadscore_door/config"
        in topics[topics.index(STATUS_TOPIC) : topics.index("vadscore/door/event")]
    )


def test_publisher_broker_restart_without_birth_publishes_after_delay(broker, run_directory, monkeypatch, caplog):
    broker.close()
    publisher = RecordingPublisher(broker.get_url(), run_directory)
    publisher.send(create_alert())
    wait_until(lambda: "cannot be reached" in caplog.text)
    monkeypatch.setattr(home_assistant, "RECONNECT_DELAY_S", SETTLE_S)
    start_time = time.monotonic()
    broker.start()
    assert publisher.close(60) == 0 and time.monotonic() - start_time > SETTLE_S


def test_publisher_home_assistant_restart_holds_events_only(broker, run_directory):
    messages = broker.subscribe_all()
    publisher = RecordingPublisher(broker.get_url(), run_directory)
    publisher.send(create_alert(number=0))
    wait_until(lambda: get_numbers(messages, "event") == [0])
    broker.publish(STATUS_TOPIC, "offline")
    time.sleep(SETTLE_S)
    publisher.send(create_alert(number=1))
    wait_until(lambda: get_numbers(messages, "alert") == [0, 1])
    time.sleep(SETTLE_S)
    assert get_numbers(messages, "event") == [0]
    broker.publish(STATUS_TOPIC, "online")
    wait_until(lambda: len(get_numbers(messages, "event")) > 1)
    publisher.close(60)
    wait_until(lambda: ("vadscore/status", b"offline") in messages)
    assert get_numbers(messages, "event") == get_numbers(messages, "alert") == [0, 1]


def test_publisher_birth_without_last_will_replays_earlier_events_once(broker, run_directory):
    broker.publish(STATUS_TOPIC, "online", retain=True)
    messages = broker.subscribe_all()
    publisher = RecordingPublisher(broker.get_url(), run_directory)
    publisher.send(create_alert())
    wait_until(lambda: get_numbers(messages, "event") == [0])
    for _ in range(2):
        broker.publish(STATUS_TOPIC, "online")
        time.sleep(SETTLE_S)
    publisher.close(60)
    wait_until(lambda: ("vadscore/status", b"offline") in messages)
    assert (get_numbers(messages, "event"), get_numbers(messages, "alert")) == ([0, 0], [0])


def test_publisher_alerts_left_unpublished_are_sent_once_by_the_next_process(broker, run_directory):
    broker.close()
    publisher = RecordingPublisher(broker.get_url(), run_directory)
    publisher.send(create_alert("start"))
    publisher.send(create_alert("end"))
    assert publisher.close(0.1) == 2
    broker.start()
    messages = broker.subscribe_all()
    for _ in range(2):
        assert RecordingPublisher(broker.get_url(), run_directory).close(60) == 0
    wait_until(lambda: get_payloads(messages, "vadscore/status").count(b"offline") == 2)
    published = [json.loads(payload) for payload in get_payloads(messages, "vadscore/door/alert")]
    assert published == [create_alert("start").to_json(), create_alert("end").to_json()]
    assert get_numbers(messages, "event") == [0]


def test_publisher_camera_of_an_earlier_process_becomes_offline(broker, run_directory):
    for topic in "vadscore/removed/available", "vadscore/door/available", "other/shed/available":
        broker.publish(topic, "online", retain=True)
    messages = broker.subscribe_all()
    publisher = RecordingPublisher(broker.get_url(), run_directory)
    publisher.set_availability("door", True)
    wait_until(lambda: ("vadscore/removed/available", b"offline") in messages)
    publisher.close(60)
    wait_until(lambda: ("vadscore/status", b"offline") in messages)
    assert dict(messages)["vadscore/door/available"] == dict(messages)["other/shed/available"] == b"online"


def test_publisher_regions_add_occupancy_and_tamper_sensors(broker, run_directory):
    broker.publish("vadscore/door/occupancy/person/removed", "1", retain=True)
    messages = broker.subscribe_all()
    publisher = RecordingPublisher(broker.get_url(), run_directory, [])
    publisher.add_camera("door", [INCIDENT], ["drive #1"])
    wait_until(lambda: ("vadscore/door/occupancy/person/removed", b"None") in messages)
    for counts in [{("person", None): 2, ("person", "drive #1"): 1}] * 2 + [{("person", None): 2}]:
        publisher.set_occupancy("door", counts)
    for kind in "start", "end":
        alert = create_alert(kind, question="tamper", label="covered")
        publisher.send(replace(alert, event=replace(alert.event, source_type="tamper")))
    publisher.close(60)
    wait_until(lambda: ("vadscore/status", b"offline") in messages)
    configs = [json.loads(payload) for topic, payload in dict(messages).items() if topic.endswith("/config")]
    assert len({config["unique_id"] for config in configs}) == 3 + 1 + 8
    states = {config["name"]: get_payloads(messages, config.get("state_topic")) for config in configs}
    assert (states["Person count"], states["Person count in drive #1"]) == ([b"0", b"2"], [b"0", b"1", b"0"])
    assert (states["Tamper"], states["Incident"]) == ([b"OFF", b"ON", b"OFF"], [b"OFF"])
    assert [json.loads(payload)["event_type"] for payload in states["Alert"]] == ["tamper"]


def test_publisher_wrong_password_or_port_is_logged_without_the_password(tmp_path, run_directory, http, caplog):
    with closing(Mosquitto(tmp_path, ("me", "other"))) as broker:
        publisher = RecordingPublisher(broker.get_url("me:s3cr3t@"), run_directory)
        publisher.send(create_alert())
        wait_until(lambda: "refuses the connection (not authorized); check the user and password" in caplog.text)
        assert publisher.close(0) == 1
        RecordingPublisher(http.get_url("", "me:s3cr3t@").replace("http", "mqtt"), run_directory).close(0.2)
    assert "does not answer" in caplog.text and "s3cr3t" not in caplog.text


def test_publisher_self_signed_certificate_needs_any_certificate(tmp_path, run_directory, caplog):
    with closing(Mosquitto(tmp_path, tls=write_certificate(tmp_path))) as broker:
        url = broker.get_url().replace("mqtt", "mqtts")
        verifying = RecordingPublisher(f"{url}/a", run_directory)
        unverifying = RecordingPublisher(f"{url}/b", run_directory, any_certificate=True)
        for publisher in verifying, unverifying:
            publisher.send(create_alert())
        wait_until(lambda: "--any-certificate" in caplog.text)
        assert (verifying.close(0), unverifying.close(60)) == (1, 0)


@pytest.mark.parametrize("url", ["http://me:s3cr3t@a.test", "mqtt://me:s3cr3t@a.test/a/+", "mqtt://me:s3cr3t"])
def test_mqtt_client_invalid_url_raises_without_quoting_it(url):
    with pytest.raises(UsageError, match="MQTT broker") as error_info:
        MqttClient(url)
    assert "s3cr3t" not in str(error_info.value)
