"""Writing a run on a separate thread, so that a slow disk or another process's commit does not stall the model."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Self, TypeVar

from vadscore.store.writer import RunWriter

Result = TypeVar("Result")

MAX_QUEUED_CALLS = 32_768
_DRAIN_INTERVAL_S = 0.05
"""Calls are run in batches, because waking the thread for each one would cost more than the call."""


class BackgroundWriter:
    """Runs calls to an open `RunWriter` in order, and commits at its flush interval. All methods are thread-safe.

    Use it in a `with` block inside the writer's. Leaving the block runs the remaining calls and commits them. After a
    call has failed, later calls are discarded, and `submit`, `call`, `raise_error` and the exit raise its error.
    """

    def __init__(self, writer: RunWriter, max_queued_calls: int = MAX_QUEUED_CALLS) -> None:
        self.writer = writer
        self._max_queued_calls = max_queued_calls
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._writer_lock = threading.Lock()
        self._stopping = threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run_until_stopped, name="store", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self.call(self.writer.flush)

    def submit(self, function: Callable[..., object], *arguments: Any) -> None:
        """Queue `function(*arguments)`. Blocks only while more than `max_queued_calls` are queued."""
        self._calls.append((function, arguments))
        if len(self._calls) > self._max_queued_calls:
            with self._writer_lock:
                self._run_queued_calls()
        self.raise_error()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run the queued calls and then `function(*arguments)` in this thread, and return its result."""
        with self._writer_lock:
            self._run_queued_calls()
            self.raise_error()
            return function(*arguments)

    def raise_error(self) -> None:
        """Raise the error of a queued call, if one has failed."""
        if self._error:
            raise self._error

    def _run_until_stopped(self) -> None:
        while not self._stopping.wait(_DRAIN_INTERVAL_S):
            self._calls.append((self.writer.flush_if_due, ()))
            with self._writer_lock:
                self._run_queued_calls()

    def _run_queued_calls(self) -> None:
        try:
            for _ in range(len(self._calls)):
                function, arguments = self._calls.popleft()
                if not self._error:
                    function(*arguments)
        except BaseException as error:
            self._error = error
