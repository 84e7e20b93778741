"""A connection to an MQTT broker that survives the broker's restarts."""

import logging
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from vadscore.errors import UsageError
from vadscore.network.addresses import parse_address

log = logging.getLogger(__name__)

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
DEFAULT_PREFIX = "vadscore"
MAX_PREFIX_LENGTH = 200
_KEEPALIVE_S = 30
_MIN_RECONNECT_DELAY_S = 1
_MAX_RECONNECT_DELAY_S = 2
"""Short enough to be subscribed before Home Assistant's birth message, which follows its connection by 5 seconds."""
_AUTHENTICATION_REASON_CODES = (134, 135)


class MqttClient:
    """Connects and reconnects on its own thread, and keeps `PREFIX/status` at `online` or `offline`.

    Args:
        url: `mqtt[s]://[user:password@]host[:port][/PREFIX]`.
        any_certificate: Whether to skip the verification of the broker's TLS certificate.

    Raises:
        UsageError: `url` is invalid.
    """

    def __init__(self, url: str, any_certificate: bool = False) -> None:
        self.address = parse_address(url, "the MQTT broker", DEFAULT_PORTS)
        self.prefix = unquote(self.address.path).strip("/") or DEFAULT_PREFIX
        if set(self.prefix) & set("+#?$") or not self.prefix.isprintable() or len(self.prefix) > MAX_PREFIX_LENGTH:
            raise UsageError(
                "the path of the MQTT broker's URL is the topic prefix, so it must have at most "
                f"{MAX_PREFIX_LENGTH} printable characters, and none of + # ? $"
            )
        self.status_topic = f"{self.prefix}/status"
        self.is_connected = False
        self._client = self._create_client(any_certificate)
        self._retained: dict[str, str | bytes] = {}
        self._retained_lock = threading.Lock()
        self._first_attempt_ended = threading.Event()
        self._last_failure = ""
        self._is_closing = False

    def connect(
        self, topics: Sequence[str], on_connect: Callable[[bool], None], on_message: Callable[[str, bytes, bool], None]
    ) -> None:
        """Start connecting. The callbacks run on the client's thread.

        Args:
            topics: The topic filters to subscribe to.
            on_connect: Called on each connection, before `is_connected` is set, with whether an outage preceded it.
            on_message: Called with a message's topic and payload, and whether the broker replayed it as retained.
        """
        self._topics = topics
        self._on_connect = on_connect
        self._client.on_message = lambda _, __, message: on_message(
            message.topic, bytes(message.payload), message.retain
        )
        self.publish_retained(self.status_topic, "online")
        url = urlsplit(str(self.address))
        self._client.connect_async(url.hostname or "", url.port or DEFAULT_PORTS[url.scheme], _KEEPALIVE_S)
        self._client.loop_start()

    def publish_retained(self, topic: str, payload: str | bytes, overwrite: bool = True) -> None:
        """Set a retained topic without blocking. Its latest payload is published again on each connection."""
        with self._retained_lock:
            if self._retained.get(topic) != payload and (overwrite or topic not in self._retained):
                self._retained[topic] = payload
                if self.is_connected:
                    self._client.publish(topic, payload, retain=True)

    def republish_retained(self) -> None:
        with self._retained_lock:
            self._publish_all_retained()

    def publish_confirmed(self, topic: str, payload: str) -> bool:
        """Publish with QoS 1, and return whether the broker acknowledged it before the connection ended."""
        try:
            message_info = self._client.publish(topic, payload, qos=1)
            while self.is_connected and not message_info.is_published():
                message_info.wait_for_publish(0.1)
            return message_info.is_published()
        except RuntimeError:  # paho's error for a message that it could not send
            return False

    def wait_for_first_attempt(self, timeout: float) -> None:
        if not self._first_attempt_ended.wait(timeout):
            self._report_failure("does not answer")

    def close(self) -> None:
        self.publish_retained(self.status_topic, "offline")
        self._is_closing = True
        self.is_connected = False
        self._client.disconnect()
        # `loop_stop` blocks for as long as the broker hangs.
        stopper = threading.Thread(target=self._client.loop_stop, daemon=True)
        stopper.start()
        stopper.join(1)

    def _create_client(self, any_certificate: bool) -> Client:
        client = Client(CallbackAPIVersion.VERSION2)
        if self.address.credentials:
            user, colon, password = self.address.credentials.partition(":")
            client.username_pw_set(unquote(user), unquote_to_bytes(password) if colon else None)  # type: ignore[arg-type]
        if self.address.scheme == "mqtts":
            client.tls_set(cert_reqs=ssl.CERT_NONE if any_certificate else ssl.CERT_REQUIRED)
        client.will_set(self.status_topic, "offline", retain=True)
        client.reconnect_delay_set(_MIN_RECONNECT_DELAY_S, _MAX_RECONNECT_DELAY_S)
        client.on_connect = self._handle_connack
        client.on_connect_fail = self._handle_connect_failure
        client.on_disconnect = self._handle_disconnect
        return client

    def _publish_all_retained(self) -> None:
        for topic, payload in self._retained.items():
            self._client.publish(topic, payload, retain=True)

    def _handle_connack(
        self, client: Client, _userdata: Any, _flags: Any, reason: ReasonCode, _properties: Any
    ) -> None:
        if reason.is_failure:
            advice = "; check the user and password in its URL" if reason.value in _AUTHENTICATION_REASON_CODES else ""
            self._report_failure(f"refuses the connection ({str(reason).lower()}){advice}")
            return
        log.info(f"Connected to the MQTT broker at {self.address}")
        client.subscribe([(topic, 1) for topic in self._topics])
        self._on_connect(bool(self._last_failure))
        self._last_failure = ""
        with self._retained_lock:
            self._publish_all_retained()
            self.is_connected = True
        self._first_attempt_ended.set()

    def _handle_connect_failure(self, *_: Any) -> None:
        error = sys.exception()  # paho calls this from an except block, and does not pass the error.
        if isinstance(error, ssl.SSLCertVerificationError):
            self._report_failure(
                "has a certificate that cannot be verified; if it is self-signed, see --any-certificate"
            )
        else:
            self._report_failure(f"cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})")

    def _handle_disconnect(self, *_: Any) -> None:
        failure = "has closed the connection" if self.is_connected else "does not answer in MQTT; check its port"
        self.is_connected = False
        if not (self._is_closing or self._last_failure.startswith("refuses")):
            self._report_failure(failure)

    def _report_failure(self, failure: str) -> None:
        if failure != self._last_failure:
            log.warning(f"The MQTT broker at {self.address} {failure}. Alerts are queued for it.")
        self._last_failure = failure
        self._first_attempt_ended.set()
