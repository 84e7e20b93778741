"""Passing alerts from the watcher's thread to the clients of the alert stream."""

import asyncio
import json
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

HISTORY_LENGTH = 1000
HEARTBEAT_INTERVAL_S = 15.0


class AlertBroadcast:
    """Keeps the latest alerts, so that a slow or reconnecting client misses none of them and queues nothing."""

    def __init__(self) -> None:
        self._history: deque[tuple[int, str]] = deque(maxlen=HISTORY_LENGTH)
        self._last_id = time.time_ns() // 1000  # IDs keep increasing across restarts.
        self._lock = threading.Lock()
        self._wake_callbacks: set[Callable[[], object]] = set()
        self._is_closed = False

    @property
    def client_count(self) -> int:
        return len(self._wake_callbacks)

    def publish(self, payload: Mapping[str, Any]) -> None:
        with self._lock:
            self._last_id += 1
            self._history.append((self._last_id, json.dumps(payload)))
        self._wake_clients()

    def close(self) -> None:
        """End all streams."""
        self._is_closed = True
        self._wake_clients()

    async def iterate_messages(self, last_id: int | None) -> AsyncIterator[str]:
        """Yield server-sent events for the alerts after `last_id`, or for those from now on."""
        changed = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        with self._lock:
            last_id = self._last_id if last_id is None else min(last_id, self._last_id)
            self._wake_callbacks.add(wake)
        try:
            yield ": connected\n\n"
            while not self._is_closed:
                changed.clear()
                with self._lock:
                    messages = [f"id: {number}\ndata: {data}\n\n" for number, data in self._history if number > last_id]
                    last_id = self._last_id
                if messages:
                    yield "".join(messages)
                try:
                    await asyncio.wait_for(changed.wait(), HEARTBEAT_INTERVAL_S)
                except TimeoutError:
                    yield ": heartbeat\n\n"
        finally:
            with self._lock:
                self._wake_callbacks.discard(wake)

    def _wake_clients(self) -> None:
        with self._lock:
            for wake in self._wake_callbacks:
                with suppress(RuntimeError):  # The event loop has closed.
                    wake()
