"""Posting events and alerts to the user's webhook."""

import itertools
import json
import logging
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from enum import Enum, auto
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

import httpx

from vadscore.errors import VadscoreError
from vadscore.events.alerts import Alert, AlertLog
from vadscore.events.delivery import EventDelivery, lock_destination
from vadscore.events.event import Event
from vadscore.network.addresses import parse_address
from vadscore.network.http import create_http_client

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0
RETRY_DELAYS_S = (1.0, 4.0, 15.0)
"""Before each further attempt at an alert. The last delay repeats while the receiver is unavailable."""
MAX_QUEUED_ALERTS = 10_000
"""Older alerts leave the memory. They stay pending in the run, for the next `watch`."""
_HEADERS = {"Content-Type": "application/json"}


class PostResult(Enum):
    DELIVERED = auto()
    REJECTED = auto()
    """A redirect or a client error, which another attempt would get too."""
    FAILED = auto()
    """Status 500. This one object may be the cause, so it must not block the others."""
    UNAVAILABLE = auto()
    """Any other object would fail too."""


class WebhookClient:
    """Posts JSON objects. Redirects are not followed, since they would pass the password to another host.

    Raises:
        UsageError: `url` is not an HTTP or HTTPS URL.
    """

    def __init__(self, url: str) -> None:
        self.destination = url
        self._address = parse_address(url, "the webhook", ("http", "https"))
        user, _, password = self._address.credentials.partition(":")
        self._auth = (
            httpx.BasicAuth(unquote_to_bytes(user), unquote_to_bytes(password)) if self._address.credentials else None
        )
        self._client: httpx.Client | None = None
        self._last_failure = ""

    def post_json(self, payload: Mapping[str, Any]) -> PostResult:
        """A failure is logged if it differs from the previous one."""
        self._client = self._client or create_http_client(TIMEOUT_S)
        # Escaped to ASCII, since a file name can hold bytes that are not UTF-8.
        content = json.dumps(payload).encode()
        try:
            # Streamed, so that the body of the response is never read.
            with self._client.stream(
                "POST",
                self._address.reveal_url(include_credentials=False),
                content=content,
                headers=_HEADERS,
                auth=self._auth,
            ) as response:
                result = _classify_status(response.status_code)
                failure = "" if result is PostResult.DELIVERED else f"status {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            result = PostResult.UNAVAILABLE
            failure = _describe_error(error)
        if failure and failure != self._last_failure:
            log.warning(f"the webhook at {self._address} failed: {failure}")
        self._last_failure = failure
        return result

    def post_events(
        self, events: Sequence[Event], payloads: Sequence[Mapping[str, Any]], delivery: EventDelivery | None = None
    ) -> int:
        """Post each event's payload until the receiver is unavailable. Returns how many were not delivered."""
        results = []

        def send(payload: Mapping[str, Any]) -> bool:
            results.append(self.post_json(payload))
            return results[-1] is PostResult.DELIVERED

        delivered_count = 0
        for event, payload in zip(events, payloads, strict=True):
            delivered_count += delivery.send_event(event, partial(send, payload)) if delivery else send(payload)
            if PostResult.UNAVAILABLE in results[-1:]:
                break
        return len(events) - delivered_count

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None


def _classify_status(status_code: int) -> PostResult:
    if httpx.codes.is_success(status_code):
        return PostResult.DELIVERED
    if status_code == httpx.codes.INTERNAL_SERVER_ERROR:
        return PostResult.FAILED
    is_temporary = status_code in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
    return PostResult.UNAVAILABLE if is_temporary or httpx.codes.is_server_error(status_code) else PostResult.REJECTED


def _describe_error(error: BaseException) -> str:
    """The operating system's message, or the error's type. The error's own text may quote the URL's secrets."""
    cause: BaseException | None = error
    while cause and not (isinstance(cause, OSError) and cause.strerror):
        cause = cause.__cause__ or cause.__context__
    return getattr(cause, "strerror", None) or type(error).__name__


class WebhookWorker:
    """Posts alerts in order from its own thread, beginning with those that `alert_log` has pending."""

    def __init__(self, client: WebhookClient, alert_log: AlertLog) -> None:
        self._client = client
        self._alert_log = alert_log
        self._queue = deque(alert_log.list_pending(client.destination), maxlen=MAX_QUEUED_ALERTS)
        self._undelivered_count = len(self._queue)
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._deliver_alerts, name="webhook", daemon=True)
        self._thread.start()

    def send(self, alert: Alert) -> None:
        """Queue an alert, after `AlertLog.record` was called for it."""
        with self._changed:
            self._undelivered_count += 1
            self._queue.append(alert)
            self._changed.notify()

    def close(self, timeout: float) -> int:
        """Keep posting for at most `timeout` seconds. Returns how many alerts were not delivered."""
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(timeout)
        with self._changed:
            self._queue.clear()
            return self._undelivered_count

    def _deliver_alerts(self) -> None:
        with closing(self._client):
            while alert := self._wait_for_alert():
                result = self._post_with_retries(alert)
                if result is PostResult.UNAVAILABLE:  # It is closing. Later alerts stay pending, to keep their order.
                    return
                with self._changed:
                    self._undelivered_count -= result is PostResult.DELIVERED

    def _wait_for_alert(self) -> Alert | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing.is_set())
            return self._queue.popleft() if self._queue else None

    def _post_with_retries(self, alert: Alert) -> PostResult:
        for attempt_index in itertools.count():
            is_last_attempt = self._closing.is_set()
            result = self._post_alert(alert)
            may_retry = result is PostResult.FAILED and attempt_index < len(RETRY_DELAYS_S)
            if is_last_attempt or not (may_retry or result is PostResult.UNAVAILABLE):
                break
            self._closing.wait(RETRY_DELAYS_S[min(attempt_index, len(RETRY_DELAYS_S) - 1)])
        return result

    def _post_alert(self, alert: Alert) -> PostResult:
        """An unwritable run must not keep an alert from being sent, so the lock and the records are optional."""
        destination = self._client.destination
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_destination(self._alert_log.run_directory, destination))
                if not self._alert_log.is_pending(destination, alert):
                    return PostResult.DELIVERED
            except (OSError, VadscoreError) as error:
                log.warning(f"posting an alert without checking for an earlier delivery: {error}")
            result = self._client.post_json(alert.to_json())
            with suppress(OSError, VadscoreError):  # The alert stays pending, and the next `watch` repeats it.
                if result is PostResult.DELIVERED:
                    self._alert_log.mark_delivered(destination, alert)
                elif result is PostResult.REJECTED:
                    self._alert_log.discard_pending(destination, alert)
            return result
